"""Copies and memsets, by direction and kind of memory."""

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.core.stats import to_us
from gputop.model.arrays import group_by
from gputop.model.report import CopyRate


def copy_rates(index: TraceIndex) -> list[CopyRate]:
    """Return the totals by name. Bandwidths count only copies with both a size and a duration."""
    trace, rates = index.trace, []
    for name, events in group_by(trace.name, np.flatnonzero(~index.is_kernel)):
        size, ns = trace.bytes[events].astype(float), index.duration_ns[events]
        timed = (size > 0) & (ns > 0)
        mean = peak = None
        if timed.any():
            mean = round(float(size[timed].sum() / ns[timed].sum()), 3)
            peak = round(float((size[timed] / ns[timed]).max()), 3)
        total = min(int(size.sum()), 2**63 - 1) or None
        rates.append(CopyRate(trace.names[name], len(events), to_us(ns.sum()), total, mean, peak))
    return sorted(rates, key=lambda rate: -rate.total_us)
