"""A trace: GPU events as numpy columns."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gputop.model.capture import CHUNK_EVENTS, CaptureInfo, Chunk

Array = NDArray[Any]

KERNEL, COPY, MEMSET = 0, 1, 2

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


def pack(names: list[str], columns: Mapping[str, Array]) -> Chunk:
    packed = {key: columns[key].astype(kind).tobytes() for key, (kind, _) in COLUMNS.items()}
    return Chunk(names, packed)


@dataclass(frozen=True, eq=False)
class Trace:
    """Events in order of start. Times are Unix nanoseconds, and `name` indexes `names`.

    `graph` and `node` are 0 outside a CUDA graph. `grid`, `block`, `registers` and `shared`
    hold for kernels only, `bytes` for copies and memsets only.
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

    def __len__(self) -> int:
        return len(self.start)

    @classmethod
    def from_chunks(cls, info: CaptureInfo, chunks: Iterable[Chunk]) -> "Trace":
        chunks = list(chunks)
        columns = {}
        for key, (kind, width) in COLUMNS.items():
            values = np.frombuffer(b"".join(chunk.columns[key] for chunk in chunks), kind)
            columns[key] = values if width == 1 else values.reshape(-1, width)
        order = np.argsort(columns["start"], kind="stable")
        names = [name for chunk in chunks for name in chunk.names]
        return cls(info, names, **{key: values[order] for key, values in columns.items()})

    def to_chunks(self, events: int = CHUNK_EVENTS) -> list[Chunk]:
        return [
            pack(
                [] if first else self.names,
                {key: getattr(self, key)[first : first + events] for key in COLUMNS},
            )
            for first in range(0, len(self), events)
        ]
