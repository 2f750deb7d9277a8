"""Time by kernel."""

from collections.abc import Callable

import numpy as np

from gputop.analysis.core.index import pct, to_us
from gputop.kernels.names import short_name
from gputop.model.report import KernelTotal
from gputop.model.trace import Array, EventKind, Trace, stable_argsort


def totals_by_name(
    texts: list[str], names: Array, lengths: Array, shorten: Callable[[str], str] = short_name
) -> list[KernelTotal]:
    """Of events with these names and lengths, by total time."""
    if not len(names):
        return []
    order = np.argsort(lengths)
    lengths = lengths[order[stable_argsort(names[order])]]
    counts = np.bincount(names)
    used = np.flatnonzero(counts)
    calls = counts[used]
    firsts = np.cumsum(calls) - calls
    total = np.add.reduceat(lengths, firsts)
    squares = np.add.reduceat((lengths - np.repeat(total / calls, calls)) ** 2, firsts)
    middle = (lengths[firsts + (calls - 1) // 2] + lengths[firsts + calls // 2]) / 2
    p99, whole = lengths[firsts + (calls * 99 + 99) // 100 - 1], int(total.sum())
    found = [
        KernelTotal(
            shorten(texts[name]),
            texts[name],
            count,
            total_us=to_us(total[n]),
            mean_us=to_us(total[n] / count),
            median_us=to_us(middle[n]),
            p99_us=to_us(p99[n]),
            min_us=to_us(lengths[firsts[n]]),
            max_us=to_us(lengths[firsts[n] + count - 1]),
            stddev_us=to_us((squares[n] / (count - 1)) ** 0.5) if count > 1 else None,
            share_pct=pct(total[n], whole),
        )
        for n, (name, count) in enumerate(zip(used.tolist(), calls.tolist(), strict=True))
    ]
    return sorted(found, key=lambda total: (-total.total_us, total.raw_name))


def kernel_totals(trace: Trace, kind: int = EventKind.KERNEL) -> list[KernelTotal]:
    """Every kernel, or every event of another kind, by total time."""
    rows = np.flatnonzero(trace.kind == kind)
    lengths = trace.end[rows] - trace.start[rows]
    return totals_by_name(
        trace.names, trace.name[rows], lengths, short_name if kind == EventKind.KERNEL else str
    )
