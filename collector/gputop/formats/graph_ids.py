"""Numbers the graphs and their nodes, for traces that record neither."""

import re
from dataclasses import replace

import numpy as np

from gputop.model.trace import Array, EventKind, Trace, hash64, occurrence_index

_GRAPH_LAUNCH_RE = re.compile(r"^(cuda|cu|hip)GraphLaunch")
_MIN_GRAPH_NODES = 3  # where no calls were recorded: one copy can be two kernels on ROCm


def _graph_launch_ids(trace: Trace) -> Array:
    """All the work of one graph launch has the correlation id of that call."""
    host = trace.host
    if host and (host.kind == EventKind.CALL).any():
        ids = host.correlation[(host.kind == EventKind.CALL) & host.name_matches(_GRAPH_LAUNCH_RE)]
    else:
        ids, counts = np.unique(trace.correlation, return_counts=True)
        ids = ids[counts >= _MIN_GRAPH_NODES]
    return np.compress(ids != 0, ids)


def _launch_signatures(trace: Trace, events: Array, launch: Array, shape: Array) -> Array:
    """Equal for launches of the same nodes in the same order. Parallel branches have no order."""
    count = int(launch.max()) + 1
    streams = np.zeros(count, trace.stream.dtype)
    streams[launch] = trace.stream[events]
    branches = np.bincount(launch, streams[launch] != trace.stream[events], count) > 0
    place = np.where(branches[launch], 0, occurrence_index(launch))
    signatures = np.zeros(count, np.uint64)
    np.add.at(signatures, launch, hash64(shape + place.astype(np.uint64)))
    return signatures


def _match_truncated_launch(signatures: Array, launch: Array, shape: Array) -> None:
    """The trace's end may cut the last launch short, which makes it no new graph."""
    last = launch[-1]
    own = shape[launch == last]
    if (signatures == signatures[last]).sum() == 1:
        _, examples, counts = np.unique(signatures, return_index=True, return_counts=True)
        for other in examples[np.argsort(-counts)][:64].tolist():
            if other != last and np.array_equal(shape[launch == other][: len(own)], own):
                signatures[last] = signatures[other]
                return


def infer_graph_ids(trace: Trace) -> Trace:
    events = np.flatnonzero(
        np.isin(trace.correlation, _graph_launch_ids(trace)) & (trace.graph == 0)
    )
    unnumbered = np.flatnonzero((trace.graph != 0) & (trace.node == 0))
    if not len(events) and not len(unnumbered):
        return trace
    graph, node = trace.graph.copy(), trace.node.copy()
    if len(events):
        launch = np.unique(trace.correlation[events], return_inverse=True)[1]
        shape = hash64(hash64(trace.name[events]) + trace.grid[events].prod(1, np.uint64))
        signatures = _launch_signatures(trace, events, launch, shape)
        _match_truncated_launch(signatures, launch, shape)
        _, first, which = np.unique(signatures[launch], return_index=True, return_inverse=True)
        graph[events] = np.argsort(np.argsort(first))[which] + 1 + int(graph.max())
    # A node is the nth run of its name in a launch, which holds however branches interleave.
    events = np.concatenate((events, unnumbered))
    nth = occurrence_index(trace.name[events], trace.correlation[events], graph[events])
    keys = trace.name[events].astype(np.int64) << 32 | nth
    node[events] = np.unique(keys, return_inverse=True)[1] + 1
    return replace(trace, graph=graph, node=node)
