"""The history of a host's metrics: every sample for minutes, and means for a day.

Times here are snapshots' `steady_time`.
"""

import math
import re
from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from itertools import filterfalse, pairwise

import msgspec

from gputop.model.gpu import GRAPHED_GPU_METRICS, Gpu
from gputop.model.snapshot import (
    GRAPHED_HOST_METRICS,
    MAX_TIMESTAMP_S,
    PROCESS_METRICS,
    Process,
    Snapshot,
)

MAX_HISTORY_S = 86400
MAX_ENDED_PROCESSES = 32
_MAX_SAMPLES = 600  # in a track's first tier
_MEAN_PERIODS_S = 15, 180  # what a row stands for in each further tier
MAX_MEANS = 480  # in each of those
_TIER_COUNT = 1 + len(_MEAN_PERIODS_S)
_MAX_PROCESS_ROWS = 200_000  # for all processes together, the ended ones included: 8 MB
_MIN_ROWS_PER_TIER = 20
_PROCESS_TIMEOUT_S = 10.0  # until it counts as ended: it may miss a sample, as when its GPU is late
_SUBJECT_PATTERN = re.compile(r"host|gpu -?\d{1,20}|process -?\d{1,20}( (-?\d{1,20}|None)){2}")
SUBJECT_NAMES: dict[type, str] = {Snapshot: "host", Gpu: "gpu", Process: "process"}
KEYS_BY_TYPE: dict[type, tuple[str, ...]] = {
    Snapshot: tuple(metric.key for metric in GRAPHED_HOST_METRICS),
    Gpu: tuple(metric.key for metric in GRAPHED_GPU_METRICS),
    Process: tuple(metric.key for metric in PROCESS_METRICS),
}


class SubjectKey(msgspec.Struct, frozen=True, gc=False):
    """Whose history a track is: the host's, a GPU's, or that of a process on one GPU."""

    kind: type
    ids: tuple[int | None, ...] = ()  # a GPU's index, or a process's pid, start_ticks and GPU

    @classmethod
    def parse(cls, text: str) -> "SubjectKey | None":
        """Parse the protocol's form, such as "gpu 0". Return None if it is malformed."""
        if not _SUBJECT_PATTERN.fullmatch(text):
            return None
        name, *ids = text.split()
        kind = next(kind for kind in SUBJECT_NAMES if SUBJECT_NAMES[kind] == name)
        return cls(kind, tuple(None if word == "None" else int(word) for word in ids))

    def __str__(self) -> str:
        return " ".join(map(str, (SUBJECT_NAMES[self.kind], *self.ids)))


def subject_key(row: Snapshot | Gpu | Process) -> SubjectKey:
    if isinstance(row, Process):
        return SubjectKey(Process, (row.pid, row.start_ticks, row.gpu))
    return SubjectKey(Gpu, (row.index,)) if isinstance(row, Gpu) else SubjectKey(Snapshot)


class PackedTier(msgspec.Struct, frozen=True):
    """A track's rows at one resolution, as the protocol carries them."""

    times: bytes  # float64
    values: bytes  # float32, a row for each time; NaN is unknown


class PackedTrack(msgspec.Struct, frozen=True):
    subject: str
    keys: tuple[str, ...]
    tiers: list[PackedTier]


def _nanmax(values: Iterable[float]) -> float:
    return max(filterfalse(math.isnan, values), default=math.nan)


def _nanmean(values: Iterable[float]) -> float:
    known = [*filterfalse(math.isnan, values)]
    return sum(known) / len(known) if known else math.nan


class _Tier:
    """Rows at one resolution: a sample's values, or a period's means and then its peaks."""

    def __init__(self, key_count: int, has_peaks: bool, rows: PackedTier) -> None:
        self._peaks_offset = key_count if has_peaks else 0
        self._width = key_count + self._peaks_offset
        self.times = array("d", rows.times)
        self.values = array("f", rows.values)

    def add(self, time: float, row: Sequence[float], max_rows: int) -> None:
        self.times.append(time)
        self.values.extend(row)
        self.drop_oldest(max_rows)

    def drop_oldest(self, max_rows: int) -> None:
        if (extra := len(self.times) - max_rows) > 0:
            del self.times[:extra], self.values[: extra * self._width]

    def prepend(self, older: "_Tier", max_rows: int) -> None:
        count = bisect_left(older.times, self.times[0]) if self.times else len(older.times)
        self.times[:0], self.values[:0] = older.times[:count], older.values[: count * self._width]
        self.drop_oldest(max_rows)

    def truncate_from(self, time: float) -> None:
        kept = bisect_left(self.times, time)
        del self.times[kept:], self.values[kept * self._width :]

    def column(self, index: int, first_row: int = 0, peaks: bool = False) -> Sequence[float]:
        offset = index + self._peaks_offset if peaks else index
        return self.values[first_row * self._width + offset :: self._width]


