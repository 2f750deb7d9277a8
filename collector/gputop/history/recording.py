"""Reads a recording, which is the saved output of `gputop --json`."""

import os
import tempfile
import zlib
from array import array
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import msgspec

from gputop.base.text import safe_text
from gputop.base.units import format_count
from gputop.errors.explain import failure_from_exception
from gputop.errors.failure import GputopError
from gputop.formats.damage import Damage
from gputop.formats.source import MAX_UNPACKED_BYTES, InputFile
from gputop.formats.untrusted import decode_untrusted, validate_timestamps
from gputop.model.snapshot import Event, Snapshot

MAX_LINE_BYTES = 64 << 20
_MAX_LEADING_BAD_LINES = 1000
_MAX_HOSTS_LISTED = 4
_SNAPSHOT_DECODER = msgspec.msgpack.Decoder(Snapshot)


def _decode_snapshot(line: bytes) -> Snapshot:
    """Decode a line that anybody may have written, or raise ValueError."""
    validate_timestamps(snapshot := decode_untrusted(line, Snapshot))
    return msgspec.structs.replace(snapshot, recording=True)


def _iter_lines(source: InputFile) -> Iterator[bytes]:
    pieces: list[bytes] = []
    for block in source.blocks():
        *lines, rest = block.replace(b"\r", b"\n").split(b"\n")
        if lines:
            lines[0], pieces = b"".join((*pieces, lines[0])), []
        pieces.append(rest)
        if sum(map(len, pieces)) > MAX_LINE_BYTES:
            cause = f"a line is longer than {MAX_LINE_BYTES >> 20} MiB"
            raise GputopError("bad_recording", path=source.path, cause=cause)
        yield from lines
    yield b"".join(pieces)


def _join_indented(lines: Iterable[bytes], path: Path) -> Iterator[tuple[bytes, int]]:
    """Yield each line, or all the lines of an indented value joined, with the number of lines.

    JSON's strings hold no line break, so a bracket at the edge of a line is part of the structure.
    """
    joined, count, depth = bytearray(), 0, 0
    for line in filter(None, map(bytes.strip, lines)):
        if joined and line.startswith(b"{") and not joined.endswith((b"[", b"},", b":")):
            yield bytes(joined), count  # it was cut, and this is the next
            joined, count, depth = bytearray(), 0, 0
        if not joined and line not in (b"{", b"["):
            yield line, 1
            continue
        joined += line
        count += 1
        depth += line.endswith((b"{", b"[")) - line.startswith((b"}", b"]"))
        if len(joined) > MAX_LINE_BYTES:
            cause = f"an indented value is longer than {MAX_LINE_BYTES >> 20} MiB"
            raise GputopError("bad_recording", path=path, cause=cause)
        if not depth:
            yield bytes(joined), count
            joined, count = bytearray(), 0
    if joined:
        yield bytes(joined), count


class RecordingReader:
    """Iterates over a recording's snapshots, or over those of one `host`.

    Lines that are no snapshot, such as a last one that was cut, are skipped and counted.
    """

    def __init__(self, path: Path, host: str | None = None) -> None:
        self.path = path
        self._host = host
        self.hosts: dict[str, None] = {}  # the first few that it names
        self._skipped = 0
        self._first_error = ""
        self._damage: list[str] = []

    @property
    def warnings(self) -> list[str]:
        """What was skipped or cut off, once the file has been read through."""
        if not self._skipped:
            return self._damage
        lines = format_count(self._skipped, "line")
        return [*self._damage, f"Skipped {lines} with no whole snapshot ({self._first_error})."]

    def _read_values(self) -> Iterator[tuple[bytes, int]]:
        try:
            with self.path.open("rb") as file:
                source = InputFile(self.path, file)
                yield from _join_indented(_iter_lines(source), self.path)
                self._damage = [each.value for each in source.damage if each is Damage.GZIP_CUT_OFF]
        except OSError as error:
            cause = error.strerror or error
            raise GputopError("bad_recording", path=self.path, cause=cause) from None
        except GputopError as error:
            if error.failure.code == "bad_recording":
                raise
            cause = f"it is past {MAX_UNPACKED_BYTES >> 30} GiB"
            raise GputopError("bad_recording", path=self.path, cause=cause) from None

    def __iter__(self) -> Iterator[Snapshot]:
        found = self._skipped = 0
        for number, (value, lines) in enumerate(self._read_values()):
            try:
                snapshot = _decode_snapshot(value)
            except (ValueError, RecursionError) as error:
                self._first_error = self._first_error or safe_text(str(error))
                self._skipped += lines
                if not self.hosts and number >= _MAX_LEADING_BAD_LINES:
                    break
                continue
            if len(self.hosts) < _MAX_HOSTS_LISTED:
                self.hosts[snapshot.host[:80]] = None
            if self._host in (None, snapshot.host):
                found += 1
                yield snapshot
        if self.hosts and not found:
            cause = f"it has no sample of {self._host}, but of {', '.join(self.hosts)}"
            raise GputopError("bad_recording", path=self.path, cause=cause)
        if not found:
            cause = f"it holds no snapshot ({self._first_error or 'it is empty'})"
            raise GputopError("bad_recording", path=self.path, cause=cause)


class SeekableRecordingReader(RecordingReader):
    """Copies a recording to a temporary file, so it may be a pipe, be gzipped or still grow."""

    def __init__(self, path: Path, host: str | None = None) -> None:
        super().__init__(path, host)
        self.times = array("d")
        self._ends = array("q", [0])
        self.events: list[tuple[int, Event]] = []  # each with the number of its snapshot
        try:
            with ExitStack() as stack:
                self._file: BinaryIO = stack.enter_context(tempfile.TemporaryFile())
                for snapshot in self:
                    self._add(snapshot)
                self._file.flush()
                stack.pop_all()
        except OSError as error:  # not of reading the recording, which explains its own
            raise GputopError(failure_from_exception(error)) from None

    def _add(self, snapshot: Snapshot) -> None:
        self.events += ((len(self), event) for event in snapshot.events)
        self.times.append(snapshot.steady_time)
        packed = zlib.compress(msgspec.msgpack.encode(snapshot), 1)
        self._ends.append(self._ends[-1] + self._file.write(packed))

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, number: int) -> Snapshot:
        start, end = self._ends[number], self._ends[number + 1]
        packed = os.pread(self._file.fileno(), end - start, start)
        return _SNAPSHOT_DECODER.decode(zlib.decompress(packed))

    def close(self) -> None:
        self._file.close()
