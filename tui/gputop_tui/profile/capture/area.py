"""The lower part of the screen: takes captures, keeps the latest few and shows one."""

import asyncio
import importlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from weakref import WeakKeyDictionary

from msgspec.structs import replace
from textual.app import ComposeResult
from textual.message import Message

from gputop.base.text import safe_text
from gputop.errors.explain import failure_from_exception
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.formats.files import new_capture_path
from gputop.model.capture import (
    DEFAULT_WINDOW_NS,
    DETACHED_NOTE,
    CaptureInfo,
    CaptureStage,
    CaptureTarget,
    Recipe,
)
from gputop.model.counters import Counting
from gputop.model.snapshot import Process
from gputop.service.client import Client, RawCapture
from gputop_tui.keys import COUNTERS_TAB, OPERATORS_TAB
from gputop_tui.profile.capture.live_kernels import LiveKernelsPane
from gputop_tui.profile.capture.route import uses_kineto
from gputop_tui.profile.capture.status import STAGE_LABELS, CaptureStatusPane
from gputop_tui.profile.trace_area import TraceArea
from gputop_tui.widgets.pane import Pane

if TYPE_CHECKING:
    from gputop_tui.profile.timeline.view import TraceView

MAX_OPEN_CAPTURES = 10
_TIMELINE_MODULE = "gputop_tui.profile.tabs.report_pane"


def abbreviate_home(path: Path) -> str:
    inside = path.is_relative_to(Path.home())
    return safe_text(f"~/{path.relative_to(Path.home())}" if inside else str(path))


def _import_in_background(*modules: str) -> asyncio.Future[object]:
    loop = asyncio.get_running_loop()
    return loop.run_in_executor(None, lambda: [*map(importlib.import_module, modules)])


def _is_stuck(error: Failure) -> bool:
    return any(process.threads for process in error.processes)


class _CaptureParams(NamedTuple):
    processes: tuple[Process, ...]
    window_ns: int