class MetricTrack:
    """The history of one GPU, one process or the host."""

    def __init__(self, keys: tuple[str, ...], packed: Sequence[PackedTier] = ()) -> None:
        self.keys = keys
        tiers = enumerate(packed or [PackedTier(b"", b"")] * _TIER_COUNT)
        self._tiers = [_Tier(len(keys), number > 0, rows) for number, rows in tiers]

    @property
    def last_time(self) -> float:
        return self._tiers[0].times[-1]

    @property
    def first_time(self) -> float:
        return min(tier.times[0] for tier in self._tiers if tier.times)

    @property
    def spacing_s(self) -> float | None:
        """The median time between the latest samples."""
        gaps = sorted(later - earlier for earlier, later in pairwise(self._tiers[0].times[-8:]))
        return gaps[len(gaps) // 2] if gaps else None

    def has_data(self, key: str) -> bool:
        """Return whether this metric was ever known."""
        columns = (tier.column(self.keys.index(key)) for tier in self._tiers if key in self.keys)
        return any(not all(map(math.isnan, column)) for column in columns)

    def add(self, time: float, row: object, max_rows: int) -> None:
        """Append a sample, and keep at most `max_rows` in each tier that grows."""
        samples = self._tiers[0]
        if samples.times and time <= self.last_time:  # a restarted collector, or a recording
            for tier in self._tiers:
                tier.truncate_from(time)
        # Each tier's periods end where some of the finer one's do.
        period_s = _MEAN_PERIODS_S[0]
        if not samples.times or samples.times[-1] // period_s < time // period_s:
            self._close_periods(time, min(MAX_MEANS, max_rows))
        values = [math.nan if (v := getattr(row, key, None)) is None else v for key in self.keys]
        samples.add(time, values, min(_MAX_SAMPLES, max_rows))

    def drop_oldest(self, max_rows: int) -> None:
        for tier in self._tiers:
            tier.drop_oldest(max_rows)

    def prepend(self, older: "MetricTrack") -> None:
        """Put the rows of another track of the same subject before those that this one has."""
        for number, (tier, earlier) in enumerate(zip(self._tiers, older._tiers, strict=True)):
            tier.prepend(earlier, MAX_MEANS if number else _MAX_SAMPLES)

    def _close_periods(self, time: float, max_rows: int) -> None:
        """Add a row of means and peaks for each period that has ended by `time`."""
        for period_s, (finer, tier) in zip(_MEAN_PERIODS_S, pairwise(self._tiers), strict=False):
            if finer.times and (period := finer.times[-1] // period_s) < time // period_s:
                first = bisect_left(finer.times, period * period_s)
                if not tier.times or tier.times[-1] < finer.times[first]:
                    indexes = range(len(self.keys))
                    means = [_nanmean(finer.column(n, first)) for n in indexes]
                    peaks = [_nanmax(finer.column(n, first, peaks=True)) for n in indexes]
                    tier.add(finer.times[-1], means + peaks, max_rows)

    def _since(self, key: str, start: float, peaks: bool) -> tuple[list[float], list[float]]:
        """Return the times and values of the finest rows, with a few from before `start`."""
        if key not in self.keys:
            return [], []
        times: list[float] = []
        values: list[float] = []
        for tier in self._tiers:
            first = max(0, bisect_left(tier.times, start) - 2)
            stop = bisect_left(tier.times, times[0]) if times else len(tier.times)
            times[:0] = tier.times[first:stop]
            values[:0] = tier.column(self.keys.index(key), first, peaks)[: max(0, stop - first)]
            if times and times[0] < start:
                break
        return times, values

    def peak(self, key: str, start: float, end: float) -> float | None:
        """Return the highest single sample."""
        times, values = self._since(key, start, peaks=True)
        peak = _nanmax(values[bisect_right(times, start) : bisect_right(times, end)])
        return peak if math.isfinite(peak) else None

    def series(self, key: str, end: float, step_s: float, count: int) -> list[float | None]:
        """Return the means of `count` periods, of which the last holds `end`. None is unknown."""
        first = math.ceil(end / step_s) - count
        times, values = self._since(key, first * step_s, peaks=False)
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

    def pack(self, subject: SubjectKey) -> PackedTrack:
        tiers = [PackedTier(tier.times.tobytes(), tier.values.tobytes()) for tier in self._tiers]
        return PackedTrack(str(subject), self.keys, tiers)


def _is_sampling_gap(times: Sequence[float], row: int) -> bool:
    """Return whether sampling stopped before this row, to judge by the gaps on either side."""
    gaps = [times[n] - times[n - 1] for n in (row - 1, row + 1) if 0 < n < len(times)]
    return bool(gaps) and times[row] - times[row - 1] > 2.5 * max(gaps)


def is_valid_track(track: PackedTrack) -> bool:
    """Return whether a History can take a track that another host has sent."""
    if not (subject := SubjectKey.parse(track.subject)):
        return False
    if any(k not in KEYS_BY_TYPE[subject.kind] and hasattr(subject.kind, k) for k in track.keys):
        return False
    for number, rows in enumerate(track.tiers):
        count, rest = divmod(len(rows.times), 8)
        width = 2 * len(track.keys) if number else len(track.keys)
        if rest or len(rows.values) != 4 * count * width:
            return False
        if not all(a < b for a, b in pairwise([0, *array("d", rows.times), MAX_TIMESTAMP_S])):
            return False
    return bool(track.keys and len(track.tiers) == _TIER_COUNT and track.tiers[0].times)


class History:
    """The tracks of a host, its GPUs, its processes, and the processes that ended last."""

    def __init__(self, packed: Iterable[PackedTrack] = ()) -> None:
        self._tracks = {
            key: MetricTrack(track.keys, track.tiers)
            for track in packed
            if (key := SubjectKey.parse(track.subject))
        }
        self._ended: dict[SubjectKey, MetricTrack] = {}  # the latest last
        self._max_ended_rows = _MAX_SAMPLES  # what their tiers are known to be within

    def add(self, snapshot: Snapshot) -> None:
        now = snapshot.steady_time
        rows: tuple[Snapshot | Gpu | Process, ...] = (snapshot, *snapshot.gpus, *snapshot.processes)
        process_count = max(1, len(snapshot.processes) + len(self._ended))
        max_rows = max(_MIN_ROWS_PER_TIER, _MAX_PROCESS_ROWS // _TIER_COUNT // process_count)
        for row in rows:
            key = subject_key(row)
            if (track := self._tracks.get(key)) is None:
                track = self._ended.pop(key, None) or MetricTrack(KEYS_BY_TYPE[key.kind])
                self._tracks[key] = track
            track.add(now, row, max_rows if key.kind is Process else _MAX_SAMPLES)
        if len(self._tracks) > len(rows):
            self._retire_ended(now)
        if max_rows < self._max_ended_rows:
            self._max_ended_rows = max_rows
            for track in self._ended.values():
                track.drop_oldest(max_rows)

    def prepend(self, packed: Iterable[PackedTrack]) -> None:
        """Fill in the time before this history began."""
        for key, older in History(packed)._tracks.items():
            if track := self._tracks.get(key) or self._ended.get(key):
                track.prepend(older)
            else:
                self._tracks[key] = older

    def _retire_ended(self, now: float) -> None:
        ended = [
            key
            for key, track in self._tracks.items()
            if key.kind is Process and abs(now - track.last_time) >= _PROCESS_TIMEOUT_S
        ]
        for key in sorted(ended, key=lambda key: self._tracks[key].last_time):
            self._ended[key] = self._tracks.pop(key)
            self._max_ended_rows = _MAX_SAMPLES
        for key in list(self._ended)[:-MAX_ENDED_PROCESSES]:
            del self._ended[key]

    def track_for(self, row: Snapshot | Gpu | Process) -> MetricTrack | None:
        key = subject_key(row)
        return self._tracks.get(key) or self._ended.get(key)

    def pack(self) -> list[PackedTrack]:
        return [track.pack(key) for key, track in (self._tracks | self._ended).items()]
