"""The captures that have been saved, without reading their events."""

import re
from contextlib import suppress
from pathlib import Path

import msgspec

from gputop.base.masking import mask_command
from gputop.base.text import safe_text
from gputop.base.units import (
    SECOND,
    UNKNOWN,
    format_bytes,
    format_count,
    format_int,
    format_local_time,
    format_ns,
)
from gputop.errors.failure import GputopError
from gputop.formats.job_index import INDEX_FILENAME, read_index
from gputop.formats.recognise import read_file_head
from gputop.linux.sudo import access_files_as, sudo_user
from gputop.model.capture import CaptureInfo
from gputop.model.multi_host import CaptureIndex
from gputop.store.paths import captures_folder

CAPTURE_HEADINGS = ("SAVED", "PID", "WINDOW", "SIZE", "COMMAND")


class SavedCapture(msgspec.Struct, frozen=True):
    """Field names are the JSON keys."""

    file: Path
    size_bytes: int
    time: float
    pid: int | None = None
    host: str | None = None
    command: str | None = None
    window_s: float | None = None

    def cells(self) -> list[str]:
        window = UNKNOWN if self.window_s is None else format_ns(self.window_s * SECOND)
        figures = (
            format_local_time(self.time, dated=True),
            format_int(self.pid),
            window,
            format_bytes(self.size_bytes),
        )
        return [*figures, self.command or safe_text(self.file.name)]


class _GputopHeader(msgspec.Struct):
    capture: CaptureInfo


class _FileHeader(msgspec.Struct):
    gputop: _GputopHeader | None = None
    kineto: CaptureInfo | None = msgspec.field(default=None, name="gputopKineto")


def _describe_file(path: Path) -> SavedCapture:
    status = path.stat()
    saved = SavedCapture(path, status.st_size, round(status.st_mtime, 3))
    with suppress(OSError, ValueError, RecursionError):
        head = read_file_head(path)
        own = msgspec.json.decode(
            re.split(rb',(?:"traceEvents":|\n)', head)[0] + b"}", type=_FileHeader
        )
        if not (info := own.gputop.capture if own.gputop else own.kineto):
            return saved
        return msgspec.structs.replace(
            saved,
            pid=info.pid,
            host=info.host and safe_text(info.host),
            command=info.command and mask_command(info.command),
            window_s=round((info.end_ns - info.start_ns) / SECOND, 3),
        )
    return saved


def _describe_job_folder(folder: Path, index: CaptureIndex) -> SavedCapture:
    ranks = format_count(sum(bool(capture.file) for capture in index.captures), "rank")
    return SavedCapture(
        folder,
        sum(file.stat().st_size for file in folder.iterdir()),
        round((folder / INDEX_FILENAME).stat().st_mtime, 3),
        command=f"job {index.job}: " * bool(index.job)
        + f"{ranks}, {format_count(len(index.hosts), 'host')}",
        window_s=index.window_s,
    )


def list_captures() -> list[SavedCapture]:
    """The newest first. One that cannot be read is listed too, since it takes space."""
    folder, found = captures_folder(), []
    with access_files_as(sudo_user(), folder):
        try:
            paths = list(folder.iterdir()) if folder.exists() else []
        except OSError as error:
            fix = "Check that it is a folder of yours."
            raise GputopError(
                "trace_unreadable", path=folder, cause=error.strerror, fix=fix
            ) from None
        for path in paths:
            with suppress(OSError):  # deleted meanwhile
                if path.is_file():
                    found.append(_describe_file(path))
                elif index := read_index(path / INDEX_FILENAME):
                    found.append(_describe_job_folder(path, index))
    return sorted(found, key=lambda saved: (saved.time, saved.file), reverse=True)


def format_disk_usage(captures: list[SavedCapture]) -> str:
    return f"{format_count(len(captures), 'capture')}, {format_bytes(sum(c.size_bytes for c in captures))}"
