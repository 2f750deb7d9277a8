"""Copies and memsets, by direction and kind of memory."""

import numpy as np

from gputop.analysis.core.index import TraceIndex, to_us
from gputop.model.report import CopyRate
from gputop.model.trace import EventKind, group_by


def copy_rates(study: TraceIndex) -> list[CopyRate]:
    """Bytes over time, of those copies that have both."""
    trace, found = study.trace, []
    for name, events in group_by(trace.name, np.flatnonzero(trace.kind != EventKind.KERNEL)):
        size, ns = trace.bytes[events].astype(float), study.length[events]
        timed = (size > 0) & (ns > 0)
        mean, peak = None, None
        if timed.any():
            mean = round(float(size[timed].sum() / ns[timed].sum()), 3)
            peak = round(float((size[timed] / ns[timed]).max()), 3)
        total = min(int(size.sum()), 2**63 - 1) or None
        found.append(CopyRate(trace.names[name], len(events), to_us(ns.sum()), total, mean, peak))
    return sorted(found, key=lambda rate: -rate.total_us)
