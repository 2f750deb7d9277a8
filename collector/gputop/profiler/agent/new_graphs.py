"""Counts the nodes of the graphs that a job keeps instantiating. CUPTI leaks memory for each."""

import numpy as np

from gputop.model.capture import Chunk
from gputop.model.trace import concat_column


class NewGraphNodeCounter:
    """Totals the graph nodes in a series of windows, counting each graph only once."""

    def __init__(self) -> None:
        self.nodes = 0
        self._newest = 0  # CUPTI numbers graphs upwards

    def add(self, chunks: list[Chunk]) -> None:
        """Count the nodes of the graphs that first appear in this window's chunks."""
        parts = [chunk.columns for chunk in chunks]
        graphs = concat_column(parts, "graph")
        self.nodes += len(np.unique(concat_column(parts, "node")[graphs > self._newest]))
        self._newest = int(graphs.max(initial=self._newest))
