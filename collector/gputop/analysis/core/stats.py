"""Percentiles, and the rounding of a report's numbers."""

from typing import SupportsFloat


def to_us(ns: SupportsFloat) -> float:
    return round(float(ns) / 1000, 3)


def pct(part: float, total: float) -> float | None:
    return round(100 * float(part) / float(total), 3) if total else None


def percentile_position(count: int, percent: int) -> int:
    """Return where a percentile lies among `count` sorted values, by nearest rank.

    That is the smallest value that `percent` of them do not exceed, so it is always a real one.
    """
    return (count * percent + 99) // 100 - 1
