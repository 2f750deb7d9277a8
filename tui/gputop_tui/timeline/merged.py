"""All that a timeline shows, on one time axis."""

from collections.abc import Sequence

import numpy as np

from gputop.analysis.core.index import Study
from gputop.analysis.gpu.graphs import launch_ends
from gputop.model.combined import combined, interleaved
from gputop.model.trace import CALL, COLUMNS, PROCESS_STRIDE, Array, Trace

__all__ = ["LAUNCH", "PROCESS_STRIDE", "flattened", "is_capture", "merged", "on_host"]

LAUNCH = 100  # a kind of event that only the timeline has: one launch of a graph, as a whole


def on_host(kind: int) -> bool:
    return CALL <= kind < LAUNCH


def is_capture(trace: Trace) -> bool:
    """Whether the agent recorded it, so that its calls are the driver's and its ranges NVTX's."""
    return bool(trace.info.cupti_version or not trace.processes[0][1])


def _columns(trace: Trace) -> dict[str, Array]:
    marks = (
        np.broadcast_to(np.uint32(0), len(trace)) if trace.collective is None else trace.collective
    )
    return {key: getattr(trace, key) for key in COLUMNS} | {"collective": marks}


def _joined(trace: Trace, names: list[str], *parts: dict[str, Array]) -> Trace:
    columns = interleaved([*parts, *([_columns(trace.host)] if trace.host else ())])
    return Trace(trace.info, names, **columns, origin=trace.origin, members=trace.members)


def merged(traces: Sequence[Trace], with_host: bool) -> Trace:
    """With `with_host`, the host's events stand among the GPU's."""
    trace = combined(traces)
    return _joined(trace, trace.names, _columns(trace)) if with_host and trace.host else trace


def flattened(study: Study) -> Trace:
    """The GPU's events, the host's, and one for each graph launch."""
    trace = study.trace
    firsts = np.flatnonzero(study.opens & (trace.graph != 0))
    if not len(firsts):
        return merged([trace], with_host=True)
    graphs, which = np.unique(trace.graph[firsts], return_inverse=True)
    launches = _columns(trace.take(firsts)) | {
        "end": launch_ends(study)[firsts],
        "kind": np.full(len(firsts), LAUNCH, np.uint8),
        "name": (which + len(trace.names)).astype(np.uint32),
    }
    names = [*trace.names, *(f"graph {graph}" for graph in graphs.tolist())]
    return _joined(trace, names, _columns(trace), launches)
