"""Finds the forward lines of a backward pass whose own forward pass ran before the window.

A later step makes the same autograd nodes, with numbers that are higher by a constant. The match
is taken only if every node has the name of its counterpart, up to the end of the pass, and
if all such steps agree: two networks that take turns can have nodes of the same names.
"""

import numpy as np

from gputop.base.arrays import Array, group_by

_MAX_PASSES_TRIED = 8


def _match_thread(nodes: Array) -> dict[int, int]:
    linked = nodes[nodes["site"] != 0]
    linked = linked[np.argsort(linked["node"], kind="stable")]
    if not len(linked) or not len(unlinked := nodes[nodes["node"] < linked["node"][0]]):
        return {}
    passes = group_by(linked["graph"], np.flatnonzero(linked["graph"] > unlinked["graph"].min()))
    candidates = []
    for _, rows in passes[:_MAX_PASSES_TRIED]:
        # A pass runs its nodes from the highest number down.
        wanted = unlinked["node"] + (linked["node"][rows].min() - unlinked["node"].min())
        found = linked[np.searchsorted(linked["node"], wanted).clip(max=len(linked) - 1)]
        if ((found["node"] == wanted) & (found["name"] == unlinked["name"])).all():
            candidates.append(found["site"])
    if not candidates:
        return {}
    agreed = (np.array(candidates) == candidates[0]).all(0)
    return dict(zip(unlinked["node"][agreed].tolist(), candidates[0][agreed].tolist(), strict=True))


def match_late_forwards(nodes: Array, finished_passes: int) -> dict[int, int]:
    """Return a forward site for each node that has none, given the agent's records of nodes."""
    nodes = nodes[nodes["graph"] < finished_passes]
    matches: dict[int, int] = {}
    for _, rows in group_by(nodes["node"] >> 32, np.arange(len(nodes))):
        matches |= _match_thread(nodes[rows])
    return matches
