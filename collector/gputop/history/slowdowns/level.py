"""Follows one measure of a job's speed: learns its usual level, and notices a lasting fall."""

from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import pairwise
from statistics import median
from typing import NamedTuple

MIN_FALL = 0.11  # steps that take 20% longer are a fall of 17%
FALL_AFTER_S = 105
_BIN_S = 5
_WINDOW_S = 30
_SETTLING_WINDOWS = 4
_MAX_WINDOWS = 240
_MAX_SETTLING_RANGE = 0.12  # of those first windows, as a share of their median
_MAX_SPREAD = 0.05  # the median deviation beyond which a job has no usual level
_SPREADS_PER_FALL = 4
_IDLE_SHARE = 0.03
_PAUSE_S = 30  # a job that is idle for this long has paused, as for a checkpoint
_RECENT_S = 15
_RECOVERED_SHARE = 0.95
_SAME_LEVEL = 0.08
_SAME_INTERVAL = 0.15
_MAX_ROUTINE_S = 1800  # the longest dip that can be a routine, such as an evaluation
_ROUTINE_OVERRUN = 1.3
_MAX_DIPS = 32


class Stretch(NamedTuple):
    """The mean speed over some seconds. `level` is the figure times `clock_mhz`."""

    end: float
    seconds: float
    level: float
    clock_mhz: float


class Turn(Enum):
    SETTLED = auto()  # for the first time, or at a higher level than before
    FELL = auto()
    RECOVERED = auto()


def _average(stretches: Sequence[Stretch]) -> Stretch:
    seconds = sum(each.seconds for each in stretches)
    level = sum(each.level * each.seconds for each in stretches) / seconds
    clock_mhz = sum(each.clock_mhz * each.seconds for each in stretches) / seconds
    return Stretch(stretches[-1].end, seconds, level, clock_mhz)


def _find_even_intervals(times: Iterable[float]) -> list[bool]:
    """Return, for each interval after the first, whether it is as long as the one before."""
    intervals = [later - earlier for earlier, later in pairwise(times)]
    return [abs(a - b) <= _SAME_INTERVAL * max(a, b) + _WINDOW_S for a, b in pairwise(intervals)]


@dataclass
class Dip:
    """A time below the usual level. It is a fall once it has lasted."""

    start: float
    usual: Stretch
    limit: float  # the level below which it counts
    bins: list[Stretch] = field(default_factory=list)
    deficit: float = 0
    earlier_windows: list[Stretch] = field(default_factory=list)

    @property
    def mean(self) -> Stretch:
        return _average(self.bins)


class _PastDip(NamedTuple):
    start: float
    seconds: float
    level: float