class CaptureArea(TraceArea):
    class Stuck(Message):
        def __init__(self, failure: Failure) -> None:
            super().__init__()
            self.failure = failure

    class Detached(Message):
        def __init__(self, pid: int) -> None:
            super().__init__()
            self.pid = pid

    def __init__(
        self, readonly: bool, saved: list[str], api: bool = False, recipe: Recipe | None = None
    ) -> None:
        super().__init__()
        self.status, self.live = CaptureStatusPane(readonly), LiveKernelsPane()
        self._api, self.status.recipe = api, recipe or Recipe()
        self._saved, self._attaches = saved, False
        self._asked: _CaptureParams | None = None
        self._requests: WeakKeyDictionary[TraceView, _CaptureParams | None] = WeakKeyDictionary()
        self._colours: dict[str, int] = {}
        self._loading: asyncio.Future[object] | None = None

    def compose(self) -> ComposeResult:
        yield from (self.status, self.live)

    @property
    def in_use(self) -> bool:
        return bool(self.views or self.status.pid or self.live.pid)

    @property
    def tracing(self) -> list[int]:
        if self.status.stage:
            return self.status.pids if self._attaches else []
        return [self.live.pid] if self.live.pid and self.live.running else []

    @property
    def panes(self) -> list[Pane]:
        """The live kernels, or the timeline and its tab, while they show."""
        return [] if self.status.pid else [self.live] if self.live.pid else super().panes

    @property
    def filter(self) -> str:
        return self.live.query_text if self.live.pid else super().filter

    @property
    def last_request(self) -> _CaptureParams | None:
        """Of the capture on screen, or of the one that failed."""
        return self._requests.get(self.view) if self.view and not self.status.pid else self._asked

    def _heights(self, rows: int, enlarged: Pane | None) -> dict[Pane, int]:
        own = {self.status: 0 if self.panes else rows, self.live: rows * (self.live in self.panes)}
        return own | super()._heights(rows, enlarged)

    def _set_status(
        self, pid: int | None, stage: CaptureStage | None = None, error: Failure | None = None
    ) -> None:
        self.status.show(pid, stage, error)
        self.post_message(self.Changed())
        if error and _is_stuck(error):
            self.post_message(self.Stuck(error))

    def _verified(self, process: Process) -> bool:
        self.status.pids = [process.pid]
        if process.start_ticks is None:
            error = make_failure("unverified_process", pid=process.pid, cause=process.note)
            self._set_status(process.pid, error=error)
        return process.start_ticks is not None

    def prepare(self, client: Client) -> asyncio.Future[object]:
        """Load what a first capture needs, on a thread. The time to read a question is enough."""
        own = client.address is None and client.host is None
        self._loading = self._loading or _import_in_background(
            *["gputop.service.server.capture_run"] * own, _TIMELINE_MODULE
        )
        return self._loading

    def start_watching(self, client: Client, process: Process) -> None:
        self.live.close()
        if self._verified(process):
            self.live.open(process.pid)
            self._set_status(None)
            self.run_worker(self._watch(client, CaptureTarget(*process.identity)), group="live")

    async def _watch(self, client: Client, target: CaptureTarget) -> None:
        end = await self.live.follow(client, target)
        if isinstance(end, Failure):
            self.live.close()
            self._set_status(target.pid, error=end)
        elif end and end.cupti_attached is not None and not self.status.pid:
            stays = f"CUPTI stays attached to {end.pid}; its row has the cost."
            self.post_message(
                Pane.Notice(stays if end.cupti_attached else f"{end.pid}: {DETACHED_NOTE}")
            )
            self._tell_of_detach(end)

    def _tell_of_detach(self, info: CaptureInfo) -> None:
        if info.cupti_attached is False:
            self.post_message(self.Detached(info.pid))

    def stop_watching(self) -> None:
        self.live.close()
        self._set_status(None)

    def capture(
        self,
        client: Client,
        process: Process,
        recording: bool,
        others: Sequence[Process] = (),
        window_ns: int = DEFAULT_WINDOW_NS,
        counting: Counting | None = None,
    ) -> None:
        self.live.close()
        if self._verified(process):
            targets = [CaptureTarget(*each.identity) for each in (process, *others)]
            self._asked = _CaptureParams((process, *others), window_ns)
            self.status.pids, self.status.window_ns = [t.pid for t in targets], window_ns
            by_kineto = uses_kineto(process, self.status.recipe)
            self._attaches, self.status.counting = bool(counting) or not by_kineto, counting
            self._set_status(
                process.pid, CaptureStage.ATTACHING if self._attaches else CaptureStage.POLLING
            )
            self.run_worker(self._capture(client, targets, recording), group="capture")

    async def _capture(self, client: Client, targets: list[CaptureTarget], recording: bool) -> None:
        first, order = targets[0].pid, list(STAGE_LABELS)

        def on_stage(_: int, stage: CaptureStage) -> None:
            """Of several processes, the one that is furthest on. PyTorch may be asked twice."""
            shown, again = (
                self.status.stage,
                stage in (CaptureStage.POLLING, CaptureStage.QUEUED, CaptureStage.HELD)
                and len(targets) == 1,
            )
            if shown and (again or stage in order[order.index(shown) + 1 :]):
                self.status.show(first, stage)

        await self.live.released()
        # The timeline's code loads while the job is being recorded.
        loading = self.prepare(client)
        try:
            window_ns, recipe = self.status.window_ns, self.status.recipe
            counting = self.status.counting
            results = await client.capture(
                targets, window_ns, on_stage, api=self._api, recipe=recipe, counting=counting
            )
            await asyncio.shield(loading)
        except GputopError as error:
            results = {first: error.failure}
        captures = [result for result in results.values() if isinstance(result, RawCapture)]
        failures = [result for result in results.values() if isinstance(result, Failure)]
        states = tuple(state for each in failures for state in each.processes)
        if not captures:
            self._set_status(first, error=replace(failures[0], processes=states))
            return
        for captured in captures:
            self._tell_of_detach(captured.info)
        await self._open(captures, failures, recording, client.host)
        if stuck := list(filter(_is_stuck, failures)):
            self.post_message(self.Stuck(replace(stuck[0], processes=states)))

    async def _open(
        self, captures: list[RawCapture], failures: list[Failure], recording: bool, host: str | None
    ) -> None:
        from gputop_tui.profile.timeline.view import TraceView

        first, *others = captures
        try:
            view = await asyncio.to_thread(
                TraceView, first, self._colours, self.app.size.width, others
            )
        except (GputopError, MemoryError) as error:
            self._set_status(first.info.pid, error=failure_from_exception(error))
            return
        view.troubles += [f"{each.message} {each.fix}" for each in failures]
        view.live, self._requests[view] = not recording, self._asked
        view.saved = "A recorded capture, played back." if recording else "Saving…"
        await self._keep(view)
        if view.report.operators and not view.report.kernels:
            self.pane_for(OPERATORS_TAB)
        if not recording:
            # Handed to a thread at once, since exit waits for that but cancels a worker.
            loop = asyncio.get_running_loop()
            writing = loop.run_in_executor(None, self._write, view, captures, host)
            self.run_worker(self._await_file(view, writing), group="save")

    async def _keep(self, view: "TraceView") -> None:
        await self.add(view)
        del self.views[:-MAX_OPEN_CAPTURES]
        self.show(view)
        if view.report.counter_summary:
            self.post_message(Pane.Wanted(COUNTERS_TAB))

    def reopen(self, path: Path) -> None:
        self.live.close()
        self.run_worker(self._reopen(path, self.app.size.width), group="capture")

    async def _reopen(self, path: Path, width: int) -> None:
        from gputop_tui.profile.timeline.load import load_views

        try:
            views = await asyncio.to_thread(load_views, [path], self._colours, width)
        except (GputopError, MemoryError) as error:
            why = failure_from_exception(error)
            self.post_message(Pane.Notice(""))
            self.post_message(
                Pane.Details("Not opened", [("Cause", why.message), ("Fix", why.fix)])
            )
            return
        for view in views:
            view.saved = f"Opened {abbreviate_home(path)}"
            await self._keep(view)
        self.post_message(Pane.Notice(""))

    def _write(self, view: "TraceView", captures: list[RawCapture], host: str | None) -> list[Path]:
        from gputop.formats.chrome.writer import base_time_ns
        from gputop.model.multi_host import capture_file_stem
        from gputop.store.captures import save_capture

        time.sleep(0.05)  # the timeline is drawn first
        paths = [new_capture_path(capture_file_stem(host, pid)) for pid in view.pids]
        base_ns = base_time_ns(*view.traces)
        for captured, trace, path in zip(captures, view.traces, paths, strict=True):
            save_capture(captured, trace, path, base_ns)
            self._saved.append(safe_text(str(path)))
        return paths

    async def _await_file(self, view: "TraceView", writing: asyncio.Future[list[Path]]) -> None:
        try:
            first, *others = await asyncio.shield(writing)
            view.saved = f"Saved {abbreviate_home(first)}" + f" and {len(others)} more" * bool(
                others
            )
        except (GputopError, MemoryError) as error:
            view.saved, why = "Not saved.", failure_from_exception(error)
            view.troubles.append(f"{why.message} {why.fix}")
            self.post_message(self.Changed())
        self.on_timeline_pane_moved()

    def show(self, view: "TraceView") -> None:
        self.status.show(None)
        super().show(view)

    def switch(self, step: int) -> None:
        if not self.status.stage and not self.live.pid:
            super().switch(0 if self.status.pid else step)

    def dismiss_status(self) -> None:
        self.workers.cancel_group(self, "capture")
        self._set_status(None)

    def search(self, text: str) -> None:
        if self.live.pid:
            self.live.query_text = text
            self.live.redraw()
        else:
            super().search(text)
