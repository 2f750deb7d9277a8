"""Numbers the graphs and their nodes, for traces that record neither."""

from dataclasses import replace

import numpy as np

from gputop.base.arrays import Array, hash64, is_in, occurrence_index
from gputop.kernels.kinds import NameKind, name_pattern
from gputop.model.trace import EventKind, Trace

_MIN_GRAPH_NODES = 3  # where its call was not recorded: one copy can be two kernels on ROCm


def _graph_launch_ids(trace: Trace) -> Array:
    """Return the correlation ids of graph launches. All the work of one launch has its id."""
    ids, counts = np.unique(trace.correlation, return_counts=True)
    ids = ids[counts >= _MIN_GRAPH_NODES]
    if (host := trace.host) and (is_call := host.kind == EventKind.CALL).any():
        is_launch = host.name_matches(name_pattern(NameKind.GRAPH_LAUNCH_CALL))
        # A launch from before the trace began has no call.
        unrecorded = ids[~is_in(ids, host.correlation[is_call])]
        ids = np.append(unrecorded, host.correlation[is_call & is_launch])
    return np.compress(ids != 0, ids)


def _launch_signatures(trace: Trace, events: Array, launch: Array, shape: Array) -> Array:
    """Hash each launch by its nodes in order, or in no order if it has parallel branches."""
    count = int(launch.max()) + 1
    streams = np.zeros(count, trace.stream.dtype)
    streams[launch] = trace.stream[events]
    branches = np.bincount(launch, streams[launch] != trace.stream[events], count) > 0
    position = np.where(branches[launch], 0, occurrence_index(launch))
    signatures = np.zeros(count, np.uint64)
    np.add.at(signatures, launch, hash64(shape + position.astype(np.uint64)))
    return signatures


def _match_truncated_launch(signatures: Array, launch: Array, shape: Array) -> None:
    """Give a last launch that the trace's end cut short the signature of the graph that it is."""
    last = launch[-1]
    last_shapes = shape[launch == last]
    if (signatures == signatures[last]).sum() == 1:
        _, examples, counts = np.unique(signatures, return_index=True, return_counts=True)
        for other in examples[np.argsort(-counts)][:64].tolist():
            first_shapes = shape[launch == other][: len(last_shapes)]
            if other != last and np.array_equal(first_shapes, last_shapes):
                signatures[last] = signatures[other]
                return


def infer_graph_ids(trace: Trace) -> Trace:
    """Return the trace with `graph` and `node` filled in where the file left them out."""
    in_launch = np.isin(trace.correlation, _graph_launch_ids(trace))
    events = np.flatnonzero(in_launch & (trace.graph == 0))
    unnumbered = np.flatnonzero((trace.graph != 0) & (trace.node == 0))
    if not len(events) and not len(unnumbered):
        return trace
    graph, node = trace.graph.copy(), trace.node.copy()
    if len(events):
        launch = np.unique(trace.correlation[events], return_inverse=True)[1]
        shape = hash64(hash64(trace.name[events]) + trace.grid[events].prod(1, np.uint64))
        signatures = _launch_signatures(trace, events, launch, shape)
        _match_truncated_launch(signatures, launch, shape)
        _match_truncated_launch(signatures, launch[::-1], shape[::-1])  # the first, likewise
        _, first, which = np.unique(signatures[launch], return_index=True, return_inverse=True)
        graph[events] = np.argsort(np.argsort(first))[which] + 1 + int(graph.max())
    # A node is the nth run of its name in a launch, which holds however branches interleave.
    events = np.concatenate((events, unnumbered))
    nth = occurrence_index(trace.name[events], trace.correlation[events], graph[events])
    keys = trace.name[events].astype(np.int64) << 32 | nth
    node[events] = np.unique(keys, return_inverse=True)[1] + 1
    return replace(trace, graph=graph, node=node)
