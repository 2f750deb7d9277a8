"""Where each GPU's time went."""

from gputop.analysis.core.index import COMMUNICATION, COMPUTE, TraceIndex, pct, to_us
from gputop.analysis.core.intervals import IntervalSet
from gputop.analysis.core.intervals import (
    merge_intervals as merge_intervals,  # for programs that import it from here
)
from gputop.base.units import MICROSECOND
from gputop.model.report import DeviceTime, IdleTime
from gputop.model.trace import PROCESS_STRIDE, Array, Trace

MAX_KERNEL_GAP_NS = 30 * MICROSECOND  # a GPU that has its next kernel starts it sooner than this


def _split_idle_time(study: TraceIndex, events: Array) -> IdleTime:
    """Each gap is split at the moment when the work that ended it was launched."""
    gap, known = study.gap[events], study.call_row[events] >= 0
    if not known.any():
        return IdleTime(None, None, None, None, to_us(gap.sum()))
    since_call = (study.trace.start - study.called)[events]
    late = known & (since_call <= gap)
    queued = gap[known & ~late]
    return IdleTime(
        host_wait_us=to_us((gap - since_call)[late].sum()),
        launch_us=to_us(since_call[late].sum()),
        kernel_wait_us=to_us(queued[queued < MAX_KERNEL_GAP_NS].sum()),
        other_us=to_us(queued[queued >= MAX_KERNEL_GAP_NS].sum()),
        unknown_us=to_us(gap[~known].sum()),
    )


def device_time(study: TraceIndex, device: int) -> DeviceTime:
    trace, events = study.trace, study.devices[device]
    work, span = study.work[events], study.span(device)
    busy = span - int(study.gap[events].sum())
    compute, talk, either = (
        IntervalSet.of(trace, events[rows]).total
        for rows in (work == COMPUTE, work == COMMUNICATION, work <= COMMUNICATION)
    )
    info = trace.process_of(device)
    return DeviceTime(
        device % PROCESS_STRIDE,
        to_us(span),
        to_us(busy),
        gpu=trace.gpu_of(device).gpu,
        rank=info.rank,
        pid=info.pid or None,
        label=study.labels[device],
        compute_us=to_us(compute),
        communication_us=to_us(either - compute),
        memory_us=to_us(busy - either),
        idle_us=to_us(span - busy),
        communication_total_us=to_us(talk),
        overlap_pct=pct(compute + talk - either, talk),
        idle=_split_idle_time(study, events),
        host=info.host,
    )


def device_times(trace: Trace) -> list[DeviceTime]:
    study = TraceIndex(trace)
    return [device_time(study, device) for device in study.devices]
