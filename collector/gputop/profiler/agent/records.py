"""Turns the agent's records into chunks of columns."""

from collections.abc import Callable

import numpy as np

from gputop.base.text import safe_text
from gputop.kernels.mangling import demangle_name
from gputop.model.capture import Chunk
from gputop.model.trace import COLUMNS, Array, EventKind, pack_chunk

RECORD_DTYPE = np.dtype(
    [
        *((field, "<i8") for field in ("start", "end", "bytes", "node")),
        *((f, "<u4") for f in ("name", "device", "context", "stream", "correlation", "graph")),
        ("grid", "<u4", 3),
        ("block", "<u4", 3),
        ("shared", "<u4"),
        ("registers", "<u2"),
        *((field, "u1") for field in ("kind", "direction", "source", "destination")),
        ("unused", "u1", 6),
    ]
)

# CUPTI's enumerations, in the words that Kineto's traces use.
_COPY_DIRECTIONS = (
    "",
    "HtoD",
    "DtoH",
    "HtoA",
    "AtoH",
    "AtoA",
    "AtoD",
    "DtoA",
    "DtoD",
    "HtoH",
    "PtoP",
)
_MEMORY_KINDS = (
    *("", "Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static"),
)


def _enum_name(words: tuple[str, ...], value: int) -> str:
    return words[value] if 0 < value < len(words) else "Unknown"


def decode_kernel_name(recorded: bytes) -> str:
    return demangle_name(safe_text(recorded) or "(unnamed kernel)")


def parse_records(data: bytes) -> Array:
    return np.frombuffer(data, RECORD_DTYPE)


class RecordDecoder:
    """Numbers the names of one capture as they first appear."""

    def __init__(self, name_at: Callable[[int], bytes]) -> None:
        self._name_at = name_at
        self._by_key: dict[int, int] = {}
        self._by_name: dict[str, int] = {}

    def _name(self, key: int) -> str:
        kind, detail = divmod(key, 1 << 32)
        if kind == EventKind.KERNEL:
            return decode_kernel_name(self._name_at(detail))
        if kind == EventKind.COPY:
            direction, source, destination = detail.to_bytes(3, "big")
            route = (
                f"{_enum_name(_MEMORY_KINDS, source)} -> {_enum_name(_MEMORY_KINDS, destination)}"
            )
            return f"Memcpy {_enum_name(_COPY_DIRECTIONS, direction)} ({route})"
        return (
            "Memset"
            if kind == EventKind.MEMSET
            else safe_text(self._name_at(detail)) or "(unnamed)"
        )

    def decode(self, records: Array) -> Chunk:
        kind, direction, source, destination = (
            records[field].astype(np.int64)
            for field in ("kind", "direction", "source", "destination")
        )
        detail = np.where(
            kind == EventKind.COPY, direction << 16 | source << 8 | destination, records["name"]
        )
        keys, key_of_record = np.unique(kind << 32 | detail, return_inverse=True)
        known = len(self._by_name)
        for key in keys.tolist():
            if key not in self._by_key:
                self._by_key[key] = self._by_name.setdefault(self._name(key), len(self._by_name))
        columns = {column: records[column] for column in COLUMNS}
        columns["name"] = np.array([self._by_key[key] for key in keys.tolist()])[key_of_record]
        return pack_chunk(list(self._by_name)[known:], columns)
