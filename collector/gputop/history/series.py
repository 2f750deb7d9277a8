"""The past of a host's figures: every sample for minutes, and means for a day.

Times here are snapshots' `steady_time`.
"""

import math
from array import array
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Sequence
from itertools import filterfalse, pairwise

import msgspec

from gputop.model.metrics import GPU_METRICS, HOST_METRICS, PROCESS_METRICS, Metric
from gputop.model.snapshot import Event, Gpu, Process, Snapshot
from gputop.model.validate import MAX_TIMESTAMP_S

HOST_SUBJECT = "host"
MAX_HISTORY_S = 86400
MAX_LOG_EVENTS = 1000
# The seconds that a row stands for, and the rows kept. The first tier's rows are samples.
_TIERS = ((0, 600), (15, 480), (180, 480))
_MAX_PROCESS_ROWS = 200_000  # for all processes together: 8 MB
_PROCESS_EXPIRY_S = 10.0  # a process may drop off one list, as when its GPU is late


class PackedTier(msgspec.Struct, frozen=True):
    times: bytes  # float64
    values: bytes  # float32, a row for each time; NaN is unknown


class PackedTrack(msgspec.Struct, frozen=True):
    subject: str
    keys: tuple[str, ...]
    tiers: list[PackedTier]


def subject_key(row: Snapshot | Gpu | Process) -> str:
    if isinstance(row, Process):
        return f"process {row.pid} {row.start_ticks} {row.gpu}"
    return f"gpu {row.index}" if isinstance(row, Gpu) else HOST_SUBJECT


def _nanmax(values: Iterable[float]) -> float:
    return max(filterfalse(math.isnan, values), default=math.nan)


def _nanmean(values: Iterable[float]) -> float:
    known = [*filterfalse(math.isnan, values)]
    return sum(known) / len(known) if known else math.nan


class _Tier:
    """A sample's row has a value for each key. A coarse row has means, and then peaks."""

    def __init__(self, keys: int, coarse: bool, rows: PackedTier) -> None:
        self.width, self._peaks_at = keys * (1 + coarse), keys * coarse
        self.times = array("d", rows.times)
        self.values = array("f", rows.values)

    def add(self, time: float, row: Sequence[float], most: int) -> None:
        self.times.append(time)
        self.values.extend(row)
        if (extra := len(self.times) - most) > 0:
            del self.times[:extra], self.values[: extra * self.width]

    def cut(self, time: float) -> None:
        kept = bisect_left(self.times, time)
        del self.times[kept:], self.values[kept * self.width :]

    def column(self, number: int, first: int = 0, peaks: bool = False) -> Sequence[float]:
        return self.values[first * self.width + number + self._peaks_at * peaks :: self.width]


