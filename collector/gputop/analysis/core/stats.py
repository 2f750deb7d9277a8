"""Percentiles, and the rounding of a report's numbers."""

from typing import SupportsFloat

import numpy as np

from gputop.base.arrays import Array


def to_us(ns: SupportsFloat) -> float:
    return round(float(ns) / 1000, 3)


def pct(part: float, total: float) -> float | None:
    return round(100 * float(part) / float(total), 3) if total else None


def weighted_median(values: Array, weights: Array) -> int:
    """Return the value that has half of the weight at or below it. There must be one."""
    order = np.argsort(values)
    return int(values[order[np.searchsorted(np.cumsum(weights[order]), weights.sum() / 2)]])


def percentile_position(count: int, percent: int) -> int:
    """Return where a percentile lies among `count` sorted values, by nearest rank.

    That is the smallest value that `percent` of them do not exceed, so it is always a real one.
    """
    return (count * percent + 99) // 100 - 1
