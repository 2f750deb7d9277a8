"""All that a timeline shows, on one time axis."""

from collections.abc import Sequence

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.gpu.graphs import launch_ends
from gputop.model.combined import combined, merge_columns
from gputop.model.trace import COLUMNS, Array, EventKind, Trace

GRAPH_LAUNCH = 100  # a kind of event that only the timeline has: one launch of a graph, as a whole


def is_host_kind(kind: int) -> bool:
    return EventKind.CALL <= kind < GRAPH_LAUNCH


def is_agent_capture(trace: Trace) -> bool:
    """Whether the agent recorded it, so that its calls are the driver's and its ranges NVTX's."""
    return bool(trace.info.cupti_version or not trace.processes[0][1])


def _trace_columns(trace: Trace) -> dict[str, Array]:
    marks = (
        np.broadcast_to(np.uint32(0), len(trace)) if trace.collective is None else trace.collective
    )
    return {key: getattr(trace, key) for key in COLUMNS} | {"collective": marks}


def _interleave_with_host(trace: Trace, names: list[str], *parts: dict[str, Array]) -> Trace:
    columns = merge_columns([*parts, *([_trace_columns(trace.host)] if trace.host else ())])
    return Trace(trace.info, names, **columns, origin=trace.origin, members=trace.members)


def merge_traces(traces: Sequence[Trace], with_host: bool) -> Trace:
    """With `with_host`, the host's events stand among the GPU's."""
    trace = combined(traces)
    return (
        _interleave_with_host(trace, trace.names, _trace_columns(trace))
        if with_host and trace.host
        else trace
    )


def build_timeline_trace(study: TraceIndex) -> Trace:
    """The GPU's events, the host's, and one for each graph launch."""
    trace = study.trace
    firsts = np.flatnonzero(study.is_launch_start & (trace.graph != 0))
    if not len(firsts):
        return merge_traces([trace], with_host=True)
    graphs, which = np.unique(trace.graph[firsts], return_inverse=True)
    launches = _trace_columns(trace.take(firsts)) | {
        "end": launch_ends(study)[firsts],
        "kind": np.full(len(firsts), GRAPH_LAUNCH, np.uint8),
        "name": (which + len(trace.names)).astype(np.uint32),
    }
    names = [*trace.names, *(f"graph {graph}" for graph in graphs.tolist())]
    return _interleave_with_host(trace, names, _trace_columns(trace), launches)
