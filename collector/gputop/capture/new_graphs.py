"""Counts the nodes of graphs that a job keeps instantiating, for each of which CUPTI leaks."""

import numpy as np

from gputop.model.capture import Chunk
from gputop.model.trace import COLUMNS, Array


def _column(chunks: list[Chunk], key: str) -> Array:
    return np.frombuffer(b"".join(chunk.columns[key] for chunk in chunks), COLUMNS[key][0])


class NewGraphs:
    def __init__(self) -> None:
        self.nodes = 0
        self._newest = 0  # CUPTI numbers graphs upwards

    def add(self, chunks: list[Chunk]) -> None:
        """One window's events."""
        graphs = _column(chunks, "graph")
        self.nodes += len(np.unique(_column(chunks, "node")[graphs > self._newest]))
        self._newest = int(graphs.max(initial=self._newest))
