"""The events: a pane with the latest, and a page with the whole log."""

import heapq
from collections.abc import Iterator

from gputop.base.units import format_local_time
from gputop.model.gpu import Severity
from gputop.model.snapshot import Event
from gputop_tui.drawing.styles import BOLD, DIM, ERROR, SEVERITY_MARKS
from gputop_tui.drawing.text import TextLine, fit_width, title_rule, wrap_hanging
from gputop_tui.monitor.charts import CAPTURE_MARK
from gputop_tui.monitor.history_view import HistoryView
from gputop_tui.widgets.pane import Pane, get_keymap
from gputop_tui.widgets.text_page import TextPage

_RECENT_S = 600
_SEVERITY_RANKS = {severity: rank for rank, severity in enumerate(Severity)}


def _event_prefix(event: Event, dated: bool = False) -> TextLine:
    mark = (f"{CAPTURE_MARK} ", BOLD) if event.kind == "capture" else SEVERITY_MARKS[event.severity]
    line = TextLine(" ").add(*mark).add(format_local_time(event.time, dated), DIM)
    return line.add("  " + ("" if event.gpu is None else f"GPU {event.gpu}").ljust(7))


class EventPane(Pane):
    """The latest events, a line each. Routine ones do not crowd out a recent fault."""

    def __init__(self, history: HistoryView) -> None:
        super().__init__()
        self._history = history

    @property
    def row_count(self) -> int:
        return len(self._history.warnings) + len(self._history.events)

    def draw(self, width: int, height: int) -> list[TextLine]:
        notes = [f"{self.row_count:,} in all", f"{get_keymap(self).label('E')} opens the log"]
        lines = [title_rule("Events", notes, width, focused=False)]
        for warning in self._history.warnings:
            lines.append(TextLine(" ").add("! ", ERROR).add(fit_width(warning, width - 4)))
        events = self._history.events
        since = self._history.now - _RECENT_S
        ranks = [_SEVERITY_RANKS[e.severity] if e.steady_time > since else 0 for e in events]
        shown = heapq.nlargest(height - len(lines), range(len(events)), key=lambda n: (ranks[n], n))
        for event in (events[number] for number in sorted(shown, reverse=True)):
            line = _event_prefix(event)
            lines.append(line.add(fit_width(event.message, width - line.width - 1)))
        return lines


class EventLogPage(TextPage):
    hints = ("esc back", "↑↓ scroll", "/ filter")

    def __init__(self, history: HistoryView) -> None:
        super().__init__()
        self._history = history

    def heading(self) -> tuple[str, list[str]]:
        return "Events", [f"{len(self._history.events):,}", "newest first"]

    def cache_key(self) -> object:
        return self._history.events, self._history.warnings

    def build_lines(self, width: int) -> Iterator[TextLine]:
        for warning in self._history.warnings:
            yield from wrap_hanging(TextLine(" ").add("! ", ERROR), warning, width)
        for event in reversed(self._history.events):
            text = f"GPU {event.gpu} {event.kind} {event.severity} {event.message}"
            if self.matches_filter(text):
                yield from wrap_hanging(_event_prefix(event, width >= 80), event.message, width)
