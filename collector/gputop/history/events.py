"""The log of a host's latest events."""

from collections import deque
from collections.abc import Iterable

from gputop.model.gpu import Severity
from gputop.model.snapshot import Event

MAX_LOG_EVENTS = 1000


class EventLog:
    """The latest events. When it is full, old routine ones make room first."""

    def __init__(self, max_events: int = MAX_LOG_EVENTS) -> None:
        self._max_events = max_events
        self._numbered: deque[tuple[int, Event]] = deque()
        self.count = 0  # of all that were ever added

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            self.count += 1
            self._numbered.append((self.count, event))
            if len(self._numbered) > self._max_events:
                older = range(self._max_events // 2)
                routine = (n for n in older if self._numbered[n][1].severity == Severity.INFO)
                del self._numbered[next(routine, 0)]

    def after(self, count: int = 0) -> tuple[Event, ...]:
        """Return the events that were added since the log's `count` was this."""
        return tuple(e for n, e in self._numbered if n > count) if count < self.count else ()
