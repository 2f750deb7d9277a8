"""One process's capture, as it reaches the client."""

import tempfile
from array import array
from typing import IO

from msgspec.structs import replace

from gputop.errors.explain import check_spare_memory
from gputop.errors.failure import Failure, make_failure
from gputop.model.capture import (
    MAX_KINETO_TRACE_BYTES,
    MAX_TRACE_EVENTS,
    CaptureInfo,
    Chunk,
    RawCapture,
    RawKinetoCapture,
)

_MAX_NAME_BYTES = 1 << 30


class InvalidCaptureError(ValueError):
    """No collector of ours would have sent this."""


class CaptureAssembler:
    """PyTorch's file may be large, so it waits on disk. Both kinds of `add` raise UnsoundError."""

    def __init__(self) -> None:
        self._chunks: list[Chunk] = []
        self._names = self._name_bytes = self._events = self._file_bytes = 0
        self._file: IO[bytes] | None = None
        self._error: OSError | None = None
        self._out_of_memory = False

    def add_chunk(self, chunk: Chunk) -> None:
        used = array("I", b"".join(part["name"] for part in (chunk.columns, chunk.host) if part))
        self._names += len(chunk.names)
        self._name_bytes += sum(map(len, chunk.names))
        self._events += len(used) or 1
        if max(used, default=-1) >= self._names:
            raise InvalidCaptureError("an event has no name")
        if (
            max(self._events, self._names) > 2 * MAX_TRACE_EVENTS
            or self._name_bytes > _MAX_NAME_BYTES
        ):
            raise InvalidCaptureError("a capture has too many events")
        if self._out_of_memory:
            return
        try:
            check_spare_memory()
            self._chunks.append(chunk)
        except MemoryError:
            self._out_of_memory = True
            self._chunks.clear()

    def add_part(self, content: bytes) -> None:
        self._file_bytes += len(content)
        if self._file_bytes > MAX_KINETO_TRACE_BYTES:
            raise InvalidCaptureError(f"a trace is over {MAX_KINETO_TRACE_BYTES >> 30} GiB")
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            self._error = error

    def whole(self, info: CaptureInfo) -> RawCapture | Failure:
        if self._out_of_memory:
            return replace(make_failure("out_of_memory"), lasting_cost=info.lasting_cost)
        if self._error:
            cause = self._error.strerror or self._error
            error = make_failure("output_unwritable", path="a temporary file", cause=cause)
            return replace(error, fix="Make room in /tmp, or set TMPDIR to another folder.")
        return (
            RawKinetoCapture(info, [], self._file) if self._file else RawCapture(info, self._chunks)
        )
