"""Checks the chunks of a capture, which a collector that is not ours may have sent."""

from array import array

import msgspec

from gputop.base.text import safe_text
from gputop.formats.untrusted import sanitize_stacks
from gputop.model.capture import MAX_TIME_NS, MAX_TRACE_EVENTS, Chunk
from gputop.model.stacks import StackTable

_MAX_TABLE_BYTES = 1 << 30  # of the names, frames and stacks together


class InvalidCaptureError(ValueError):
    """No collector of ours would have sent this."""


def _sanitize_columns(columns: dict[str, bytes], on_host: bool) -> dict[str, bytes]:
    import numpy as np  # not at the top, where it would delay the attach

    from gputop.model import trace

    count = len(columns.get("kind", b""))
    keys = [key for key in trace.ALL_COLUMNS if key in columns or key in trace.COLUMNS]
    for key in keys:
        if key not in columns or len(columns[key]) != trace.zero_column(key, count).nbytes:
            raise InvalidCaptureError(f"the column {key} is missing or cut short")
    start, end, kind, device = (
        trace.concat_column([columns], key) for key in ("start", "end", "kind", "device")
    )
    end = np.maximum(start, end)  # a clock can be set back during a call
    invalid = (start < 0) | (end >= MAX_TIME_NS) | (device >= trace.PROCESS_STRIDE)
    invalid |= (kind > max(trace.EventKind)) | ((kind >= trace.EventKind.CALL) != on_host)
    if invalid.any():
        raise InvalidCaptureError("an event is out of range")
    return {key: columns[key] for key in keys} | {"end": end.astype("<i8").tobytes()}


def sanitize_chunk(chunk: Chunk) -> Chunk:
    """Return another host's chunk with safe text and known columns. Raises InvalidCaptureError."""
    return Chunk(
        names=list(map(safe_text, chunk.names)),
        columns=_sanitize_columns(chunk.columns, on_host=False),
        host=chunk.host and _sanitize_columns(chunk.host, on_host=True),
        stacks=chunk.stacks and sanitize_stacks(chunk.stacks),
    )


def _ids(chunk: Chunk, key: str) -> "array[int]":
    """Return a 32-bit column of the GPU's events and the host's together."""
    return array("I", b"".join(part.get(key, b"") for part in (chunk.columns, chunk.host) if part))


class ChunkChecker:
    """Checks one capture's chunks in turn: its size, and that ids refer to what has been sent."""

    def __init__(self) -> None:
        self._events = self._names = self._frames = self._stacks = self._table_bytes = 0

    def check(self, chunk: Chunk) -> None:
        """Count the next chunk. Raises InvalidCaptureError."""
        name_ids = _ids(chunk, "name")
        table = chunk.stacks or StackTable()
        self._events += len(name_ids) or 1
        self._names += len(chunk.names)
        self._frames += len(table.frames)
        self._stacks += len(table.sites)
        self._table_bytes += sum(map(len, chunk.names)) + len(msgspec.msgpack.encode(table))
        last_optional = max((*_ids(chunk, "collective"), *_ids(chunk, "group")), default=0)
        if max(name_ids, default=-1) >= self._names or last_optional > self._names:
            raise InvalidCaptureError("an event has no name")
        last_stack = max(_ids(chunk, "stack"), default=0)
        if last_stack > self._stacks or table.frames_needed > self._frames:
            raise InvalidCaptureError("an event's stack is missing")
        entries = max(self._events, self._names, self._frames, self._stacks)
        if entries > 2 * MAX_TRACE_EVENTS or self._table_bytes > _MAX_TABLE_BYTES:
            raise InvalidCaptureError("a capture has too many events")
