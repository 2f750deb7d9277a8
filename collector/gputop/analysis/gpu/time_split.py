"""Where each GPU's time went."""

from gputop.analysis.core.index import COMMUNICATION, COMPUTE, Study, pct, us
from gputop.analysis.core.intervals import Cover
from gputop.analysis.core.intervals import merge as merge  # for programs that import it from here
from gputop.base.units import MICROSECOND
from gputop.model.report import DeviceTime, IdleTime
from gputop.model.trace import PROCESS_STRIDE, Array, Trace

KERNEL_WAIT_NS = 30 * MICROSECOND  # a GPU that has its next kernel starts it sooner than this


def _idle(study: Study, events: Array) -> IdleTime:
    """Each gap is split at the moment when the work that ended it was launched."""
    gap, known = study.gap[events], study.call[events] >= 0
    if not known.any():
        return IdleTime(None, None, None, None, us(gap.sum()))
    since_call = (study.trace.start - study.called)[events]
    late = known & (since_call <= gap)
    queued = gap[known & ~late]
    return IdleTime(
        host_wait_us=us((gap - since_call)[late].sum()),
        launch_us=us(since_call[late].sum()),
        kernel_wait_us=us(queued[queued < KERNEL_WAIT_NS].sum()),
        other_us=us(queued[queued >= KERNEL_WAIT_NS].sum()),
        unknown_us=us(gap[~known].sum()),
    )


def device_time(study: Study, device: int) -> DeviceTime:
    trace, events = study.trace, study.devices[device]
    work, span = study.work[events], study.span(device)
    busy = span - int(study.gap[events].sum())
    compute, talk, either = (
        Cover.of(trace, events[rows]).total
        for rows in (work == COMPUTE, work == COMMUNICATION, work <= COMMUNICATION)
    )
    info = trace.process_of(device)
    return DeviceTime(
        device % PROCESS_STRIDE,
        us(span),
        us(busy),
        gpu=trace.gpu_of(device).gpu,
        rank=info.rank,
        pid=info.pid or None,
        label=study.labels[device],
        compute_us=us(compute),
        communication_us=us(either - compute),
        memory_us=us(busy - either),
        idle_us=us(span - busy),
        communication_total_us=us(talk),
        overlap_pct=pct(compute + talk - either, talk),
        idle=_idle(study, events),
        host=info.host,
    )


def device_times(trace: Trace) -> list[DeviceTime]:
    study = Study(trace)
    return [device_time(study, device) for device in study.devices]
