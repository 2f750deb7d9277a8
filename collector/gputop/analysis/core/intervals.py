"""Unions of time intervals."""

import numpy as np

from gputop.base.arrays import Array
from gputop.model.trace import Trace


def merge_intervals(start: Array, end: Array) -> tuple[Array, Array]:
    """Return the starts and ends of the union of intervals that are sorted by start."""
    if not len(start):
        return start, end
    latest_end = np.maximum.accumulate(end)
    is_first = np.concatenate(([True], start[1:] > latest_end[:-1]))
    return start[is_first], latest_end[np.concatenate((is_first[1:], [True]))]


class IntervalSet:
    """The union of intervals that are sorted by start. It measures its overlap with others."""

    def __init__(self, start: Array, end: Array) -> None:
        self._start, self._end = merge_intervals(start, end)
        self._before = np.concatenate(([0], np.cumsum(self._end - self._start)))
        self.total = int(self._before[-1])

    @classmethod
    def from_events(cls, trace: Trace, events: Array) -> "IntervalSet":
        return cls(trace.start[events], trace.end[events])

    def covered_before(self, times: Array) -> Array:
        """Return how many nanoseconds of the union lie before each of these times."""
        if not len(self._start):
            return np.zeros(len(times), np.int64)
        begun = np.searchsorted(self._start, times, "right")
        ahead = np.where(begun > 0, np.maximum(self._end[begun - 1] - times, 0), 0)
        return np.subtract(self._before[begun], ahead)

    def spread_times(self, count: int) -> Array:
        """Return times that lie evenly over the union, which must not be empty."""
        offsets = ((np.arange(count) + 0.5) / count * self.total).astype(np.int64)
        interval = np.searchsorted(self._before[:-1], offsets, "right") - 1
        return np.add(self._start[interval], offsets - self._before[interval])

    def covered_between(self, start: Array, end: Array) -> Array:
        return np.subtract(self.covered_before(end), self.covered_before(start))

    def contains(self, times: Array) -> Array:
        """Return which of these times lie in the union."""
        return np.greater(self.covered_between(times, times + 1), 0)

    def overlap(self, other: "IntervalSet") -> int:
        """Return how many nanoseconds lie in both unions."""
        return int(self.covered_between(other._start, other._end).sum())
