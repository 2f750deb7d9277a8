"""Counts the nodes of graphs that a job keeps instantiating, for each of which CUPTI leaks."""

import numpy as np

from gputop.model.capture import Chunk
from gputop.model.trace import concat_column


class NewGraphNodeCounter:
    def __init__(self) -> None:
        self.nodes = 0
        self._newest = 0  # CUPTI numbers graphs upwards

    def add(self, chunks: list[Chunk]) -> None:
        """One window's events."""
        parts = [chunk.columns for chunk in chunks]
        graphs = concat_column(parts, "graph")
        self.nodes += len(np.unique(concat_column(parts, "node")[graphs > self._newest]))
        self._newest = int(graphs.max(initial=self._newest))
