"""The lower part of the monitor, which takes captures, shows them and saves them."""

import asyncio
import importlib
import logging
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from msgspec.structs import replace
from textual.app import ComposeResult

from gputop.base.text import safe_text
from gputop.errors.explain import failure_from_exception
from gputop.errors.failure import Failure, GputopError
from gputop.errors.warnings import DETACHED_NOTE
from gputop.kernels.kinds import compile_patterns
from gputop.model.capture import CaptureInfo, CaptureStage, CaptureTarget, RawCapture
from gputop.model.snapshot import Process, unverified_failure
from gputop.service.client import Client
from gputop_tui.profile.capture.dialogs import make_stuck_job_dialog
from gputop_tui.profile.capture.live_kernels import LiveKernelsPane
from gputop_tui.profile.capture.route import uses_kineto
from gputop_tui.profile.capture.saved import abbreviate_home
from gputop_tui.profile.capture.status import STAGE_LABELS, CaptureParams, CaptureStatusPane
from gputop_tui.profile.trace_area import TraceArea
from gputop_tui.settings import Settings
from gputop_tui.widgets.dialog import failure_fields
from gputop_tui.widgets.pane import Pane

if TYPE_CHECKING:
    from gputop.store.captures import SaveResult
    from gputop_tui.profile.timeline.view import TraceView

logger = logging.getLogger(__name__)

_MAX_OPEN_CAPTURES = 10
_SAVE_DELAY_S = 0.05  # so that the timeline is drawn first
_CAPTURE_MODULE = "gputop.service.server.capture_run"  # for a collector in this process
_TIMELINE_MODULES = (
    "gputop_tui.profile.tabs.lines_pane",
    "gputop_tui.profile.tabs.flame_pane",
    "gputop_tui.profile.tabs.kernel_table",
    "numpy.ma",  # numpy would load it during the analysis
)
# PyTorch may be asked twice, so a capture can go back to these.
_REPEATABLE_STAGES = (CaptureStage.POLLING, CaptureStage.QUEUED, CaptureStage.HELD)


def _preload(modules: tuple[str, ...]) -> None:
    for module in modules:
        importlib.import_module(module)
    compile_patterns()


def _is_stuck(failure: Failure) -> bool:
    return any(process.threads for process in failure.processes)


