"""Splits each GPU's time into compute, communication, memory and idle time."""

import numpy as np

from gputop.analysis.core.index import TraceIndex, WorkKind
from gputop.analysis.core.intervals import IntervalSet
from gputop.analysis.core.stats import pct, to_us
from gputop.analysis.steps.series import StepSeries
from gputop.base.arrays import Array
from gputop.base.units import MICROSECOND
from gputop.model.report import DeviceTime, IdleTime
from gputop.model.trace import PROCESS_STRIDE

MAX_KERNEL_GAP_NS = 30 * MICROSECOND  # a GPU that has its next kernel starts it sooner than this


def exposed_time(
    index: TraceIndex, device: int, events: Array, *counted: Array
) -> tuple[int, Array]:
    """Return the time in which these events ran and no compute did: in all, and for each.

    The time of any `counted` events is left out too, since it has been blamed on them.
    """
    trace = index.trace
    computes = np.sort(np.concatenate((index.events_doing(device, WorkKind.COMPUTE), *counted)))
    compute = IntervalSet.from_events(trace, computes)
    either = IntervalSet.from_events(trace, np.sort(np.append(computes, events)))
    hidden = compute.covered_between(trace.start[events], trace.end[events])
    return either.total - compute.total, index.duration_ns[events] - hidden


def _split_idle_time(index: TraceIndex, events: Array) -> IdleTime:
    """Split each gap at the moment when the work that ended it was launched."""
    gap, has_call = index.gap_ns[events], index.call_row[events] >= 0
    if not has_call.any():
        return IdleTime(None, None, None, None, unknown_us=to_us(gap.sum()))
    since_launch = index.trace.start[events] - index.launch_ns[events]
    is_late = has_call & (since_launch <= gap)
    queued = gap[has_call & ~is_late]
    return IdleTime(
        host_wait_us=to_us((gap - since_launch)[is_late].sum()),
        launch_us=to_us(since_launch[is_late].sum()),
        kernel_wait_us=to_us(queued[queued < MAX_KERNEL_GAP_NS].sum()),
        other_us=to_us(queued[queued >= MAX_KERNEL_GAP_NS].sum()),
        unknown_us=to_us(gap[~has_call].sum()),
    )


def device_time(index: TraceIndex, device: int, steps: StepSeries | None) -> DeviceTime:
    trace, events = index.trace, index.events_by_device[device]
    work, span = index.work_kind[events], index.span_ns(device)
    busy = span - int(index.gap_ns[events].sum())
    computes, communicates = work == WorkKind.COMPUTE.value, work == WorkKind.COMMUNICATION.value
    compute, communication, either = (
        IntervalSet.from_events(trace, events[mask]).total
        for mask in (computes, communicates, computes | communicates)
    )
    info = trace.process_of(device)
    return DeviceTime(
        device=device % PROCESS_STRIDE,
        span_us=to_us(span),
        busy_us=to_us(busy),
        gpu=trace.gpu_of(device).gpu,
        rank=info.rank,
        pid=info.pid or None,
        label=index.labels[device],
        compute_us=to_us(compute),
        communication_us=to_us(either - compute),
        memory_us=to_us(busy - either),
        idle_us=to_us(span - busy),
        communication_total_us=to_us(communication),
        overlap_pct=pct(compute + communication - either, communication),
        idle=_split_idle_time(index, events),
        host=info.host,
        step_us=to_us(steps.durations_ns.mean()) if steps else None,
        step_count=steps.count if steps else None,
    )
