"""A trace: GPU events as numpy columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputop.model.capture import CHUNK_EVENTS, CaptureInfo, Chunk

Array = NDArray[Any]

KERNEL, COPY, MEMSET = 0, 1, 2
CALL, RANGE = 3, 4  # on the host: a call to the CUDA driver, and an NVTX range

# column: (type, values for each event)
COLUMNS: dict[str, tuple[str, int]] = {
    "start": ("<i8", 1),
    "end": ("<i8", 1),
    "kind": ("u1", 1),
    "name": ("<u4", 1),
    "device": ("<u4", 1),
    "context": ("<u4", 1),
    "stream": ("<u4", 1),
    "correlation": ("<u4", 1),
    "graph": ("<u4", 1),
    "node": ("<u8", 1),
    "grid": ("<u4", 3),
    "block": ("<u4", 3),
    "registers": ("<u2", 1),
    "shared": ("<u4", 1),
    "bytes": ("<u8", 1),
}


def _packed(columns: Mapping[str, Array]) -> dict[str, bytes]:
    return {key: columns[key].astype(kind).tobytes() for key, (kind, _) in COLUMNS.items()}


def pack(names: list[str], columns: Mapping[str, Array]) -> Chunk:
    on_host = columns["kind"] >= CALL
    if not on_host.any():
        return Chunk(names, _packed(columns))
    gpu, host = ({key: columns[key][rows] for key in COLUMNS} for rows in (~on_host, on_host))
    return Chunk(names, _packed(gpu), _packed(host))


def _unpacked(parts: list[dict[str, bytes]]) -> dict[str, Any]:
    columns = {}
    for key, (kind, width) in COLUMNS.items():
        values = np.frombuffer(b"".join(part[key] for part in parts), kind)
        columns[key] = values if width == 1 else values.reshape(-1, width)
    order = np.argsort(columns["start"], kind="stable")
    return {key: values[order] for key, values in columns.items()}


def groups(keys: Array, events: Array) -> list[tuple[int, Array]]:
    """These events, split by their value in a column. Each group keeps their order."""
    events = events[np.argsort(keys[events], kind="stable")]
    values, firsts = np.unique(keys[events], return_index=True)
    return list(zip(values.tolist(), np.split(events, firsts[1:]), strict=False))


@dataclass(frozen=True, eq=False)
class Trace:
    """Events in order of start. Times are Unix nanoseconds, and `name` indexes `names`.

    `graph` and `node` are 0 outside a CUDA graph. `grid`, `block`, `registers` and `shared`
    hold for kernels only, `bytes` for copies and memsets only.

    `host` holds calls and ranges, if any, under the same names. There `stream` is the thread's id,
    and a call has the `correlation` of the work that it launched.
    """

    info: CaptureInfo
    names: list[str]
    start: Array
    end: Array
    kind: Array
    name: Array
    device: Array
    context: Array
    stream: Array
    correlation: Array
    graph: Array
    node: Array
    grid: Array
    block: Array
    registers: Array
    shared: Array
    bytes: Array
    host: "Trace | None" = None

    def __len__(self) -> int:
        return len(self.start)

    @classmethod
    def from_chunks(cls, info: CaptureInfo, chunks: Iterable[Chunk]) -> "Trace":
        chunks = list(chunks)
        names = [name for chunk in chunks for name in chunk.names]
        on_host = [chunk.host for chunk in chunks if chunk.host]
        host = cls(info, names, **_unpacked(on_host)) if on_host else None
        return cls(info, names, **_unpacked([chunk.columns for chunk in chunks]), host=host)

    def to_chunks(self, events: int = CHUNK_EVENTS) -> list[Chunk]:
        slices = [
            {key: getattr(part, key)[first : first + events] for key in COLUMNS}
            for part in filter(None, (self, self.host))
            for first in range(0, len(part), events)
        ]
        return [pack([] if number else self.names, part) for number, part in enumerate(slices)]


def linked_ids(trace: Trace) -> Array:
    """The correlation ids that name exactly one call. CUPTI can repeat one for ever."""
    ids, counts = np.unique(trace.correlation[trace.kind == CALL], return_counts=True)
    return np.compress((counts == 1) & (ids != 0), ids)