class CaptureArea(TraceArea):
    """Shows a capture's status, or else live kernels, or else one of the latest captures."""

    def __init__(
        self, settings: Settings, saved_paths: list[str], on_detach: Callable[[int], None]
    ) -> None:
        super().__init__()
        self.status = CaptureStatusPane(settings)
        self.live = LiveKernelsPane()
        self._settings = settings
        self._saved_paths = saved_paths
        self._on_detach = on_detach  # called with each pid that CUPTI has been detached from
        self._uses_agent = False  # of the latest capture
        self._params: WeakKeyDictionary[TraceView, CaptureParams | None] = WeakKeyDictionary()
        self._colours: dict[str, int] = {}
        self._preload: asyncio.Future[object] | None = None

    def compose(self) -> ComposeResult:
        yield from (self.status, self.live)

    @property
    def in_use(self) -> bool:
        return bool(self.views or self.status.pids or self.live.pid)

    @property
    def traced_pids(self) -> list[int]:
        """The processes in which the agent is at work."""
        if self.status.stage:
            return self.status.pids if self._uses_agent else []
        return [self.live.pid] if self.live.pid and not self.live.has_ended else []

    @property
    def panes(self) -> list[Pane]:
        if self.status.pids:
            return []
        return [self.live] if self.live.pid else super().panes

    @property
    def filter(self) -> str:
        return self.live.filter if self.live.pid else super().filter

    @property
    def last_params(self) -> CaptureParams | None:
        """The parameters of the capture on screen, or of the one that failed."""
        if self.view and not self.status.pids:
            return self._params.get(self.view)
        return self.status.params

    def _allocate_heights(self, rows: int, enlarged: Pane | None) -> dict[Pane, int]:
        panes = self.panes
        own = {self.status: 0 if panes else rows, self.live: rows if self.live in panes else 0}
        return own | super()._allocate_heights(rows, enlarged)

    def show(self, view: "TraceView") -> None:
        self.status.show([])
        super().show(view)

    def switch(self, step: int) -> None:
        if not self.status.stage and not self.live.pid:
            super().switch(0 if self.status.pids else step)  # from a failure, back to the last

    def search(self, text: str) -> None:
        if self.live.pid:
            self.live.search(text)
        else:
            super().search(text)

    def _set_status(
        self, pids: list[int], stage: CaptureStage | None = None, failure: Failure | None = None
    ) -> None:
        self.status.show(pids, stage, failure)
        self.post_message(self.Changed())
        if failure and _is_stuck(failure):
            self.app.push_screen(make_stuck_job_dialog(failure))

    def dismiss_status(self) -> None:
        """Cancel the capture, or stop showing why it failed."""
        self.workers.cancel_group(self, "capture")
        self.status.show([])
        self.post_message(self.Changed(takes_keys=False))

    def _check_verified(self, process: Process) -> bool:
        """Return whether the process can be told from a later owner of its pid. If not, say so."""
        if process.start_ticks is None:
            self._set_status([process.pid], failure=unverified_failure(process))
        return process.start_ticks is not None

    def _report_detach(self, info: CaptureInfo) -> None:
        if info.cupti_attached is False:
            self._on_detach(info.pid)

    def preload_modules(self, client: Client) -> asyncio.Future[object]:
        """Load what a first capture needs, on a thread, as while the user reads a question."""
        is_in_process = client.address is None and client.host is None
        modules = (_CAPTURE_MODULE, *_TIMELINE_MODULES) if is_in_process else _TIMELINE_MODULES
        self._preload = self._preload or asyncio.get_running_loop().run_in_executor(
            None, _preload, modules
        )
        return self._preload

    def start_live(self, client: Client, process: Process) -> None:
        self.live.close()
        if self._check_verified(process):
            self.live.open(process.pid)
            self._set_status([])
            self.run_worker(self._run_live(client, CaptureTarget(*process.identity)), group="live")

    def stop_live(self) -> None:
        self.live.close()
        self._set_status([])

    async def _run_live(self, client: Client, target: CaptureTarget) -> None:
        end = await self.live.stream(client, target)
        if isinstance(end, Failure):
            self.live.close()
            self._set_status([target.pid], failure=end)
        elif end and end.cupti_attached is not None and not self.status.pids:
            stays = f"The tracer stays in {end.pid}. Enter on its row gives the cost."
            detached = f"{end.pid}: {DETACHED_NOTE}"
            self.post_message(Pane.Notice(stays if end.cupti_attached else detached))
            self._report_detach(end)

    def capture(self, client: Client, params: CaptureParams, is_recorded: bool) -> None:
        """Start a capture. One that the demo plays back `is_recorded`, and is not saved."""
        self.live.close()
        if self._check_verified(first := params.processes[0]):
            self.status.params = params
            by_kineto = uses_kineto(first, self._settings.recipe)
            self._uses_agent = bool(params.counting) or not by_kineto
            stage = CaptureStage.ATTACHING if self._uses_agent else CaptureStage.POLLING
            self._set_status([process.pid for process in params.processes], stage)
            self.run_worker(self._run_capture(client, params, is_recorded), group="capture")

    def _show_stage(self, _pid: int, stage: CaptureStage) -> None:
        """Show the stage of the process that is furthest on."""
        if shown := self.status.stage:
            order = list(STAGE_LABELS)
            is_repeat = stage in _REPEATABLE_STAGES and len(self.status.pids) == 1
            if is_repeat or stage in order[order.index(shown) + 1 :]:
                self.status.show(self.status.pids, stage)

    async def _run_capture(self, client: Client, params: CaptureParams, is_recorded: bool) -> None:
        pids = [process.pid for process in params.processes]
        await self.live.wait_released()
        preload = self.preload_modules(client)  # it goes on while the job is being recorded
        try:
            results = await client.capture(
                [CaptureTarget(*process.identity) for process in params.processes],
                params.window_ns,
                self._show_stage,
                api=self._settings.api,
                recipe=replace(self._settings.recipe, whole_steps=params.whole_steps),
                counting=params.counting,
            )
            await asyncio.shield(preload)
        except GputopError as error:
            results = {pids[0]: error.failure}
        captures = [result for result in results.values() if isinstance(result, RawCapture)]
        failures = [result for result in results.values() if isinstance(result, Failure)]
        states = tuple(state for failure in failures for state in failure.processes)
        if not captures:
            logger.debug("Cannot capture %s: %s", pids, [failure.code for failure in failures])
            self._set_status(pids, failure=replace(failures[0], processes=states))
            return
        for capture in captures:
            self._report_detach(capture.info)
        view = await self._open_captures(captures, failures, is_recorded)
        if view and not is_recorded:
            # Handed to a thread at once, since exit waits for that but cancels a worker.
            loop = asyncio.get_running_loop()
            saving = loop.run_in_executor(None, self._save, view, captures, client.host)
            self.run_worker(self._show_when_saved(view, saving), group="save")
        if stuck := list(filter(_is_stuck, failures)):
            self.app.push_screen(make_stuck_job_dialog(replace(stuck[0], processes=states)))

    async def _open_captures(
        self, captures: list[RawCapture], failures: list[Failure], is_recorded: bool
    ) -> "TraceView | None":
        from gputop_tui.profile.timeline.view import TraceView

        try:
            view = await asyncio.to_thread(TraceView, captures, self._colours, self.app.size.width)
        except (GputopError, MemoryError) as error:
            self._set_status(self.status.pids, failure=failure_from_exception(error))
            return None
        view.add_errors(failures)
        view.can_recapture = not is_recorded
        view.file_status = "A recording of a real job." if is_recorded else "Saving…"
        if (
            params := self.status.params
        ) and params.whole_steps:  # so that L doubles an extended one
            info = view.trace.info
            half_ns = (info.end_ns - info.start_ns) // 2
            params = params._replace(window_ns=max(params.window_ns, half_ns))
        self._params[view] = params
        await self._add_and_show(view)
        return view

    async def _add_and_show(self, view: "TraceView") -> None:
        await self.add(view)
        del self.views[:-_MAX_OPEN_CAPTURES]
        self.show(view)
        self.open_on_answer()

    def _save(
        self, view: "TraceView", captures: list[RawCapture], host: str | None
    ) -> "list[SaveResult]":
        from gputop.store.captures import save_all

        time.sleep(_SAVE_DELAY_S)
        traces = dict(enumerate(view.traces))
        results = list(save_all(dict(enumerate(captures)), traces=traces, host=host).values())
        self._saved_paths.extend(safe_text(str(each.file.path)) for each in results if each.file)
        return results

    async def _show_when_saved(
        self, view: "TraceView", saving: "asyncio.Future[list[SaveResult]]"
    ) -> None:
        results = await asyncio.shield(saving)
        if errors := [result.error for result in results if result.error]:
            view.file_status = "Not saved."
            view.add_errors(errors[:1])
            self.post_message(self.Changed())
        else:
            first, *others = (result.file.path for result in results if result.file)
            more = f" and {len(others)} more" if others else ""
            view.file_status = f"Saved {abbreviate_home(first)}{more}"
        self.redraw()

    def reopen(self, path: Path) -> None:
        self.live.close()
        self.run_worker(self._reopen(path, self.app.size.width), group="capture")

    async def _reopen(self, path: Path, width: int) -> None:
        from gputop_tui.profile.timeline.load import load_views

        try:
            views = await asyncio.to_thread(load_views, [path], self._colours, width)
        except (GputopError, MemoryError) as error:
            fields = failure_fields(failure_from_exception(error))
            self.post_message(Pane.Notice(""))
            self.post_message(Pane.ShowDetails("Not opened", fields))
            return
        for view in views:
            view.file_status = f"Opened {abbreviate_home(path)}"
            await self._add_and_show(view)
        self.post_message(Pane.Notice(""))
