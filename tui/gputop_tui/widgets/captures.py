"""The lower part of the screen: takes captures, keeps the latest few and shows one."""

import asyncio
import importlib
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace
from textual.app import ComposeResult
from textual.message import Message
from textual.widget import Widget

from gputop.formats.files import new_capture_path
from gputop.model.capture import ATTACHING, DEFAULT_WINDOW_NS, DETACHED, CaptureInfo, Target
from gputop.model.failure import Failure, GputopError, failure
from gputop.model.snapshot import Process
from gputop.model.text import safe_text
from gputop.model.units import pid_list
from gputop.service.client import Captured, Client
from gputop_tui.widgets.live import LivePane
from gputop_tui.widgets.pane import Pane
from gputop_tui.widgets.status import STAGES, CaptureStatus

if TYPE_CHECKING:
    from gputop_tui.timeline.kernel_table import KernelTable
    from gputop_tui.timeline.pane import TimelinePane
    from gputop_tui.timeline.view import CaptureView

CAPTURES_KEPT = 10
_FEWEST_TABLE_LINES = 4


def _from_home(path: Path) -> str:
    inside = path.is_relative_to(Path.home())
    return safe_text(f"~/{path.relative_to(Path.home())}" if inside else str(path))


def _is_stuck(error: Failure) -> bool:
    return any(process.threads for process in error.processes)


