"""Removes the records at a window's edges whose times CUPTI gets wrong.

Once tracing stops, a CUDA graph goes on writing its nodes' end times to the place of its last
traced launch. Each later launch overwrites them until CUPTI reads them, so a 2 µs node can appear
to last 10 ms. An end time inside the window cannot come from a later launch, and is sound.
CUPTI may also hand over such a launch several captures later, with its old start.
"""

import numpy as np

from gputop.base.units import MILLISECOND
from gputop.model.capture import EVENTS_PER_CHUNK
from gputop.model.trace import Array

# A launch may be traced this long before the window's start is read.
_ENABLE_MARGIN_NS = 20 * MILLISECOND


class WindowEdgeFilter:
    """`leftovers` says that the previous capture left unfinished records with CUPTI."""

    def __init__(self, leftovers: bool) -> None:
        self._leftovers = leftovers
        self._late: list[Array] = []
        self.removed = 0

    def filter_valid(self, records: Array, window_start: int, window_end: int) -> Array:
        """The records that can go out now. `window_end` is 0 while the window is open."""
        earliest = window_start - (0 if self._leftovers else _ENABLE_MARGIN_NS)
        records = np.compress((records["graph"] == 0) | (records["start"] >= earliest), records)
        if not window_end:
            return records
        late = records["end"] > window_end
        self._late.append(records[late])
        return np.compress(~late, records)

    def flush(self) -> list[Array]:
        """What ended after the window, up to the last launch of any graph, so no hole is left."""
        if not self._late:
            return []
        late = np.concatenate(self._late)
        nodes = late[late["graph"] != 0]
        nodes = nodes[np.lexsort((nodes["start"], nodes["node"], nodes["graph"]))]
        last = np.ones(len(nodes), bool)
        last[:-1] = (np.diff(nodes["node"]) != 0) | (np.diff(nodes["graph"]) != 0)
        kept = late[late["start"] < nodes["start"][last].min()] if len(nodes) else late
        self.removed = len(late) - len(kept)
        return np.array_split(kept, len(kept) // EVENTS_PER_CHUNK + 1)
