"""Time by kernel."""

import numpy as np

from gputop.analysis.names import short_name
from gputop.model.report import KernelTotal
from gputop.model.trace import KERNEL, Trace


def kernel_totals(trace: Trace, kind: int = KERNEL) -> list[KernelTotal]:
    """Every kernel, or every event of another kind, by total time."""
    kernels = trace.kind == kind
    shorten = short_name if kind == KERNEL else str
    names = trace.name[kernels]
    calls = np.bincount(names).tolist()
    times = np.bincount(names, (trace.end - trace.start)[kernels]).tolist()
    totals = [
        KernelTotal(shorten(name), name, count, ns / 1000, round(ns / count / 1000, 3))
        for name, count, ns in zip(trace.names, calls, times, strict=False)
        if count
    ]
    return sorted(totals, key=lambda total: (-total.total_us, total.raw_name))
