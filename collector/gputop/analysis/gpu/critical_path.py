"""The chain of events that set one GPU's finishing time, followed back from its last event.

Traces seldom record what a stream waited for, so an event is taken to follow what ended last
before it: its launch, the event before it on its stream, or another that had only just ended.
"""

import numpy as np

from gputop.analysis.core.index import COMMUNICATION, COMPUTE, MEMORY, TraceIndex, to_us
from gputop.analysis.gpu.kernels import totals_by_name
from gputop.analysis.gpu.time_split import MAX_KERNEL_GAP_NS
from gputop.model.report import CriticalPath
from gputop.model.trace import Array, group_by

_MAX_KERNELS = 10


def _last_ended_before(end: Array, times: Array) -> Array:
    order = np.argsort(end, kind="stable")
    ended = np.searchsorted(end[order], times, "right")
    return np.where(ended > 0, order[ended - 1], -1)


def _gpu_predecessors(start: Array, end: Array, stream: Array) -> Array:
    places, in_stream = np.arange(len(start)), np.full(len(start), -1)
    for _, own in group_by(stream, places):
        in_stream[own[1:]] = own[:-1]
    latest = _last_ended_before(end, start)
    direct = (in_stream >= 0) & (start - end[in_stream] < MAX_KERNEL_GAP_NS)
    return np.where(direct | (latest >= places), in_stream, latest)


def _sync_predecessors(study: TraceIndex, device: int, end: Array, called: Array) -> Array:
    """For each launch, the event that the host had last waited for."""
    host, waits = study.trace.host, study.waits(device)
    if not host or not len(waits):
        return np.full(len(called), -1)
    awaited = _last_ended_before(end, host.end[waits])
    real = (awaited >= 0) & (end[awaited] > host.start[waits])
    done = np.searchsorted(host.end[waits[real]], called, "right")
    return np.take(np.concatenate(([-1], awaited[real])), done)


def _walk_back(before: Array) -> Array:
    """From the last place back to one with nothing before it, by runs of neighbours."""
    places = np.arange(len(before))
    run_start = np.maximum.accumulate(places * (before != places - 1))
    path, at = [], len(before) - 1
    while at >= 0:
        path.append(places[run_start[at] : at + 1])
        at = int(before[run_start[at]])
    return np.concatenate(path[::-1])


def critical_path(study: TraceIndex) -> CriticalPath | None:
    if not len(study.trace):
        return None
    trace, device = study.trace, study.main_device
    events = study.devices[device]
    events = events[: len(events) - int(trace.end[events][::-1].argmax())]
    start, end, called = trace.start[events], trace.end[events], study.called[events]
    before, known = _gpu_predecessors(start, end, trace.stream[events]), study.call_row[events] >= 0
    late = known & ((before < 0) | (called >= end[before]))
    awaited = np.minimum(_sync_predecessors(study, device, end, called), np.arange(len(events)) - 1)
    path = _walk_back(np.where(late, awaited, before))

    ran = np.minimum(end[path], np.append(start[path[1:]], end[-1])) - start[path]
    idle = start[path] - np.append(start[0], (start[path] + ran)[:-1])
    launch = np.minimum(start[path] - called[path], idle) * late[path]
    by_work = np.bincount(study.work[events[path]], ran, 3)
    return CriticalPath(
        study.labels[device],
        to_us(end[-1] - start[0]),
        compute_us=to_us(by_work[COMPUTE]),
        communication_us=to_us(by_work[COMMUNICATION]),
        memory_us=to_us(by_work[MEMORY]),
        host_us=to_us((idle - launch)[late[path]].sum()) if known.any() else None,
        launch_us=to_us(launch.sum()) if known.any() else None,
        gap_us=to_us(idle[~late[path]].sum()),
        kernels=totals_by_name(trace.names, trace.name[events[path]], ran)[:_MAX_KERNELS],
    )
