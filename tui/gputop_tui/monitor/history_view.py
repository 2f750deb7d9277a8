"""The snapshot on screen, which a pause holds still, and the series and events that led to it."""

import math
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from gputop.history.events import EventLog
from gputop.history.series import History, MetricTrack, SubjectKey, subject_key
from gputop.model.gpu import Gpu
from gputop.model.metrics import Metric
from gputop.model.snapshot import Event, Process, Snapshot

_DEFAULT_CHART_SAMPLES = 120
_MAX_SAMPLES_PER_COLUMN = 4
_CACHE_SAMPLES = 3
_MAX_CACHE_AGE_S = 3.0

Subject = Snapshot | Gpu | Process  # what a metric is of; a snapshot stands for its host
_T = TypeVar("_T")


class HistoryView:
    def __init__(self, interval_s: float) -> None:
        self.interval_s = interval_s
        self.snapshot: Snapshot | None = None
        self.unfiltered: Snapshot | None = None  # the same, with what -g, -u and -p leave out
        self.history = History()
        self.events: tuple[Event, ...] = ()
        self._past: tuple[History, float] | None = None  # shown in its place, with its spacing
        self._pinned: dict[SubjectKey, MetricTrack] = {}
        self._log = EventLog()
        self._cache: dict[Hashable, Any] = {}
        self._cache_epoch: object = None

    @property
    def now(self) -> float:
        """The steady time of the snapshot on screen."""
        return self.snapshot.steady_time if self.snapshot else 0

    @property
    def warnings(self) -> tuple[str, ...]:
        return self.snapshot.warnings if self.snapshot else ()

    @property
    def _shown(self) -> History:
        return self._past[0] if self._past else self.history

    @property
    def _host_track(self) -> MetricTrack | None:
        return self._shown.track_for(self.snapshot) if self.snapshot else None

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
            if not self._past:
                self._show_logged_events()

    def _show_logged_events(self) -> None:
        self.events = tuple(sorted(self._log.after(), key=lambda event: event.steady_time))

    def show_past(self, history: History, spacing_s: float, events: tuple[Event, ...]) -> None:
        """Show a stored moment's series and events. The live ones are still added to."""
        self._past, self.events, self._pinned = (history, spacing_s), events, {}

    def show_present(self) -> None:
        self._past, self._pinned = None, {}
        self._show_logged_events()

    def cached(self, key: Hashable, draw: Callable[[], _T]) -> _T:
        """Return a small chart, drawn anew every few samples: about when it gains a column.

        Moving the charts is most of what a sample costs, in CPU time and on the wire.
        """
        track = None if self.snapshot and self.snapshot.recording else self._host_track
        max_age_s = min(_CACHE_SAMPLES * self.interval_s, _MAX_CACHE_AGE_S)
        if not (track and self.now - track.first_time > max_age_s):
            return draw()
        if (epoch := (math.ceil(self.now / max_age_s), track, self.events)) != self._cache_epoch:
            self._cache = {}
            self._cache_epoch = epoch
        if key not in self._cache:
            self._cache[key] = draw()
        drawn: _T = self._cache[key]
        return drawn

    def pin(self, subject: Subject) -> None:
        """Keep this subject's series, even once the history drops an ended process."""
        if track := self._shown.track_for(subject):
            self._pinned = {subject_key(subject): track}

    def track(self, subject: Subject) -> MetricTrack | None:
        return self._shown.track_for(subject) or self._pinned.get(subject_key(subject))

    def end_time(self, subject: Subject) -> float:
        """Return where the subject's charts end: now, or when a process was last seen."""
        track = self.track(subject) if isinstance(subject, Process) else None
        return min(self.now, track.last_time) if track else self.now

    def default_step_s(self, columns: int) -> float:
        """Return the time of one column, for a chart to show 120 samples once there are so many."""
        sample_s = self.interval_s
        if not (self.snapshot and (track := self._host_track)):
            return sample_s
        if self._past:
            sample_s = self._past[1]
        elif self.snapshot.recording:
            sample_s = max(0.1, round(track.spacing_s or 1, 1))
        available = math.ceil((self.now - track.first_time) / sample_s / columns)
        wanted = round(_DEFAULT_CHART_SAMPLES / columns)
        return sample_s * max(1, min(available, wanted, _MAX_SAMPLES_PER_COLUMN))

    def series(
        self, subject: Subject, metric: Metric, count: int, step_s: float
    ) -> list[float | None]:
        if (track := self.track(subject)) is None:
            return [None] * count
        return track.series(metric.key, self.end_time(subject), step_s, count)

    def capture_columns(self, subject: Subject, count: int, step_s: float) -> set[int]:
        """Return the columns of such a series in which a capture was taken."""
        first = math.ceil(self.end_time(subject) / step_s) - count + 1
        columns = (
            math.ceil(event.steady_time / step_s) - first
            for event in self.events
            if event.kind == "capture"
            and not (isinstance(subject, Gpu) and event.gpu not in (None, subject.index))
            and not (isinstance(subject, Process) and event.pid != subject.pid)
        )
        return {column for column in columns if 0 <= column < count}
