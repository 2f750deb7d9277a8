"""How long launches take, how long their work waits, and how much of it is queued."""

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.core.stats import percentile_position, to_us
from gputop.base.arrays import Array, group_by
from gputop.base.units import MICROSECOND
from gputop.model.report import LaunchSummary, QueueDepth
from gputop.model.trace import Trace

SLOW_CALL_NS = 50 * MICROSECOND
LONG_DELAY_NS = 100 * MICROSECOND
_FULL_QUEUE_DEPTH = 1024  # CUDA then blocks the launching thread


def launch_delays(index: TraceIndex, host: Trace, events: Array) -> Array:
    """Return the time from the end of each event's launch call to its start."""
    return np.subtract(index.trace.start[events], host.end[index.call_row[events]]).clip(0)


def summarise_launches(index: TraceIndex) -> LaunchSummary | None:
    """Return statistics of the recorded launches, in which a graph launch counts once."""
    host, events = index.trace.host, np.flatnonzero(index.is_launch_start & (index.call_row >= 0))
    if not host or not len(events):
        return None
    call = host.end[index.call_row[events]] - host.start[index.call_row[events]]
    delay = launch_delays(index, host, events)
    is_eager = index.is_kernel[events] & (index.trace.graph[events] == 0)
    p99 = percentile_position(len(events), 99)
    return LaunchSummary(
        count=len(events),
        unrecorded_count=int(index.is_launch_start.sum()) - len(events),
        call_median_us=to_us(np.median(call)),
        call_p99_us=to_us(np.partition(call, p99)[p99]),
        delay_median_us=to_us(np.median(delay)),
        delay_p99_us=to_us(np.partition(delay, p99)[p99]),
        slow_call_count=int((call > SLOW_CALL_NS).sum()),
        long_delay_count=int((delay > LONG_DELAY_NS).sum()),
        short_kernel_count=int((is_eager & (index.duration_ns[events] < call)).sum()),
    )


def queue_depths(index: TraceIndex) -> list[QueueDepth]:
    """Return each stream's queue. Its mean depth is weighted by time."""
    queues = []
    for device, events in index.events_by_device.items():
        launched = events[index.is_launch_start[events] & (index.call_row[events] >= 0)]
        for stream, queued in group_by(index.trace.stream, launched):
            times = np.concatenate((index.launch_ns[queued], index.trace.start[queued]))
            order = np.argsort(times, kind="stable")
            depth, held_ns = np.where(order < len(queued), 1, -1).cumsum(), np.diff(times[order])
            mean = round(float((depth[:-1] * (held_ns / max(1, held_ns.sum()))).sum()), 3)
            full_us = to_us(held_ns[depth[:-1] >= _FULL_QUEUE_DEPTH].sum())
            queues.append(QueueDepth(index.labels[device], stream, mean, int(depth.max()), full_us))
    return queues
