"""What the screen knows of the host: the snapshot on show, and what led up to it."""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from gputop.history.series import EventLog, History, MetricTrack, subject_key
from gputop.model.metrics import Metric
from gputop.model.snapshot import Event, Gpu, Process, Snapshot

_DEFAULT_CHART_SAMPLES = 120
_CACHE_SAMPLES, _MAX_CACHE_AGE_S = 3, 3.0

MetricSubject = Snapshot | Gpu | Process
_T = TypeVar("_T")


class HistoryView:
    def __init__(self, interval_s: float) -> None:
        self.interval_s = interval_s
        self.snapshot: Snapshot | None = None
        self.unselected: Snapshot | None = None  # the same, with what -g, -u and -p leave out
        self.history = History()
        self._kept: dict[str, MetricTrack] = {}
        self.events: tuple[Event, ...] = ()
        self._log = EventLog()
        self._held: dict[Hashable, Any] = {}
        self._held_for: object = None

    @property
    def now(self) -> float:
        """The steady time of the snapshot on show."""
        return self.snapshot.steady_time if self.snapshot else 0

    def wall_time(self, steady_time: float) -> float:
        """Convert a time of the history to Unix time, by the host's clock as it is now set."""
        return max(0, steady_time + (self.snapshot.time - self.now if self.snapshot else 0))

    def add(self, snapshot: Snapshot) -> None:
        self.history.add(snapshot)
        self.add_events(snapshot.events)

    def add_events(self, events: tuple[Event, ...]) -> None:
        if events:
            # After a reconnection the collector gives its whole log again.
            known = set(self._log.after())
            self._log.add(event for event in events if event not in known)
            self.events = tuple(sorted(self._log.after(), key=lambda event: event.steady_time))

    def held(self, key: Hashable, draw: Callable[[], _T]) -> _T:
        """A small graph, drawn anew every few samples, which is about when it gains a column.

        Moving the graphs is most of what a sample costs, in processor time and on the wire.
        """
        track = self.snapshot and not self.snapshot.recording and self.history.of(self.snapshot)
        hold_s = min(_CACHE_SAMPLES * self.interval_s, _MAX_CACHE_AGE_S)
        if not (track and self.now - track.first_time > hold_s):
            return draw()
        if (moment := (math.ceil(self.now / hold_s), track, self.events)) != self._held_for:
            self._held, self._held_for = {}, moment
        if key not in self._held:
            self._held[key] = draw()
        drawn: _T = self._held[key]
        return drawn

    def keep(self, row: MetricSubject) -> None:
        """Hold on to this one's past, which the history drops when a process ends."""
        if track := self.history.of(row):
            self._kept = {subject_key(row): track}

    def track(self, row: MetricSubject) -> MetricTrack | None:
        return self.history.of(row) or self._kept.get(subject_key(row))

    def end(self, row: MetricSubject) -> float:
        """Where its graphs end: now, or when a process was last seen."""
        now, track = self.now, self.track(row)
        return min(now, track.last_time) if track and isinstance(row, Process) else now

    @property
    def step_s(self) -> float:
        """The least time that a graph's column stands for."""
        if self.snapshot and self.snapshot.recording and (track := self.history.of(self.snapshot)):
            return max(0.1, round(track.spacing_s or 1, 1))
        return self.interval_s

    def usual_step_s(self, columns: int) -> float:
        """So that a graph shows two minutes of samples, once there are that many."""
        track = self.snapshot and self.history.of(self.snapshot)
        samples = (self.now - track.first_time) / self.step_s if track else 0
        return self.step_s * max(
            1, min(math.ceil(samples / columns), round(_DEFAULT_CHART_SAMPLES / columns), 4)
        )

    def series(
        self, row: MetricSubject, metric: Metric, count: int, step_s: float
    ) -> list[float | None]:
        if (track := self.track(row)) is None:
            return [None] * count
        return track.series(metric.key, self.end(row), step_s, count)

    def captures(self, row: MetricSubject, count: int, step_s: float) -> set[int]:
        """The columns of such a series in which a capture was taken."""
        first = math.ceil(self.end(row) / step_s) - count + 1
        columns = (
            math.ceil(event.steady_time / step_s) - first
            for event in self.events
            if event.kind == "capture"
            and not (isinstance(row, Gpu) and event.gpu not in (None, row.index))
            and not (isinstance(row, Process) and event.pid != row.pid)
        )
        return {column for column in columns if 0 <= column < count}
