"""Why the job is slow."""

import numpy as np

from gputop.analysis.busy import merge
from gputop.model.report import Finding
from gputop.model.trace import KERNEL, Trace
from gputop.model.units import MICROSECOND, duration, share

_LAUNCH_GAP_NS = 50 * MICROSECOND
_FEWEST_KERNELS = 100


def _launch_bound(trace: Trace, device: int) -> Finding | None:
    """Most of the time goes to gaps no longer than a launch, between eager kernels."""
    own = trace.device == device
    eager = own & (trace.kind == KERNEL) & (trace.graph == 0)
    if eager.sum() < max(_FEWEST_KERNELS, own.sum() / 2):
        return None
    start, end = merge(trace.start[own], trace.end[own])
    gaps = start[1:] - end[:-1]
    waiting, span = int(gaps[gaps < _LAUNCH_GAP_NS].sum()), int(end[-1] - start[0])
    if waiting <= span / 2:
        return None
    typical = duration(float(np.median((trace.end - trace.start)[eager])))
    return Finding(
        "launch_bound",
        f"The GPU waits for launches {share(waiting, span)} of the time, between kernels of "
        f"about {typical}: fuse them, raise the batch size or use CUDA graphs.",
    )


def findings(trace: Trace) -> list[Finding]:
    if trace.info.dropped:  # lost events look like gaps
        return []
    found = (_launch_bound(trace, device) for device in np.unique(trace.device).tolist())
    return [finding for finding in found if finding][:1]
