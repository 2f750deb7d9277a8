"""Operations on numpy columns that numpy lacks, or does slowly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def keep_freed_memory() -> None:
    """Have glibc reuse the memory of passing arrays, and not fault it in anew for each.

    It does so up to the size of the largest block that has been freed. This one is never touched.
    """
    np.empty(8 << 20, np.uint8)


def stable_argsort(keys: Array) -> Array:
    """Argsort one or more integers, as 16-bit ones if they fit: numpy sorts those far faster."""
    lowest = keys.min()
    narrow = int(keys.max()) - int(lowest) < 1 << 16
    return np.argsort((keys - lowest).astype(np.uint16) if narrow else keys, kind="stable")


def group_by(keys: Array, events: Array) -> list[tuple[int, Array]]:
    """Split these events by their value in a column. Each group keeps their order."""
    if not len(events):
        return []
    keys = keys[events]
    if keys.min() == keys.max():
        return [(keys[0].item(), events.copy())]
    order = stable_argsort(keys)
    keys, events = keys.take(order), events.take(order)
    firsts = np.flatnonzero(keys[1:] != keys[:-1]) + 1
    return list(zip(keys[np.append(0, firsts)].tolist(), np.split(events, firsts), strict=True))


def is_in(values: Array, among: Array) -> Array:
    """Return which values are among others. For many ids, it is far faster than `np.isin`."""
    if not (len(values) and len(among)):
        return np.zeros(len(values), bool)
    among = np.sort(among)
    return np.equal(among.take(np.searchsorted(among, values), mode="clip"), values)


def occurrence_index(*keys: Array) -> Array:
    """Return for each row how many earlier rows have the same keys."""
    order = np.lexsort(keys)
    positions = np.arange(len(order))
    starts_group = np.zeros(len(order), bool)
    for key in keys:
        ordered = key[order]
        starts_group[1:] |= ordered[1:] != ordered[:-1]
    counts = np.empty(len(order), np.int64)
    counts[order] = positions - np.maximum.accumulate(positions * starts_group)
    return counts


def hash64(values: Array) -> Array:
    """Hash each value to 64 bits (SplitMix64), so that sums of them tell collections apart."""
    mixed = values.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed = (mixed ^ mixed >> np.uint64(shift)) * np.uint64(factor)
    return mixed
