"""Puts captures together from the messages in which they arrive."""

import logging
import tempfile
from collections.abc import Iterable
from typing import IO

from msgspec.structs import replace

from gputop.errors.explain import check_spare_memory
from gputop.errors.failure import Failure, make_failure
from gputop.model.capture import (
    MAX_KINETO_TRACE_BYTES,
    CaptureInfo,
    CaptureTarget,
    Chunk,
    RawCapture,
    RawKinetoCapture,
)
from gputop.service import protocol
from gputop.service.protocol.chunks import ChunkChecker, InvalidCaptureError

logger = logging.getLogger(__name__)


class CaptureAssembler:
    """Gathers one process's chunks, or PyTorch's file, which may be large and so waits on disk."""

    def __init__(self) -> None:
        self._chunks: list[Chunk] = []
        self._checker = ChunkChecker()
        self._file: IO[bytes] | None = None
        self._file_bytes = 0
        self._file_error: OSError | None = None
        self._out_of_memory = False

    def add_chunk(self, chunk: Chunk) -> None:
        self._checker.check(chunk)
        if self._out_of_memory:
            return
        try:
            check_spare_memory()
            self._chunks.append(chunk)
        except MemoryError:
            self._out_of_memory = True
            self._chunks.clear()

    def add_file_part(self, content: bytes) -> None:
        self._file_bytes += len(content)
        if self._file_bytes > MAX_KINETO_TRACE_BYTES:
            raise InvalidCaptureError(f"a trace is over {MAX_KINETO_TRACE_BYTES >> 30} GiB")
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            logger.debug("Cannot keep PyTorch's file: %s", error)
            self._file_error = error

    def finish(self, info: CaptureInfo) -> RawCapture | Failure:
        if self._out_of_memory:
            return replace(make_failure("out_of_memory"), lasting_cost=info.lasting_cost)
        if self._file_error:
            cause = self._file_error.strerror or self._file_error
            failure = make_failure("output_unwritable", path="a temporary file", cause=cause)
            return replace(failure, fix="Make room in /tmp, or set TMPDIR to another folder.")
        if self._file:
            return RawKinetoCapture(info, [], self._file)
        return RawCapture(info, self._chunks)


class RequestOutcomes:
    """Gathers the outcome of each target of one request."""

    def __init__(self, targets: Iterable[CaptureTarget]) -> None:
        self.pending = {target.pid: CaptureAssembler() for target in targets}
        self._outcomes: dict[int, RawCapture | Failure | None] = dict.fromkeys(self.pending)

    def add(self, event: protocol.CaptureEvent) -> None:
        """Take an event of a pending process. Raises InvalidCaptureError for a bad one."""
        match event:
            case protocol.CaptureChunk():
                self.pending[event.pid].add_chunk(event.chunk)
            case protocol.TraceFilePart():
                self.pending[event.pid].add_file_part(event.content)
            case protocol.CaptureDone():
                self._outcomes[event.pid] = self.pending.pop(event.pid).finish(event.info)
            case protocol.CaptureFailed():
                del self.pending[event.pid]
                self._outcomes[event.pid] = event.error

    def fail_pending(self, cause: Failure) -> None:
        self._outcomes.update(dict.fromkeys(self.pending, cause))
        self.pending.clear()

    def outcomes(self) -> dict[int, RawCapture | Failure]:
        """Return those that are known, in the order of the targets."""
        return {pid: outcome for pid, outcome in self._outcomes.items() if outcome}
