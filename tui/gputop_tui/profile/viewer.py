"""The screen of `gputop view`: trace files, with no collector behind them."""

import gc
import threading
from collections.abc import Sequence
from pathlib import Path

from textual.app import ComposeResult
from textual.message import Message

from gputop.base.text import safe_text
from gputop.base.units import format_count
from gputop.errors.explain import failure_from_exception
from gputop.errors.failure import Failure
from gputop.present.report.headline import describe_trace
from gputop_tui import keys
from gputop_tui.drawing.text import ACCENT, BOLD, DIM, GOOD, TextLine, elide_middle
from gputop_tui.keymap import get_keymap
from gputop_tui.monitor.dialogs import ViewerHelpDialog
from gputop_tui.profile.timeline.load import load_views
from gputop_tui.profile.timeline.view import TraceView
from gputop_tui.profile.trace_area import TraceArea
from gputop_tui.profile.trace_screen import TraceScreen
from gputop_tui.widgets.pane import Pane

_READ_FRACTION = 0.8  # of the bar; the rest is the analysis
_MONITOR_HINTS = ("c capture", "esc back")


class FileBar(Pane):
    facts: Sequence[str] = ()

    def draw(self, width: int, height: int) -> list[TextLine]:
        first, *rest = self.facts or ("",)
        line = TextLine(" gputop", ACCENT).add("  ").add(elide_middle(first, width - 10), BOLD)
        return [line.add_fitting(rest, width - 1, DIM)]


class LoadingPane(Pane):
    done = 0.0

    def draw(self, width: int, height: int) -> list[TextLine]:
        line = TextLine("   ").add_bar(self.done, min(40, width // 2), GOOD)
        stage = (
            f"Reading… {self.done / _READ_FRACTION:.0%}"
            if self.done < _READ_FRACTION
            else "Analysing…"
        )
        return [TextLine(), line.add(f"  {stage}", BOLD)]


class ViewerScreen(TraceScreen):
    KEYS = keys.VIEWER_KEYS

    class Loaded(Message):
        def __init__(self, views: list[TraceView]) -> None:
            super().__init__()
            self.views = views

    class Failed(Message):
        def __init__(self, failure: Failure) -> None:
            super().__init__()
            self.failure = failure

    def __init__(self, paths: Sequence[Path]) -> None:
        self.file_bar, self.progress, self.traces = FileBar(), LoadingPane(), TraceArea()
        super().__init__(self.traces, self.progress)
        self._paths = paths
        self.file_bar.facts = [
            safe_text(str(paths[0])) if len(paths) == 1 else format_count(len(paths), "file")
        ]

    def compose(self) -> ComposeResult:
        yield from (self.file_bar, self.progress, self.traces, self.key_bar)

    def on_mount(self) -> None:
        self._ticker = self.set_interval(0.1, self.progress.redraw)
        # Not a worker, which quitting would wait for.
        threading.Thread(target=self._load, args=(self.app.size.width,), daemon=True).start()

    def _advance(self, part: float) -> None:
        self.progress.done = part * _READ_FRACTION

    def _load(self, width: int) -> None:
        try:
            self.post_message(self.Loaded(load_views(self._paths, {}, width, self._advance)))
        except Exception as error:
            self.post_message(self.Failed(failure_from_exception(error)))

    async def on_viewer_screen_loaded(self, event: Loaded) -> None:
        self._ticker.stop()
        gc.freeze()  # a full collection would cost several frames
        for view in event.views:
            await self.traces.add(view)
        self.traces.show(first := event.views[0])
        if first.report.counters or first.report.counter_summary:
            self.traces.pane_for(keys.COUNTERS_TAB)
        elif first.report.findings or not first.report.kernels:
            self.traces.pane_for(keys.FINDINGS_TAB)
        self._activate(self.traces.panes[0])

    def on_trace_area_changed(self) -> None:
        if view := self.traces.view:
            self.file_bar.facts = describe_trace(view.trace)
            self.file_bar.redraw()
        self._arrange()

    def _arrange(self) -> None:
        rows, loaded = max(0, self.size.height - 2), bool(self.traces.panes)
        for pane, height in ((self.progress, rows * (not loaded)), (self.traces, rows * loaded)):
            pane.display, pane.styles.height = bool(height), height
        self.traces.divide(rows, self._pane if self._enlarged else None)
        self._show_keys()

    def _hints(self) -> tuple[str, ...]:
        others = ("[] other traces",) * (len(self.traces.views) > 1)
        return others + tuple(hint for hint in self._pane.HINTS if hint not in _MONITOR_HINTS)

    def action_help(self) -> None:
        self.app.push_screen(ViewerHelpDialog(get_keymap(self)))

    def action_back(self) -> None:
        if self.traces.filter:
            self.traces.search("")
        elif not self.traces.release_range():
            if not self._enlarged:
                self.action_view(0)
            self._enlarged = False
        self._arrange()
