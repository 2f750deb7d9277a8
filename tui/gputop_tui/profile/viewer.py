"""The screen of `gputop view`, which loads trace files and has no collector behind it."""

import gc
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from textual.app import ComposeResult
from textual.message import Message

from gputop.base.text import safe_text
from gputop.base.units import format_count
from gputop.errors.explain import failure_from_exception
from gputop.errors.failure import Failure
from gputop.present.report.headline import describe_trace
from gputop_tui.drawing.styles import ACCENT, BOLD, DIM, GOOD
from gputop_tui.drawing.text import TextLine, elide_middle
from gputop_tui.keyboard import bindings
from gputop_tui.profile.tabs import Tab
from gputop_tui.profile.tabs.column_help import describe_columns
from gputop_tui.profile.timeline.load import load_views
from gputop_tui.profile.timeline.view import TraceView
from gputop_tui.profile.trace_area import TraceArea
from gputop_tui.profile.trace_screen import TraceScreen
from gputop_tui.widgets.dialog import LongDialog, help_sections
from gputop_tui.widgets.pane import Pane, get_keymap, set_height

_READ_FRACTION = 0.8  # of the progress bar; the rest is the analysis
_MONITOR_HINTS = ("c capture", "esc back")
_HELP_SECTIONS = {
    "Timeline": bindings.TIMELINE_KEYS,
    "Everywhere": bindings.VIEWER_KEYS,
    "Tabs": bindings.LIST_KEYS + bindings.KERNEL_KEYS,
    "Flame graph": bindings.FLAME_KEYS,
}


class FileBar(Pane):
    """The first line: which files are open, and what they are of."""

    notes: Sequence[str] = ()

    def draw(self, width: int, height: int) -> list[TextLine]:
        first, *rest = self.notes or ("",)
        line = TextLine(" gputop", ACCENT).add("  ").add(elide_middle(first, width - 10), BOLD)
        return [line.add_if_fits(rest, width - 1, DIM)]


class _ProgressPane(Pane):
    _read = 0.0

    def set_progress(self, fraction: float) -> None:
        self._read = fraction

    def draw(self, width: int, height: int) -> list[TextLine]:
        line = TextLine("   ").add_bar(self._read * _READ_FRACTION, min(40, width // 2), GOOD)
        stage = f"Reading… {self._read:.0%}" if self._read < 1 else "Analysing…"
        return [TextLine(), line.add(f"  {stage}", BOLD)]


class ViewerScreen(TraceScreen):
    KEYS = bindings.VIEWER_KEYS

    @dataclass
    class Failed(Message):
        failure: Failure

    def __init__(self, paths: Sequence[Path]) -> None:
        self._progress = _ProgressPane()
        super().__init__(TraceArea(), self._progress)
        self._paths = paths
        self._file_bar = FileBar()
        name = safe_text(str(paths[0])) if len(paths) == 1 else format_count(len(paths), "file")
        self._file_bar.notes = [name]

    def compose(self) -> ComposeResult:
        yield from (self._file_bar, self._progress, self.traces, self.key_bar)

    def on_mount(self) -> None:
        self._progress_timer = self.set_interval(0.1, self._progress.redraw)
        # Not a worker, which quitting would wait for.
        threading.Thread(target=self._load, args=(self.app.size.width,), daemon=True).start()

    def _load(self, width: int) -> None:
        try:
            views = load_views(self._paths, {}, width, self._progress.set_progress)
            self.call_later(self._show_views, views)
        except Exception as error:
            self.post_message(self.Failed(failure_from_exception(error)))

    async def _show_views(self, views: list[TraceView]) -> None:
        self._progress_timer.stop()
        gc.freeze()  # a full collection would cost several frames
        for view in views:
            await self.traces.add(view)
        self.traces.show(views[0])
        self._activate(self.traces.panes[0])
        self.traces.open_on_answer()

    def on_trace_area_changed(self) -> None:
        if view := self.traces.view:
            self._file_bar.notes = describe_trace(view.trace)
            self._file_bar.redraw()
        self._lay_out()

    def _lay_out(self) -> None:
        rows = max(0, self.size.height - 2)
        set_height(self._progress, 0 if self.traces.panes else rows)
        set_height(self.traces, rows if self.traces.panes else 0)
        self._lay_out_traces(rows)

    def _hints(self) -> tuple[str, ...]:
        others = ("[] other traces",) if len(self.traces.views) > 1 else ()
        return *others, *(hint for hint in self._active_pane.hints if hint not in _MONITOR_HINTS)

    def action_help(self) -> None:
        keys = help_sections(_HELP_SECTIONS, get_keymap(self))
        self.app.push_screen(LongDialog("Help", describe_columns(self.traces.tab) | keys))

    def action_back(self) -> None:
        if self.traces.filter:
            self.traces.search("")
        elif self.traces.undo():
            pass
        elif self._enlarged:
            self._enlarged = False
        else:
            self.action_show_tab(Tab.TIMELINE)
        self._lay_out()
