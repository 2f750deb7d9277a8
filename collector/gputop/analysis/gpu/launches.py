"""How long launches take, how long their work waits, and how much of it is queued."""

import numpy as np

from gputop.analysis.core.index import TraceIndex, to_us
from gputop.base.units import MICROSECOND
from gputop.model.report import LaunchSummary, QueueDepth
from gputop.model.trace import Array, EventKind, Trace, group_by

SLOW_CALL_NS = 50 * MICROSECOND
LONG_DELAY_NS = 100 * MICROSECOND
FULL_QUEUE_DEPTH = 1024  # CUDA then blocks the launching thread


def launch_delays(study: TraceIndex, host: Trace, events: Array) -> Array:
    """From the end of each one's launch to its start."""
    return np.subtract(study.trace.start[events], host.end[study.call_row[events]]).clip(0)


def launch_stats(study: TraceIndex) -> LaunchSummary | None:
    """A graph launch counts once."""
    trace, host = study.trace, study.trace.host
    events = np.flatnonzero(study.is_launch_start & (study.call_row >= 0))
    if not host or not len(events):
        return None
    call = host.end[study.call_row[events]] - host.start[study.call_row[events]]
    delay = launch_delays(study, host, events)
    eager = (trace.kind[events] == EventKind.KERNEL) & (trace.graph[events] == 0)
    return LaunchSummary(
        len(events),
        int(study.is_launch_start.sum()) - len(events),
        call_median_us=to_us(np.median(call)),
        call_p99_us=to_us(np.percentile(call, 99)),
        delay_median_us=to_us(np.median(delay)),
        delay_p99_us=to_us(np.percentile(delay, 99)),
        slow_call_count=int((call > SLOW_CALL_NS).sum()),
        long_delay_count=int((delay > LONG_DELAY_NS).sum()),
        short_kernel_count=int((eager & (study.length[events] < call)).sum()),
    )


def queue_depths(study: TraceIndex) -> list[QueueDepth]:
    """Work that is launched and has not started, for each stream. The mean is over time."""
    found = []
    for device, events in study.devices.items():
        launched = events[study.is_launch_start[events] & (study.call_row[events] >= 0)]
        for stream, own in group_by(study.trace.stream, launched):
            times = np.concatenate((study.called[own], study.trace.start[own]))
            order = np.argsort(times, kind="stable")
            depth, held = np.where(order < len(own), 1, -1).cumsum(), np.diff(times[order])
            mean = float((depth[:-1] * (held / max(1, held.sum()))).sum())
            full = to_us(held[depth[:-1] >= FULL_QUEUE_DEPTH].sum())
            found.append(
                QueueDepth(study.labels[device], stream, round(mean, 3), int(depth.max()), full)
            )
    return found