class LevelTracker:
    """Give it every sample of one figure. `falls` are those that last, the latest last."""

    def __init__(self) -> None:
        self.falls: list[Dip] = []
        self.last_time = 0.0
        self._samples: list[Stretch] = []
        self._sampled_s = 0.0
        self._bins: deque[Stretch] = deque(maxlen=2 * _WINDOW_S // _BIN_S)
        self._window: list[Stretch] = []
        self._windows: deque[Stretch] = deque(maxlen=_MAX_WINDOWS)
        self._usual: Stretch | None = None
        self._spread = 0.0
        self._settled_at = self._settled_level = self._paused_s = 0.0
        self._dip: Dip | None = None
        self._past_dips: deque[_PastDip] = deque(maxlen=_MAX_DIPS)

    def add(self, sample: Stretch) -> Turn | None:
        self.last_time = sample.end
        self._samples.append(sample)
        self._sampled_s += sample.seconds
        if self._sampled_s < _BIN_S - 0.1:
            return None
        latest, self._samples, self._sampled_s = _average(self._samples), [], 0
        is_idle = latest.level <= _IDLE_SHARE * (self._usual.level if self._usual else 0)
        self._paused_s = self._paused_s + latest.seconds if is_idle else 0
        if self._paused_s >= _PAUSE_S:
            self._window = []
            self._end_dip(latest.end - self._paused_s)
            return None
        self._bins.append(latest)
        self._learn(latest)
        return self._check_recovery(latest) or self._follow_dip(latest) or self._check_settled()

    def _recent_level(self, seconds: float) -> float:
        since = self._bins[-1].end - seconds + 0.5
        return _average([each for each in self._bins if each.end > since]).level

    def _learn(self, latest: Stretch) -> None:
        self._window.append(latest)
        if sum(each.seconds for each in self._window) < _WINDOW_S - 0.5:
            return
        self._windows.append(_average(self._window))
        self._window = []
        if self._usual is None:  # nothing of a job's start-up is kept
            if len(self._windows) > _SETTLING_WINDOWS:
                self._windows.popleft()
            levels = [each.level for each in self._windows]
            is_even = max(levels) - min(levels) < _MAX_SETTLING_RANGE * median(levels)
            if len(levels) < _SETTLING_WINDOWS or not is_even:
                return
            self._settled_at = self._windows[0].end - _WINDOW_S
        self._find_usual()

    def _find_usual(self) -> None:
        level = median(each.level for each in self._windows)
        self._usual = Stretch(0, 0, level, median(each.clock_mhz for each in self._windows))
        deviation = median(abs(each.level - level) for each in self._windows)
        self._spread = deviation / level if level else 1

    def _check_settled(self) -> Turn | None:
        usual = self._usual
        if not usual or self._dip or self.falls or self._spread > _MAX_SPREAD:
            return None
        if (1 - MIN_FALL) * usual.level <= self._settled_level:
            return None
        self._settled_level = usual.level
        return Turn.SETTLED

    def _remember(self, dip: Dip, end: float) -> None:
        if 2 * _WINDOW_S <= end - dip.start <= _MAX_ROUTINE_S:
            level = median(each.level for each in dip.bins)
            self._past_dips.append(_PastDip(dip.start, end - dip.start, level))

    def _end_dip(self, end: float) -> None:
        if self._dip:
            self._remember(self._dip, end)
        self._dip = None

    def _is_routine(self, dip: Dip, now: float) -> bool:
        """Return whether the job has dipped like this at even intervals, for as long."""
        level, margin = median(each.level for each in dip.bins), _SAME_LEVEL * dip.usual.level
        alike = [each for each in self._past_dips if abs(each.level - level) <= margin]
        if not alike:
            return False
        starts = self._settled_at, *(each.start for each in alike), dip.start
        *earlier, is_due = _find_even_intervals(starts)
        longest_s = _ROUTINE_OVERRUN * max(each.seconds for each in alike[-3:])
        return (is_due or sum(earlier) >= 2) and now - dip.start <= longest_s

    def _follow_dip(self, latest: Stretch) -> Turn | None:
        if not (dip := self._dip):
            if not self._usual or self._spread > _MAX_SPREAD:
                return None
            limit = (1 - max(MIN_FALL, _SPREADS_PER_FALL * self._spread)) * self._usual.level
            if latest.level >= limit:
                return None
            dip = self._dip = Dip(latest.end - latest.seconds, self._usual, limit)
        dip.bins.append(latest)
        dip.deficit += (dip.limit - latest.level) * latest.seconds
        is_back = self._recent_level(_WINDOW_S) >= _RECOVERED_SHARE * dip.usual.level
        if dip.deficit <= 0 or (is_back and latest.end - dip.start >= _WINDOW_S):
            self._end_dip(latest.end - _WINDOW_S)
            return None
        is_down = self._recent_level(_RECENT_S) < dip.limit and not self._paused_s
        if (
            latest.end - dip.start < FALL_AFTER_S
            or not is_down
            or self._is_routine(dip, latest.end)
        ):
            return None
        self._begin_fall(dip)
        return Turn.FELL

    def _begin_fall(self, dip: Dip) -> None:
        """Take the lower level for the usual one, with the spread that the job had before."""
        dip.earlier_windows = [each for each in self._windows if each.end <= dip.start]
        mean = dip.mean
        self._windows.clear()
        self._windows.extend(
            each._replace(level=each.level * mean.level / dip.usual.level, clock_mhz=mean.clock_mhz)
            for each in dip.earlier_windows or [dip.usual]
        )
        self._window, self._dip = [], None
        self.falls.append(dip)
        self._find_usual()

    def _check_recovery(self, latest: Stretch) -> Turn | None:
        if not self.falls:
            return None
        level, had_fallen = self._recent_level(2 * _WINDOW_S), len(self.falls)
        while self.falls and level >= (self.falls[-1].limit + self.falls[-1].usual.level) / 2:
            fall = self.falls.pop()
            self._remember(fall, latest.end - 2 * _WINDOW_S)
            self._windows.clear()
            self._windows.extend(fall.earlier_windows or [fall.usual])
        if len(self.falls) < had_fallen:
            self._window, self._dip = [], None
            self._find_usual()
        return None if self.falls else Turn.RECOVERED
