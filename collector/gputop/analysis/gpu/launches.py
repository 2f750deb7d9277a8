"""How long launches take, how long their work waits, and how much of it is queued."""

import numpy as np

from gputop.analysis.core.index import Study, us
from gputop.base.units import MICROSECOND
from gputop.model.report import Launches, Queue
from gputop.model.trace import KERNEL, Array, Trace, groups

SLOW_CALL_NS = 50 * MICROSECOND
LONG_DELAY_NS = 100 * MICROSECOND
FULL_QUEUE = 1024  # CUDA then blocks the launching thread


def delays(study: Study, host: Trace, events: Array) -> Array:
    """From the end of each one's launch to its start."""
    return np.subtract(study.trace.start[events], host.end[study.call[events]]).clip(0)


def launch_times(study: Study) -> Launches | None:
    """A graph launch counts once."""
    trace, host = study.trace, study.trace.host
    events = np.flatnonzero(study.opens & (study.call >= 0))
    if not host or not len(events):
        return None
    call = host.end[study.call[events]] - host.start[study.call[events]]
    delay = delays(study, host, events)
    eager = (trace.kind[events] == KERNEL) & (trace.graph[events] == 0)
    return Launches(
        len(events),
        int(study.opens.sum()) - len(events),
        call_median_us=us(np.median(call)),
        call_p99_us=us(np.percentile(call, 99)),
        delay_median_us=us(np.median(delay)),
        delay_p99_us=us(np.percentile(delay, 99)),
        slow_call_count=int((call > SLOW_CALL_NS).sum()),
        long_delay_count=int((delay > LONG_DELAY_NS).sum()),
        short_kernel_count=int((eager & (study.length[events] < call)).sum()),
    )


def queues(study: Study) -> list[Queue]:
    """Work that is launched and has not started, for each stream. The mean is over time."""
    found = []
    for device, events in study.devices.items():
        launched = events[study.opens[events] & (study.call[events] >= 0)]
        for stream, own in groups(study.trace.stream, launched):
            times = np.concatenate((study.called[own], study.trace.start[own]))
            order = np.argsort(times, kind="stable")
            depth, held = np.where(order < len(own), 1, -1).cumsum(), np.diff(times[order])
            mean = float((depth[:-1] * (held / max(1, held.sum()))).sum())
            full = us(held[depth[:-1] >= FULL_QUEUE].sum())
            found.append(
                Queue(study.labels[device], stream, round(mean, 3), int(depth.max()), full)
            )
    return found
