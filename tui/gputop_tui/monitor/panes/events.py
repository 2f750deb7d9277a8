"""The latest events, a line each."""

import heapq

from gputop.base.units import format_local_time
from gputop.model.snapshot import Event, Severity
from gputop_tui.charts import CAPTURE_MARK
from gputop_tui.drawing.text import (
    BOLD,
    DIM,
    ERROR,
    PLAIN,
    TextLine,
    fit_width,
    severity_mark,
    title_rule,
)
from gputop_tui.keymap import get_keymap
from gputop_tui.past import HistoryView
from gputop_tui.widgets.pane import Pane

_RECENT_S = 600
_SEVERITY_RANKS = {severity: rank for rank, severity in enumerate(Severity)}


def event_prefix(event: Event, dated: bool = False) -> TextLine:
    mark = (f"{CAPTURE_MARK} ", BOLD) if event.kind == "capture" else severity_mark(event.severity)
    line = TextLine(" ").add(*mark).add(format_local_time(event.time, dated), DIM)
    return line.add("  " + ("" if event.gpu is None else f"GPU {event.gpu}").ljust(7), PLAIN)


class EventPane(Pane):
    def __init__(self, past: HistoryView) -> None:
        super().__init__()
        self._past = past

    @property
    def _warnings(self) -> tuple[str, ...]:
        return self._past.snapshot.warnings if self._past.snapshot else ()

    @property
    def row_count(self) -> int:
        return len(self._warnings) + len(self._past.events)

    def draw(self, width: int, height: int) -> list[TextLine]:
        key, events = get_keymap(self).label("E"), self._past.events
        facts = [f"{self.row_count:,} in all", f"{key} opens the log"]
        lines = [title_rule("Events", facts, width, False)]
        lines += [
            TextLine(" ").add("! ", ERROR).add(fit_width(text, width - 4))
            for text in self._warnings
        ]
        # Routine ones do not crowd out a recent fault.
        since = self._past.now - _RECENT_S
        ranks = [
            _SEVERITY_RANKS.get(event.severity, 0) * (event.steady_time > since) for event in events
        ]
        chosen = heapq.nlargest(
            height - len(lines), range(len(events)), key=lambda n: (ranks[n], n)
        )
        for event in (events[number] for number in sorted(chosen, reverse=True)):
            line = event_prefix(event)
            lines.append(line.add(fit_width(event.message, width - line.width - 1)))
        return lines
