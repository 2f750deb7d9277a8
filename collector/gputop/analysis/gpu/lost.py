"""Finds launches whose kernels a profiler lost, since their time would pass for idleness."""

import numpy as np

from gputop.analysis.core.index import TraceIndex, cached_on_index
from gputop.base.arrays import Array, group_by, is_in
from gputop.base.units import format_count
from gputop.kernels.kinds import NameKind
from gputop.model.trace import PROCESS_STRIDE, Trace

_END_FRACTION = 0.1  # a stream that still runs in this last part of a trace may have been cut off


def _in_stream_capture(index: TraceIndex, host: Trace, rows: Array) -> Array:
    """Return which of one process's launches only added a node to a graph."""
    marks = index.calls_named(NameKind.STREAM_CAPTURE_CALL)
    marks = marks[host.device[marks] == host.device[rows[0]]]
    begins = np.array(["Begin" in host.names[name] for name in host.name[marks].tolist()], bool)
    before = np.searchsorted(host.start[marks], host.start[rows])
    return np.take(np.append(False, begins) | np.append(~begins, False), before)


def _last_complete_launch_ns(index: TraceIndex, events: Array) -> int:
    """Return the time after which a launch may simply not have run before the trace ended."""
    trace = index.trace
    start_ns, end_ns = int(trace.start[events[0]]), int(trace.end[events].max())
    streams = trace.device.astype(np.int64) << 32 | trace.stream
    lasts = np.array([stream[-1] for _, stream in group_by(streams, events)])
    running = lasts[end_ns - trace.end[lasts] <= _END_FRACTION * (end_ns - start_ns)]
    return int(index.launch_ns[running if len(running) else lasts].min())


@cached_on_index
def lost_launches(index: TraceIndex) -> Array:
    """Return the rows of launches, between ones that have their work, that have none."""
    trace, host = index.trace, index.trace.host
    rows = index.calls_named(NameKind.WORK_LAUNCH_CALL)
    if not host or not len(rows):
        return rows
    ids = host.correlation[rows]
    lost = [rows[:0]]
    for device, missing in group_by(host.device, rows[(ids != 0) & ~is_in(ids, trace.correlation)]):
        in_process = trace.device // PROCESS_STRIDE == device // PROCESS_STRIDE
        events = np.flatnonzero(in_process & (index.call_row >= 0))
        if len(events) and not trace.process_of(device).cupti_version:  # the agent counts its own
            times = host.start[missing]
            first_ns, last_ns = (
                index.launch_ns[events].min(),
                _last_complete_launch_ns(index, events),
            )
            inside = (first_ns < times) & (times < last_ns)
            lost.append(missing[inside & ~_in_stream_capture(index, host, missing)])
    return np.sort(np.concatenate(lost))


def follows_lost_work(index: TraceIndex, device: int) -> Array:
    """Return whether lost kernels may have run in the gap before each of a GPU's events."""
    host, events = index.trace.host, index.events_by_device[device]
    rows = lost_launches(index.whole)
    if not host or not len(rows):
        return np.zeros(len(events), bool)
    rows = rows[host.device[rows] // PROCESS_STRIDE == device // PROCESS_STRIDE]
    launched_ns = np.where(index.call_row[events] >= 0, index.launch_ns[events], 0)
    lost_so_far = np.searchsorted(host.start[rows], np.maximum.accumulate(launched_ns))
    return np.greater(np.diff(lost_so_far, prepend=0), 0)


def describe_lost_launches(index: TraceIndex) -> list[str]:
    """Return a warning if kernels were lost. The readers give one for whole graphs."""
    lost = np.setdiff1d(lost_launches(index), index.calls_named(NameKind.GRAPH_LAUNCH_CALL))
    if not len(lost):
        return []
    return [
        f"{format_count(len(lost), 'launch has', 'launches have')} no kernel in this trace. The "
        "profiler has likely lost those records, so the GPU was busier than it looks."
    ]
