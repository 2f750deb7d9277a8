"""The lower part of the screen: takes captures, keeps the latest few and shows one."""

import asyncio
import importlib
import time
from pathlib import Path
from typing import TYPE_CHECKING

from textual.app import ComposeResult
from textual.message import Message
from textual.widget import Widget

from gputop.formats.files import new_capture_path
from gputop.model.capture import ATTACHING, DEFAULT_WINDOW_NS, Target
from gputop.model.failure import Failure, GputopError, failure
from gputop.model.snapshot import Process
from gputop.model.text import safe_text
from gputop.service.client import Captured, Client
from gputop_tui.widgets.pane import Pane
from gputop_tui.widgets.status import CaptureStatus

if TYPE_CHECKING:
    from gputop_tui.timeline.kernel_table import KernelTable
    from gputop_tui.timeline.pane import TimelinePane
    from gputop_tui.timeline.view import CaptureView

CAPTURES_KEPT = 10
_FEWEST_TABLE_LINES = 4


def _from_home(path: Path) -> str:
    inside = path.is_relative_to(Path.home())
    return safe_text(f"~/{path.relative_to(Path.home())}" if inside else str(path))


class CaptureArea(Widget):
    class Changed(Message):
        """A capture began, ended or was dismissed."""

    def __init__(self, readonly: bool, saved: list[str]) -> None:
        super().__init__()
        self.status = CaptureStatus(readonly)
        self.views: list[CaptureView] = []
        self._saved = saved
        self._colours: dict[str, int] = {}
        self._panes: tuple[TimelinePane, KernelTable] | None = None

    def compose(self) -> ComposeResult:
        yield self.status

    @property
    def in_use(self) -> bool:
        return bool(self.views or self.status.pid)

    @property
    def panes(self) -> list[Pane]:
        """The timeline and the kernel table, while they show."""
        return list(self._panes) if self._panes and not self.status.pid else []

    @property
    def view(self) -> "CaptureView | None":
        return self._panes[0].view if self._panes else None

    @property
    def filter(self) -> str:
        return self.view.query if self.view else ""

    def divide(self, rows: int, enlarged: Pane | None) -> None:
        heights: dict[Pane, int] = {self.status: 0 if self.panes else rows}
        if self._panes:
            timeline, table = self._panes
            upper = timeline.wanted_height(rows, self.app.size.width)
            if enlarged is table or (table.active and rows - upper < _FEWEST_TABLE_LINES):
                upper = 0
            elif enlarged is timeline or rows - upper < _FEWEST_TABLE_LINES:
                upper = rows
            shown = bool(self.panes)
            heights |= {timeline: upper * shown, table: (rows - upper) * shown}
        for pane, height in heights.items():
            pane.display, pane.styles.height = bool(height), height

    def _set_status(
        self, pid: int | None, stage: str | None = None, error: Failure | None = None
    ) -> None:
        self.status.show(pid, stage, error)
        self.post_message(self.Changed())

    def capture(self, client: Client, process: Process, recording: bool) -> None:
        if process.start_ticks is None:
            error = failure("unverified_process", pid=process.pid, cause=process.note)
            self._set_status(process.pid, error=error)
            return
        self._set_status(process.pid, ATTACHING)
        target = Target(process.pid, process.start_ticks)
        self.run_worker(self._capture(client, target, recording), group="capture")

    async def _capture(self, client: Client, target: Target, recording: bool) -> None:
        # The timeline's code loads while the job is being recorded.
        loading = asyncio.to_thread(importlib.import_module, "gputop_tui.timeline.pane")
        try:
            results, _ = await asyncio.gather(
                client.capture([target], DEFAULT_WINDOW_NS, self.status.show), loading
            )
            result = results[target.pid]
        except GputopError as error:
            result = error.failure
        if isinstance(result, Failure):
            self._set_status(target.pid, error=result)
        else:
            await self._open(result, recording)

    async def _open(self, captured: Captured, recording: bool) -> None:
        from gputop_tui.timeline.kernel_table import KernelTable
        from gputop_tui.timeline.pane import TimelinePane
        from gputop_tui.timeline.view import CaptureView

        view = await asyncio.to_thread(CaptureView, captured, self._colours, self.app.size.width)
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

    def _write(self, view: "CaptureView") -> Path:
        from gputop.formats.writer import save

        time.sleep(0.05)  # the timeline is drawn first
        path = new_capture_path(view.trace.info.pid)
        save(view.trace, path)
        self._saved.append(safe_text(str(path)))
        return path

    async def _await_file(self, view: "CaptureView", writing: asyncio.Future[Path]) -> None:
        try:
            view.saved = f"Saved {_from_home(await asyncio.shield(writing))}"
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
        if self.view in self.views and not self.status.stage:
            place = self.views.index(self.view) + (0 if self.status.pid else step)
            self._show(self.views[max(0, min(place, len(self.views) - 1))])

    def dismiss_status(self) -> None:
        self.workers.cancel_group(self, "capture")
        self._set_status(None)

    def search(self, text: str) -> None:
        if self.view:
            self.view.search(text)
            self.on_timeline_pane_moved()
