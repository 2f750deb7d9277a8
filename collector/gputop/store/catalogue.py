"""The captures that have been saved, without reading their events."""

import re
from contextlib import suppress
from pathlib import Path

import msgspec

from gputop.base.masking import mask_command
from gputop.base.text import safe_text
from gputop.base.units import SECOND, UNKNOWN, counted, duration, local_time, size, whole
from gputop.errors.failure import GputopError
from gputop.formats.files import captures_folder, read_head
from gputop.formats.multi_host import INDEX, read_index
from gputop.linux.sudo import acting_for, sudo_user
from gputop.model.capture import CaptureInfo
from gputop.model.multi_host import Gathering

TITLES = ("SAVED", "PID", "WINDOW", "SIZE", "COMMAND")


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
        window = UNKNOWN if self.window_s is None else duration(self.window_s * SECOND)
        figures = local_time(self.time, dated=True), whole(self.pid), window, size(self.size_bytes)
        return [*figures, self.command or safe_text(self.file.name)]


class _Own(msgspec.Struct):
    capture: CaptureInfo


class _Head(msgspec.Struct):
    gputop: _Own | None = None
    kineto: CaptureInfo | None = msgspec.field(default=None, name="gputopKineto")


def _described(path: Path) -> SavedCapture:
    status = path.stat()
    saved = SavedCapture(path, status.st_size, round(status.st_mtime, 3))
    with suppress(OSError, ValueError, RecursionError):
        head = read_head(path)
        own = msgspec.json.decode(re.split(rb',(?:"traceEvents":|\n)', head)[0] + b"}", type=_Head)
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


def _of_job(folder: Path, index: Gathering) -> SavedCapture:
    ranks = counted(sum(bool(capture.file) for capture in index.captures), "rank")
    return SavedCapture(
        folder,
        sum(file.stat().st_size for file in folder.iterdir()),
        round((folder / INDEX).stat().st_mtime, 3),
        command=f"job {index.job}: " * bool(index.job)
        + f"{ranks}, {counted(len(index.hosts), 'host')}",
        window_s=index.window_s,
    )


def saved_captures() -> list[SavedCapture]:
    """The newest first. One that cannot be read is listed too, since it takes space."""
    folder, found = captures_folder(), []
    with acting_for(sudo_user(), folder):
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
                    found.append(_described(path))
                elif index := read_index(path / INDEX):
                    found.append(_of_job(path, index))
    return sorted(found, key=lambda saved: (saved.time, saved.file), reverse=True)


def space_taken(captures: list[SavedCapture]) -> str:
    return f"{counted(len(captures), 'capture')}, {size(sum(c.size_bytes for c in captures))}"
