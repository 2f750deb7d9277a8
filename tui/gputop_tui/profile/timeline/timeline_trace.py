"""Builds the one trace that the timeline draws: GPU events, host events and graph launches."""

from dataclasses import replace

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.gpu.graphs import launch_ends
from gputop.model.combined import merge_columns
from gputop.model.trace import EventKind, Trace

GRAPH_LAUNCH = 100  # a kind of event that only the timeline has: one launch of a graph, as a whole


def is_host_kind(kind: int) -> bool:
    return EventKind.CALL <= kind < GRAPH_LAUNCH


def is_agent_capture(trace: Trace) -> bool:
    """Return whether the agent recorded it, so calls are the driver's and frames are samples."""
    _, origin = trace.processes[0]
    return bool(trace.info.cupti_version or not origin)


def _join_samples(host: Trace) -> Trace:
    """Make one event of each run of samples that found a thread's stack the same."""
    rows = np.flatnonzero(host.kind == EventKind.FRAME)
    if host.stack is None or len(rows) < 2:
        return host
    rows = rows[np.lexsort((host.thread[rows], host.device[rows]))]
    before, after = rows[:-1], rows[1:]
    goes_on = host.start[after] - host.end[before] < host.end[before] - host.start[before]
    for column in (host.device, host.thread, host.stack):
        goes_on &= column[after] == column[before]
    ends, is_kept = host.end.copy(), np.ones(len(host), bool)
    ends[rows[np.append(True, ~goes_on)]] = host.end[rows[np.append(~goes_on, True)]]
    is_kept[after[goes_on]] = False
    return replace(host, end=ends).take(is_kept)


def build_timeline_trace(index: TraceIndex) -> Trace:
    trace = index.trace
    names = trace.names
    parts = [trace.columns]
    if len(firsts := np.flatnonzero(index.is_launch_start & (trace.graph != 0))):
        graphs, graph_numbers = np.unique(trace.graph[firsts], return_inverse=True)
        launches = {
            "end": launch_ends(index)[firsts],
            "kind": np.full(len(firsts), GRAPH_LAUNCH, np.uint8),
            "name": (graph_numbers + len(names)).astype(np.uint32),
        }
        parts.append(trace.take(firsts).columns | launches)
        names = [*names, *(f"graph {graph}" for graph in graphs.tolist())]
    if trace.host:
        parts.append((_join_samples(trace.host) if is_agent_capture(trace) else trace.host).columns)
    if len(parts) == 1:
        return trace
    return replace(trace, names=names, host=None, **merge_columns(parts))
