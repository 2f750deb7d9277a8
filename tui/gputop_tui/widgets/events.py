"""The latest events, a line each."""

import heapq

from gputop.base.units import local_time
from gputop.model.snapshot import SEVERITIES, Event
from gputop_tui.charts import CAPTURE_MARK
from gputop_tui.drawing import BOLD, DIM, ERROR, PLAIN, Line, fit, rule, severity_mark
from gputop_tui.keymap import keymap_of
from gputop_tui.past import Past
from gputop_tui.widgets.pane import Pane

_RECENT_S = 600
_RANKS = {severity: rank for rank, severity in enumerate(SEVERITIES)}


def event_head(event: Event, dated: bool = False) -> Line:
    mark = (f"{CAPTURE_MARK} ", BOLD) if event.kind == "capture" else severity_mark(event.severity)
    line = Line(" ").add(*mark).add(local_time(event.time, dated), DIM)
    return line.add("  " + ("" if event.gpu is None else f"GPU {event.gpu}").ljust(7), PLAIN)


class EventPane(Pane):
    def __init__(self, past: Past) -> None:
        super().__init__()
        self._past = past

    @property
    def _warnings(self) -> tuple[str, ...]:
        return self._past.snapshot.warnings if self._past.snapshot else ()

    @property
    def row_count(self) -> int:
        return len(self._warnings) + len(self._past.events)

    def draw(self, width: int, height: int) -> list[Line]:
        key, events = keymap_of(self).label("E"), self._past.events
        facts = [f"{self.row_count:,} in all", f"{key} opens the log"]
        lines = [rule("Events", facts, width, False)]
        lines += [Line(" ").add("! ", ERROR).add(fit(text, width - 4)) for text in self._warnings]
        # Routine ones do not crowd out a recent fault.
        since = self._past.now - _RECENT_S
        ranks = [_RANKS.get(event.severity, 0) * (event.steady_time > since) for event in events]
        chosen = heapq.nlargest(
            height - len(lines), range(len(events)), key=lambda n: (ranks[n], n)
        )
        for event in (events[number] for number in sorted(chosen, reverse=True)):
            line = event_head(event)
            lines.append(line.add(fit(event.message, width - line.width - 1)))
        return lines
