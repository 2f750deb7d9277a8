"""Remembers a job's dips, to tell a routine such as an evaluation, and a job that is erratic."""

from collections import deque
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

_SAME_SHARE = 0.08  # of the usual level, between two dips that are alike
_SAME_INTERVAL = 0.1
_SAME_LENGTH = 0.2
# After so many dips of one depth and length, the next may come further from its usual time.
_ESTABLISHED = 3
_MAX_MISSED = 3  # routines in a row, as during a slowdown
_MIN_DIP_S = 45
_MAX_ROUTINE_S = 1800
_SLACK_S = 15
_INTERVALS_KEPT = 7
_MAX_DIPS = 64
_ERRATIC_LEVELS = 4
_MAX_ERRATIC_SHARE = 0.8  # a shallower dip may be noise
_ERRATIC_MEMORY_S = 6 * 3600


class PastDip(NamedTuple):
    """Its place is given in work: seconds of the job at its usual speed, since it settled."""

    start_work_s: float
    end_work_s: float
    end: float
    seconds: float
    share: float  # of the usual level
    was_reported: bool


def _is_due(interval: float, base: float, is_established: bool) -> bool:
    ratio = interval / base if base > 0 else 0
    if not is_established:
        return abs(ratio - 1) <= _SAME_INTERVAL
    return 1 <= round(ratio) <= _MAX_MISSED + 1 and abs(ratio - round(ratio)) <= 2 * _SAME_INTERVAL


class DipLog:
    def __init__(self) -> None:
        self._dips: deque[PastDip] = deque(maxlen=_MAX_DIPS)

    def add(self, dip: PastDip) -> None:
        if _MIN_DIP_S <= dip.seconds <= _MAX_ROUTINE_S:
            self._dips.append(dip)

    def is_routine(self, start_work_s: float, seconds: float, share: float) -> bool:
        """Return whether a dip is like earlier ones, is due, and has not outlasted them."""
        as_deep = [each for each in self._dips if abs(each.share - share) <= _SAME_SHARE]
        length_s = median_low(each.seconds for each in as_deep) if as_deep else 0
        if not as_deep or seconds > (1 + _SAME_LENGTH) * length_s + _SLACK_S:
            return False
        alike = [
            d for d in as_deep if abs(d.seconds - length_s) <= _SAME_LENGTH * length_s + _SLACK_S
        ]
        intervals = [
            later.start_work_s - earlier.start_work_s for earlier, later in pairwise(alike)
        ]
        # If the job was followed from its start, the work before the first is an interval too.
        usual = median_low(intervals[-_INTERVALS_KEPT:] or [alike[0].end_work_s])
        return _is_due(start_work_s - alike[-1].start_work_s, usual, len(alike) >= _ESTABLISHED)

    def is_erratic(self, now: float) -> bool:
        """Return whether the job has lately had short dips of many different depths."""
        recent = (d for d in self._dips if not d.was_reported and now - d.end < _ERRATIC_MEMORY_S)
        levels: list[float] = []
        for share in sorted(dip.share for dip in recent if dip.share < _MAX_ERRATIC_SHARE):
            if not levels or share - levels[-1] > 1.5 * _SAME_SHARE:
                levels.append(share)
        return len(levels) >= _ERRATIC_LEVELS