class CaptureArea(Widget):
    class Changed(Message):
        """A capture began, ended or was dismissed."""

    class Stuck(Message):
        def __init__(self, failure: Failure) -> None:
            super().__init__()
            self.failure = failure

    class Detached(Message):
        def __init__(self, pid: int) -> None:
            super().__init__()
            self.pid = pid

    def __init__(self, readonly: bool, saved: list[str], api: bool = False) -> None:
        super().__init__()
        self.status, self.live = CaptureStatus(readonly), LivePane()
        self._api = api
        self.views: list[CaptureView] = []
        self._saved = saved
        self._capturing: list[int] = []
        self._colours: dict[str, int] = {}
        self._panes: tuple[TimelinePane, KernelTable] | None = None

    def compose(self) -> ComposeResult:
        yield from (self.status, self.live)

    @property
    def in_use(self) -> bool:
        return bool(self.views or self.status.pid or self.live.pid)

    @property
    def tracing(self) -> list[int]:
        if self.status.stage:
            return self._capturing
        return [self.live.pid] if self.live.pid and self.live.running else []

    @property
    def panes(self) -> list[Pane]:
        """The live kernels, or the timeline and the kernel table, while they show."""
        return [] if self.status.pid else [self.live] if self.live.pid else list(self._panes or ())

    @property
    def view(self) -> "CaptureView | None":
        return self._panes[0].view if self._panes else None

    @property
    def filter(self) -> str:
        return self.live.query_text if self.live.pid else self.view.query if self.view else ""

    def divide(self, rows: int, enlarged: Pane | None) -> None:
        heights: dict[Pane, int] = {self.status: 0 if self.panes else rows}
        heights[self.live] = rows * (self.live in self.panes)
        if self._panes:
            timeline, table = self._panes
            upper = timeline.wanted_height(rows, self.app.size.width)
            if enlarged is table or (table.active and rows - upper < _FEWEST_TABLE_LINES):
                upper = 0
            elif enlarged is timeline or rows - upper < _FEWEST_TABLE_LINES:
                upper = rows
            shown = timeline in self.panes
            heights |= {timeline: upper * shown, table: (rows - upper) * shown}
        for pane, height in heights.items():
            pane.display, pane.styles.height = bool(height), height

    def _set_status(
        self, pid: int | None, stage: str | None = None, error: Failure | None = None
    ) -> None:
        self.status.show(pid, stage, error)
        self.post_message(self.Changed())
        if error and _is_stuck(error):
            self.post_message(self.Stuck(error))

    def _verified(self, process: Process) -> bool:
        self.status.title = ""
        if process.start_ticks is None:
            error = failure("unverified_process", pid=process.pid, cause=process.note)
            self._set_status(process.pid, error=error)
        return process.start_ticks is not None

    def start_watching(self, client: Client, process: Process) -> None:
        self.live.close()
        if self._verified(process):
            self.live.open(process.pid)
            self._set_status(None)
            self.run_worker(self._watch(client, Target(*process.identity)), group="live")

    async def _watch(self, client: Client, target: Target) -> None:
        end = await self.live.follow(client, target)
        if isinstance(end, Failure):
            self.live.close()
            self._set_status(target.pid, error=end)
        elif end and end.cupti_attached is not None and not self.status.pid:
            stays = f"CUPTI stays attached to {end.pid}; its row has the cost."
            self.post_message(
                Pane.Notice(stays if end.cupti_attached else f"{end.pid}: {DETACHED}")
            )
            self._tell_of_detach(end)

    def _tell_of_detach(self, info: CaptureInfo) -> None:
        if info.cupti_attached is False:
            self.post_message(self.Detached(info.pid))

    def stop_watching(self) -> None:
        self.live.close()
        self._set_status(None)

    def capture(
        self, client: Client, process: Process, recording: bool, others: Sequence[Process] = ()
    ) -> None:
        self.live.close()
        if self._verified(process):
            targets = [Target(*each.identity) for each in (process, *others)]
            self._capturing = [target.pid for target in targets]
            self.status.title = pid_list(self._capturing)
            self._set_status(process.pid, ATTACHING)
            self.run_worker(self._capture(client, targets, recording), group="capture")

    async def _capture(self, client: Client, targets: list[Target], recording: bool) -> None:
        first, order = targets[0].pid, list(STAGES)

        def on_stage(_: int, stage: str) -> None:
            """Of several processes, the one that is furthest on."""
            if (shown := self.status.stage) and stage in order[order.index(shown) + 1 :]:
                self.status.show(first, stage)

        await self.live.released()
        # The timeline's code loads while the job is being recorded.
        loading = asyncio.to_thread(importlib.import_module, "gputop_tui.timeline.pane")
        try:
            results, _ = await asyncio.gather(
                client.capture(targets, DEFAULT_WINDOW_NS, on_stage, api=self._api), loading
            )
        except GputopError as error:
            results = {first: error.failure}
        captures = [result for result in results.values() if isinstance(result, Captured)]
        failures = [result for result in results.values() if isinstance(result, Failure)]
        states = tuple(state for each in failures for state in each.processes)
        if not captures:
            self._set_status(first, error=replace(failures[0], processes=states))
            return
        for captured in captures:
            self._tell_of_detach(captured.info)
        await self._open(captures, failures, recording)
        if stuck := list(filter(_is_stuck, failures)):
            self.post_message(self.Stuck(replace(stuck[0], processes=states)))

    async def _open(
        self, captures: list[Captured], failures: list[Failure], recording: bool
    ) -> None:
        from gputop_tui.timeline.kernel_table import KernelTable
        from gputop_tui.timeline.pane import TimelinePane
        from gputop_tui.timeline.view import CaptureView

        first, *others = captures
        view = await asyncio.to_thread(
            CaptureView, first, self._colours, self.app.size.width, others
        )
        view.remarks += [f"{each.message} {each.fix}" for each in failures]
        view.saved = "A recorded capture, played back." if recording else "Saving…"
        if self._panes is None:
            self._panes = TimelinePane(view), KernelTable(view)
            for pane in self._panes:
                pane.display = False
            await asyncio.shield(self.mount(*self._panes)())
        self.views = [*self.views[1 - CAPTURES_KEPT :], view]
        self._show(view)
        if not recording:
            # Handed to a thread at once, since exit waits for that but cancels a worker.
            writing = asyncio.get_running_loop().run_in_executor(None, self._write, view)
            self.run_worker(self._await_file(view, writing), group="save")

    def _write(self, view: "CaptureView") -> list[Path]:
        from gputop.formats.writer import base_time, save

        time.sleep(0.05)  # the timeline is drawn first
        paths = [new_capture_path(pid) for pid in view.pids]
        base_ns = base_time(*view.traces)
        for trace, path in zip(view.traces, paths, strict=True):
            save(trace, path, base_ns)
            self._saved.append(safe_text(str(path)))
        return paths

    async def _await_file(self, view: "CaptureView", writing: asyncio.Future[list[Path]]) -> None:
        try:
            first, *others = await asyncio.shield(writing)
            view.saved = f"Saved {_from_home(first)}" + f" and {len(others)} more" * bool(others)
        except GputopError as error:
            view.saved = "Not saved."
            view.remarks.append(f"{error.failure.message} {error.failure.fix}")
            self.post_message(self.Changed())
        self.on_timeline_pane_moved()

    def _show(self, view: "CaptureView") -> None:
        count = len(self.views)
        view.place = f"[{self.views.index(view) + 1}/{count}]" if count > 1 else ""
        for pane in self._panes or ():
            pane.view = view
        self._set_status(None)
        self.call_after_refresh(self.on_timeline_pane_moved)

    def on_timeline_pane_moved(self) -> None:
        for pane in self._panes or ():
            pane.redraw()

    def switch(self, step: int) -> None:
        if self.view in self.views and not self.status.stage and not self.live.pid:
            place = self.views.index(self.view) + (0 if self.status.pid else step)
            self._show(self.views[max(0, min(place, len(self.views) - 1))])

    def dismiss_status(self) -> None:
        self.workers.cancel_group(self, "capture")
        self._set_status(None)

    def search(self, text: str) -> None:
        if self.live.pid:
            self.live.query_text = text
            self.live.redraw()
        elif self.view:
            self.view.search(text)
            self.on_timeline_pane_moved()
