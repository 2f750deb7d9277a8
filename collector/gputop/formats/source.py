"""A trace file's bytes, unpacked as they are read, within the limits."""

import codecs
import gzip
import io
import os
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

from gputop.errors.failure import GputopError
from gputop.formats.damage import Damage

ProgressCallback = Callable[[float], None]  # from 0 to 1; it may raise, to stop the reading
FileId = tuple[int, int] | None

MAX_UNPACKED_BYTES = 32 << 30
BLOCK_BYTES = 256 << 10
_MIN_ESTIMATE_BYTES = 64 << 20
RECORD_LESS_FIX = "Record a shorter stretch, or leave out Python stacks and shapes."


def ignore_progress(_: float) -> None:
    """Do nothing. It is the callback of a reading that nobody follows."""


def identify_file(file: Path | int) -> FileId:
    """Return a file's device and inode, or None. /dev/stdin is another file in another process."""
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_dev, status.st_ino


class InputFile:
    """A file that is being read, unpacked and in UTF-8.

    `head` is the first block, to tell the format by. `damage` counts what was repaired or lost.
    """

    def __init__(
        self, path: Path, file: io.BufferedReader, progress: ProgressCallback = ignore_progress
    ) -> None:
        self.path = path
        self.progress = progress
        self._file = file
        self.damage: Counter[Damage] = Counter()
        self.size = os.fstat(file.fileno()).st_size  # 0 for a pipe
        self.file_id = identify_file(file.fileno())
        self.gzipped = file.peek(2).startswith(b"\x1f\x8b")
        self._rest = self._convert_to_utf8(self._unpack())
        self.head = next(self._rest, b"")

    def too_large_error(self, limit: str, fix: str = RECORD_LESS_FIX) -> GputopError:
        return GputopError("trace_too_large", path=self.path, limit=limit, fix=fix)

    def unreadable_error(self, cause: object, fix: str) -> GputopError:
        return GputopError("trace_unreadable", path=self.path, cause=cause, fix=fix)

    def not_a_trace_error(self, cause: str) -> GputopError:
        return GputopError("not_a_trace", path=self.path, cause=cause)

    def _check_size(self, unpacked: int) -> None:
        fraction = self._file.tell() / self.size if self.size else 0
        # By the rate so far, so that the refusal need not wait for the limit itself.
        can_estimate = fraction and (not self.gzipped or unpacked >= _MIN_ESTIMATE_BYTES)
        expected = (unpacked / fraction if self.gzipped else self.size) if can_estimate else 0
        if max(unpacked, expected) > MAX_UNPACKED_BYTES:
            limit = f"it unpacks to more than {MAX_UNPACKED_BYTES >> 30} GiB"
            raise self.too_large_error(limit)
        self.progress(min(fraction, 1))

    def _unpack(self) -> Iterator[bytes]:
        stream = gzip.GzipFile(fileobj=self._file) if self.gzipped else self._file
        pieces: list[bytes] = []
        held = total = 0
        try:
            # Not read(), which would lose what it had unpacked when it met damage.
            while piece := stream.read1(BLOCK_BYTES):
                pieces.append(piece)
                if (held := held + len(piece)) >= BLOCK_BYTES:
                    self._check_size(total := total + held)
                    yield b"".join(pieces)
                    pieces, held = [], 0
        except (EOFError, zlib.error, gzip.BadGzipFile):
            self.damage[Damage.GZIP_CUT_OFF] += 1
        if pieces:
            yield b"".join(pieces)

    def _convert_to_utf8(self, blocks: Iterator[bytes]) -> Iterator[bytes]:
        first = next(blocks, b"")
        if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            self.damage[Damage.UTF_16] += 1
            decode = codecs.getincrementaldecoder("utf-16")("replace").decode
            yield decode(first).encode()
            yield from (decode(block).encode() for block in blocks)
            return
        if first.startswith(codecs.BOM_UTF8):
            self.damage[Damage.BYTE_ORDER_MARK] += 1
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from blocks

    def blocks(self) -> Iterator[bytes]:
        """Yield all of the file, `head` first. This can be done only once."""
        yield self.head
        yield from self._rest
