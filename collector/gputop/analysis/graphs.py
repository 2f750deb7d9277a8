"""CUDA graphs, node by node."""

import numpy as np

from gputop.analysis.names import short_name
from gputop.model.report import Graph, GraphNode
from gputop.model.trace import Trace, groups


def graphs(trace: Trace) -> list[Graph]:
    """Each graph that ran, with its nodes in the order in which they first started."""
    found = []
    for number, events in groups(trace.graph, np.flatnonzero(trace.graph)):
        _, first, node, runs = np.unique(
            trace.node[events], return_index=True, return_inverse=True, return_counts=True
        )
        mean_us = np.bincount(node, trace.end[events] - trace.start[events]) / runs / 1000
        order = np.argsort(first)
        names = trace.name[events[first[order]]].tolist()
        nodes = [
            GraphNode(short_name(trace.names[name]), round(mean, 3))
            for name, mean in zip(names, mean_us[order].tolist(), strict=True)
        ]
        found.append(Graph(number, int(runs.max()), nodes))
    return found
