"""Pairs the beginnings and ends of NVTX ranges."""

import numpy as np

from gputop.model.trace import Array, EventKind
from gputop.profiler.agent.records import parse_records

RANGE_END = EventKind.RANGE + 1  # in the link only


class NvtxRangeMatcher:
    """A range that began before the window has no name, and is left out."""

    def __init__(self) -> None:
        self._open: dict[tuple[int, ...], list[bytes]] = {}

    def _table(self, begun: list[bytes], ends: list[int] | int) -> Array:
        ranges = parse_records(b"".join(begun)).copy()
        ranges["end"] = np.maximum(ends, ranges["start"])
        ranges["node"] = ranges["context"] = 0
        return ranges

    def ended(self, records: Array) -> list[Array]:
        """Takes only beginnings and ends, in the order in which they were made."""
        data, size = records.tobytes(), records.itemsize
        fields = (records[field].tolist() for field in ("kind", "node", "stream", "context", "end"))
        begun, ends = [], []
        for row, (kind, number, thread, domain, time) in enumerate(zip(*fields, strict=True)):
            key = (number,) if number else (thread, domain)
            if kind == EventKind.RANGE:
                self._open.setdefault(key, []).append(data[row * size : (row + 1) * size])
            elif stack := self._open.get(key):
                begun.append(stack.pop())
                ends.append(time)
        return [self._table(begun, ends)] if begun else []

    def flush(self, window_end: int) -> list[Array]:
        """Those still open, cut at the end of the window."""
        begun = [record for stack in self._open.values() for record in stack]
        return [self._table(begun, window_end)] if begun else []
