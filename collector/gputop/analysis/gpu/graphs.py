"""CUDA and HIP graphs, node by node."""

import numpy as np

from gputop.analysis.core.index import TraceIndex, pct, to_us
from gputop.kernels.names import short_name
from gputop.model.report import GraphNode, GraphSummary
from gputop.model.trace import Array, EventKind, Trace, group_by


def launch_ends(study: TraceIndex) -> Array:
    """For the first event of each launch, when the launch's last one ended."""
    ends = study.trace.end.copy()
    later = np.flatnonzero(~study.is_launch_start)
    np.maximum.at(ends, study.first[later], ends[later])
    return ends


def _graph_nodes(study: TraceIndex, events: Array) -> list[GraphNode]:
    """In the order of the first launch that is whole."""
    trace, first = study.trace, study.first[events]
    _, example, node, runs = np.unique(
        trace.node[events], return_index=True, return_inverse=True, return_counts=True
    )
    whole = np.flatnonzero(first == np.bincount(first - events[0]).argmax() + events[0])
    example[node[whole]] = whole
    total = np.bincount(node, study.length[events])
    # What comes before a launch is no gap of the graph's.
    inside = np.bincount(node, ~study.is_launch_start[events])
    gaps = np.bincount(node, study.gap[events] * ~study.is_launch_start[events])
    all_ns, order = total.sum(), np.argsort(example)
    columns = events[example], total, runs, inside, gaps
    return [
        GraphNode(
            short_name(name := trace.names[trace.name[event]]),
            to_us(ns / count),
            name,
            pct(ns, all_ns),
            to_us(gap / later) if place and later else None,
            study.at_us(trace.start[event]),
        )
        for place, (event, ns, count, later, gap) in enumerate(
            zip(*(column[order].tolist() for column in columns), strict=True)
        )
    ]


def summarise_graphs(study: TraceIndex) -> list[GraphSummary]:
    """Each graph that ran, by total time."""
    trace, found = study.trace, []
    ends, all_ns = launch_ends(study), study.length.sum()
    for _, events in group_by(study.graph_key, np.flatnonzero(trace.graph)):
        firsts, ns = events[study.is_launch_start[events]], study.length[events].sum()
        found.append(
            GraphSummary(
                int(trace.graph[events[0]]),
                len(firsts),
                _graph_nodes(study, events),
                label=study.labels[int(trace.device[events[0]])],
                kernel_count=int((trace.kind[events] == EventKind.KERNEL).sum()),
                total_us=to_us(ns),
                launch_us=to_us((ends[firsts] - trace.start[firsts]).mean()),
                share_pct=pct(ns, all_ns),
            )
        )
    return sorted(found, key=lambda graph: -(graph.total_us or 0))


def graphs(trace: Trace) -> list[GraphSummary]:
    return summarise_graphs(TraceIndex(trace))
