"""The event log."""

from collections.abc import Iterator

from gputop_tui.drawing.text import ERROR, TextLine, wrap_hanging
from gputop_tui.monitor.panes.events import event_prefix
from gputop_tui.past import HistoryView
from gputop_tui.widgets.text_page import TextPage


class EventsPage(TextPage):
    HINTS = ("esc back", "↑↓ scroll", "/ filter")

    def __init__(self, past: HistoryView) -> None:
        super().__init__()
        self._past = past

    def heading(self) -> tuple[str, list[str]]:
        return "Events", [f"{len(self._past.events):,}", "newest first"]

    def content(self) -> object:
        return self._past.events, self._past.snapshot and self._past.snapshot.warnings

    def text(self, width: int) -> Iterator[TextLine]:
        for warning in self._past.snapshot.warnings if self._past.snapshot else ():
            yield from wrap_hanging(TextLine(" ").add("! ", ERROR), warning, width)
        for event in reversed(self._past.events):
            if self.wants(f"GPU {event.gpu} {event.kind} {event.severity} {event.message}"):
                yield from wrap_hanging(
                    event_prefix(event, dated=width >= 80), event.message, width
                )
