"""Follows one measure of a job's speed: learns its usual level, and notices a lasting fall."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import accumulate
from statistics import median
from typing import NamedTuple

from gputop.history.slowdowns.routines import DipLog, PastDip

MIN_FALL = 0.12  # steps that take 20% longer are a fall of 17%
_FALL_AFTER_S = 105
_EDGE_S = 20  # both ends of that time must be low too
BIN_S = 5
_MAX_BINS = 400
_WINDOW_S, _WINDOW_EVERY_S = 60, 30
_MAX_WINDOWS = 240
_SETTLING_WINDOWS = 3
_MAX_SETTLING_RANGE = 0.08  # of those first windows, as a share of their median
_MAX_SPREAD = 0.05  # the median deviation beyond which a job has no usual level
_SPREADS_PER_FALL = 4
_IDLE_SHARE = 0.04
_PAUSE_S = 30  # a job that is idle for this long has paused, as for a checkpoint
_DIP_S = 30
_DIP_BEGINS_SHARE, _DIP_ENDS_SHARE = 0.91, 0.95
_COLLAPSE_SHARE, _COLLAPSE_AFTER_S = 0.65, 600
_RECOVERY_S = 300
_NEW_USUAL_AFTER_S = 3600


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


class Fall(NamedTuple):
    start: float
    usual: Stretch
    now: Stretch
    earlier_windows: tuple[Stretch, ...]


@dataclass
class _Dip:
    """A time below the usual level, however short."""

    start_work_s: float
    seconds: float
    share: float  # of the usual level, as it began
    was_reported: bool = False
    is_routine: bool = False


def _average(stretches: Sequence[Stretch]) -> Stretch:
    seconds = sum(each.seconds for each in stretches)
    level = sum(each.level * each.seconds for each in stretches) / seconds
    clock_mhz = sum(each.clock_mhz * each.seconds for each in stretches) / seconds
    return Stretch(stretches[-1].end, seconds, level, clock_mhz)


def _take_first(bins: Sequence[Stretch], seconds: float) -> list[Stretch]:
    taken = []
    for each in bins:
        taken.append(each)
        if (seconds := seconds - each.seconds) < 1:
            break
    return taken


class LevelTracker:
    """Give it every sample of one figure. Pauses are left out, as if they took no time."""

    def __init__(self, counts_steps: bool = False) -> None:
        self._idle_share = 0 if counts_steps else _IDLE_SHARE  # a slow step is still a step
        self.fall: Fall | None = None  # the latest, until the job recovers
        self.is_newly_slow = False  # whether it has yet to take that level for its usual one
        self.recovered_at = 0.0
        self._samples: list[Stretch] = []
        self._sampled_s = self._unlearned_s = self._work_s = self._recovered_s = 0.0
        self._idle: list[Stretch] = []  # the latest bins, which may turn out to be a pause
        self._is_paused = False
        self._bins: deque[Stretch] = deque(maxlen=_MAX_BINS)  # the latest first
        self._windows: deque[Stretch] = deque(maxlen=_MAX_WINDOWS)
        self._usual: Stretch | None = None
        self._spread = self._settled_level = 0.0
        self._dip: _Dip | None = None
        self._dips = DipLog()

    @property
    def is_in_routine(self) -> bool:
        return bool(self._dip and self._dip.is_routine)

    def dismiss_dip(self) -> None:
        """Never take the present dip for a fall, since another tracker has explained it."""
        if self._dip:
            self._dip.was_reported = True

    def add(self, sample: Stretch, may_fall: bool = True) -> Turn | None:
        """Without `may_fall`, as while a better figure is followed, it only learns."""
        self._samples.append(sample)
        self._sampled_s += sample.seconds
        if self._sampled_s < BIN_S - 0.5:
            return None
        latest, self._samples, self._sampled_s = _average(self._samples), [], 0
        if latest.level <= self._idle_share * (self._usual.level if self._usual else 0):
            self._is_paused |= latest.seconds + sum(each.seconds for each in self._idle) >= _PAUSE_S
            self._idle = [] if self._is_paused else [*self._idle, latest]
            return None
        for each in (*self._idle, latest):
            self._add_bin(each)
        self._idle, self._is_paused = [], False
        if not (usual := self._usual):
            return None
        turn = self._check_recovery() or (self._check_fall(usual) if may_fall else None)
        return turn or self._check_settled(usual)

    def _find_recent(self, seconds: float) -> Stretch:
        return _average(_take_first(self._bins, seconds)[::-1])

    def _add_bin(self, latest: Stretch) -> None:
        self._bins.appendleft(latest)
        self._unlearned_s += latest.seconds
        if self._unlearned_s >= (_WINDOW_EVERY_S if self._windows else _WINDOW_S) - 1:
            self._unlearned_s = 0
            self._learn(self._find_recent(_WINDOW_S))
        if self._usual:
            self._follow_dip(latest, self._usual)
        if self.fall:
            is_back = self._find_recent(_WINDOW_S).level >= self._find_recovered_level(self.fall)
            self._recovered_s = self._recovered_s + latest.seconds if is_back else 0

    def _learn(self, window: Stretch) -> None:
        self._windows.append(window)
        if self._usual is None:  # nothing of a job's start-up is kept
            if len(self._windows) > _SETTLING_WINDOWS:
                self._windows.popleft()
            levels = [each.level for each in self._windows]
            is_even = max(levels) - min(levels) < _MAX_SETTLING_RANGE * median(levels)
            if len(levels) < _SETTLING_WINDOWS or not is_even:
                return
            self._work_s = 2 * _WINDOW_S
        elif self.fall and self.is_newly_slow:
            if window.end - self.fall.start < _NEW_USUAL_AFTER_S:
                return
            while self._windows[0].end < self.fall.start + _WINDOW_S:
                self._windows.popleft()
            self.is_newly_slow, self._dip = False, None
        elif self._dip and self._dip.seconds < 2 * _FALL_AFTER_S:
            return
        self._find_usual()

    def _find_usual(self) -> None:
        level = median(each.level for each in self._windows)
        self._usual = Stretch(0, 0, level, median(each.clock_mhz for each in self._windows))
        deviation = median(abs(each.level - level) for each in self._windows)
        self._spread = deviation / level if level else 1

    def _follow_dip(self, latest: Stretch, usual: Stretch) -> None:
        share = self._find_recent(_DIP_S).level / usual.level
        self._work_s += latest.seconds * latest.level / usual.level
        if not (dip := self._dip):
            if share < _DIP_BEGINS_SHARE:
                self._dip = _Dip(self._work_s, latest.seconds, share)
            return
        dip.seconds += latest.seconds
        if dip.seconds <= _FALL_AFTER_S - _EDGE_S:  # the median, as its ends may lie outside it
            dip.share = median(b.level for b in _take_first(self._bins, dip.seconds)) / usual.level
        if share >= _DIP_ENDS_SHARE:
            place = dip.start_work_s, self._work_s, latest.end
            self._dips.add(PastDip(*place, dip.seconds, dip.share, dip.was_reported))
            self._dip = None

    def _check_settled(self, usual: Stretch) -> Turn | None:
        is_steady = not (self._dip or self.fall) and self._spread <= _MAX_SPREAD
        if not is_steady or (1 - MIN_FALL) * usual.level <= self._settled_level:
            return None
        self._settled_level = usual.level
        return Turn.SETTLED

    def _check_fall(self, usual: Stretch) -> Turn | None:
        if self.fall and self.is_newly_slow:
            return self._check_collapse(self.fall)
        if not (dip := self._dip) or dip.was_reported or self._spread > _MAX_SPREAD:
            return None
        bins = _take_first(self._bins, _FALL_AFTER_S)
        now = _average(bins[::-1])
        if now.level > (1 - max(MIN_FALL, _SPREADS_PER_FALL * self._spread)) * usual.level:
            return None
        limit = now.level + 0.35 * (usual.level - now.level)
        if any(_average(_take_first(side, _EDGE_S)).level > limit for side in (bins, bins[::-1])):
            return None
        dip.is_routine = self._dips.is_routine(dip.start_work_s, dip.seconds, dip.share)
        if dip.is_routine or self._dips.is_erratic(now.end):
            return None
        # It began where the shortfall, added up backwards from now, is greatest.
        middle, bins = (usual.level + now.level) / 2, _take_first(self._bins, dip.seconds + _DIP_S)
        shortfalls = list(accumulate((middle - each.level) * each.seconds for each in bins))
        first = bins[shortfalls.index(max(shortfalls))]
        start = first.end - first.seconds
        if sum(each.seconds for each in bins if each.end > start) < _FALL_AFTER_S - _EDGE_S:
            return None  # two dips, with a rise between them
        low = self._find_recent(_WINDOW_S)
        earlier = tuple(each for each in self._windows if each.end <= start) or (usual,)
        self.fall, self.is_newly_slow = Fall(start, usual, low, earlier), True
        dip.was_reported, self._recovered_s = True, 0
        return Turn.FELL

    def _check_collapse(self, fall: Fall) -> Turn | None:
        """Notice a far deeper fall in a job that has just slowed, if it outlasts an evaluation."""
        bins = _take_first(self._bins, _COLLAPSE_AFTER_S)
        start, limit = bins[-1].end - bins[-1].seconds, _COLLAPSE_SHARE * fall.now.level
        parts = (bins[n : n + _WINDOW_S // BIN_S] for n in range(0, len(bins), _WINDOW_S // BIN_S))
        if start <= fall.start or any(_average(part).level > limit for part in parts):
            return None
        self.fall = fall._replace(start=start, now=self._find_recent(_WINDOW_S))
        return Turn.FELL

    @staticmethod
    def _find_recovered_level(fall: Fall) -> float:
        return max((1 - MIN_FALL) * fall.usual.level, (fall.usual.level + fall.now.level) / 2)

    def _check_recovery(self) -> Turn | None:
        if not self.fall or self._recovered_s < _RECOVERY_S:
            return None
        self._windows = deque(self.fall.earlier_windows, _MAX_WINDOWS)
        self._windows.append(self._find_recent(_RECOVERY_S))
        self.fall, self.is_newly_slow = None, False
        self.recovered_at = self._bins[0].end - self._recovered_s - _WINDOW_S / 2
        self._find_usual()
        return Turn.RECOVERED