class MetricTrack:
    """One GPU's, one process's or the host's figures."""

    def __init__(self, keys: tuple[str, ...], packed: Sequence[PackedTier] = ()) -> None:
        self.keys = keys
        tiers = enumerate(packed or [PackedTier(b"", b"")] * len(_TIERS))
        self._tiers = [_Tier(len(keys), number > 0, rows) for number, rows in tiers]

    @property
    def last_time(self) -> float:
        return self._tiers[0].times[-1]

    @property
    def first_time(self) -> float:
        return min(tier.times[0] for tier in self._tiers if tier.times)

    @property
    def spacing_s(self) -> float | None:
        """The usual time between the latest samples."""
        gaps = sorted(later - earlier for earlier, later in pairwise(self._tiers[0].times[-8:]))
        return gaps[len(gaps) // 2] if gaps else None

    def has_data(self, key: str) -> bool:
        """Whether it has ever had this figure."""
        columns = (tier.column(self.keys.index(key)) for tier in self._tiers if key in self.keys)
        return any(not all(map(math.isnan, column)) for column in columns)

    def add(self, time: float, row: object, most: int) -> None:
        samples = self._tiers[0]
        if samples.times and time <= self.last_time:  # a restarted collector, or a recording
            for tier in self._tiers:
                tier.cut(time)
        # Each tier's periods end where some of the finer one's do.
        if not samples.times or samples.times[-1] // _TIERS[1][0] < time // _TIERS[1][0]:
            self._close_periods(time, most)
        values = [math.nan if (v := getattr(row, key, None)) is None else v for key in self.keys]
        samples.add(time, values, min(_TIERS[0][1], most))

    def _close_periods(self, time: float, most: int) -> None:
        for (step, kept), (finer, tier) in zip(_TIERS[1:], pairwise(self._tiers), strict=False):
            if finer.times and (period := finer.times[-1] // step) < time // step:
                first = bisect_left(finer.times, period * step)
                if not tier.times or tier.times[-1] < finer.times[first]:
                    numbers = range(len(self.keys))
                    means = [_nanmean(finer.column(n, first)) for n in numbers]
                    peaks = [_nanmax(finer.column(n, first, True)) for n in numbers]
                    tier.add(finer.times[-1], means + peaks, min(kept, most))

    def _since(
        self, key: str, start: float, peaks: bool = False
    ) -> tuple[list[float], list[float]]:
        """The finest rows that there are, with a few from before `start`."""
        times: list[float] = []
        values: list[float] = []
        for tier in self._tiers if key in self.keys else ():
            first = max(0, bisect_left(tier.times, start) - 2)
            stop = bisect_left(tier.times, times[0]) if times else len(tier.times)
            times[:0] = tier.times[first:stop]
            values[:0] = tier.column(self.keys.index(key), first, peaks)[: max(0, stop - first)]
            if times and times[0] < start:
                break
        return times, values

    def peak(self, key: str, start: float, end: float) -> float | None:
        """The highest single sample."""
        times, values = self._since(key, start, peaks=True)
        peak = _nanmax(values[bisect_right(times, start) : bisect_right(times, end)])
        return peak if math.isfinite(peak) else None

    def series(self, key: str, end: float, step_s: float, count: int) -> list[float | None]:
        """The means of `count` periods, of which the last holds `end`. None is no figure."""
        first = math.ceil(end / step_s) - count
        times, values = self._since(key, first * step_s)
        means: list[float | None] = []
        start = bisect_right(times, first * step_s)
        for period in range(first + 1, first + count + 1):
            stop = bisect_right(times, period * step_s + 1e-6, start)
            mean = math.nan
            if stop > start:
                mean = values[start] if stop == start + 1 else _nanmean(values[start:stop])
            elif 0 < start < len(times) and not _is_sampling_gap(times, start):
                mean = values[start]  # a row stands for the time since the one before
            means.append(mean if math.isfinite(mean) else None)
            start = stop
        return means

    def packed(self, subject: str) -> PackedTrack:
        tiers = [PackedTier(tier.times.tobytes(), tier.values.tobytes()) for tier in self._tiers]
        return PackedTrack(subject, self.keys, tiers)


def _is_sampling_gap(times: Sequence[float], row: int) -> bool:
    """Whether sampling stopped before this row, to judge by the gaps on either side."""
    gaps = [times[n] - times[n - 1] for n in (row - 1, row + 1) if 0 < n < len(times)]
    return bool(gaps) and times[row] - times[row - 1] > 2.5 * max(gaps)


def _metric_keys(metrics: Iterable[Metric]) -> tuple[str, ...]:
    return tuple(metric.key for metric in metrics)


_KEYS_BY_TYPE = {
    Snapshot: _metric_keys(HOST_METRICS),
    Gpu: _metric_keys(GPU_METRICS),
    Process: _metric_keys(PROCESS_METRICS),
}


def is_valid_track(track: PackedTrack) -> bool:
    """Whether a History can take this, which another host has sent."""
    kind = {"gpu": Gpu, "process": Process}.get(track.subject.partition(" ")[0], Snapshot)
    if any(key not in _KEYS_BY_TYPE[kind] and hasattr(kind, key) for key in track.keys):
        return False
    for number, rows in enumerate(track.tiers):
        count, rest = divmod(len(rows.times), 8)
        if rest or len(rows.values) != 4 * count * len(track.keys) * (1 + (number > 0)):
            return False
        if not all(a < b for a, b in pairwise([0, *array("d", rows.times), MAX_TIMESTAMP_S])):
            return False
    return bool(track.keys and len(track.tiers) == len(_TIERS) and track.tiers[0].times)


class History:
    def __init__(self, packed: Iterable[PackedTrack] = ()) -> None:
        self._tracks = {track.subject: MetricTrack(track.keys, track.tiers) for track in packed}

    def add(self, snapshot: Snapshot) -> None:
        share = max(20, _MAX_PROCESS_ROWS // len(_TIERS) // max(1, len(snapshot.processes)))
        rows: tuple[Snapshot | Gpu | Process, ...] = (snapshot, *snapshot.gpus, *snapshot.processes)
        now = snapshot.steady_time
        for row in rows:
            subject = subject_key(row)
            if (track := self._tracks.get(subject)) is None:
                track = self._tracks[subject] = MetricTrack(_KEYS_BY_TYPE[type(row)])
            track.add(now, row, share if isinstance(row, Process) else _TIERS[0][1])
        if len(self._tracks) > len(rows):
            self._tracks = {
                subject: track
                for subject, track in self._tracks.items()
                if abs(now - track.last_time) < _PROCESS_EXPIRY_S or "process" not in subject
            }

    def of(self, row: Snapshot | Gpu | Process) -> MetricTrack | None:
        return self._tracks.get(subject_key(row))

    def packed(self) -> list[PackedTrack]:
        return [track.packed(subject) for subject, track in self._tracks.items()]


class EventLog:
    """The latest events. When it is full, routine ones make room first."""

    def __init__(self, most: int = MAX_LOG_EVENTS) -> None:
        self._most = most
        self._numbered: deque[tuple[int, Event]] = deque()
        self.count = 0  # of all that were ever added

    def add(self, events: Iterable[Event]) -> None:
        for event in events:
            self.count += 1
            self._numbered.append((self.count, event))
            if len(self._numbered) > self._most:
                older = range(self._most // 2)
                routine = (n for n in older if self._numbered[n][1].severity == "info")
                del self._numbered[next(routine, 0)]

    def after(self, count: int = 0) -> tuple[Event, ...]:
        """Those added since the log's `count` was this."""
        return tuple(e for n, e in self._numbered if n > count) if count < self.count else ()
