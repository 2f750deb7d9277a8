"""The folder of a capture across hosts: a trace for each rank, and an index."""

import errno
import os
import shutil
from contextlib import suppress
from pathlib import Path

import msgspec

from gputop.errors.failure import GputopError
from gputop.formats.files import (
    Saved,
    check_writable,
    claim_numbered,
    explained,
    new_capture_path,
    write_whole,
)
from gputop.linux.sudo import acting_for, sudo_user
from gputop.model.multi_host import Gathering
from gputop.model.validate import decoded

INDEX = "job.json"
_LARGEST_INDEX = 64 << 20


def _earlier_names(folder: Path) -> set[str]:
    """The names in a folder that belong to an earlier capture: its index, and what that lists."""
    if (index := read_index(folder / INDEX)) is None:
        return set()
    return {INDEX, *(c.file for c in index.captures if c.file)}.intersection(os.listdir(folder))


def make_folder(chosen: Path | None, name: str, force: bool = False) -> Path:
    """Make or check the folder. Unless `force` is set, it may hold only an earlier capture."""
    folder, user = chosen or new_capture_path(name).with_suffix("").with_suffix(""), sudo_user()
    with explained(folder), acting_for(user, folder):
        if os.path.lexists(folder) and not folder.is_dir():
            raise OSError(errno.ENOTDIR, "it is there already, and is not a folder")
        folder.mkdir(exist_ok=True)
        earlier = _earlier_names(folder)
        if not force and (others := set(os.listdir(folder)) - earlier):
            cause = f"it is not an empty folder, and {min(others)} is no part of an earlier capture"
            raise GputopError("output_exists", path=folder, cause=cause)
        if earlier:  # it will be moved to a folder beside this one
            claim_numbered(folder.resolve(), Path.mkdir).rmdir()
    check_writable(folder / INDEX, force=True)
    return folder


def move_earlier_aside(folder: Path) -> Path | None:
    """Move an earlier capture to a numbered folder, so that two never pass for the ranks of one."""
    with explained(folder), acting_for(sudo_user(), folder):
        if not (names := _earlier_names(folder)):
            return None
        mode = folder.stat().st_mode & 0o777
        aside = claim_numbered(folder.resolve(), lambda path: path.mkdir(mode))
        for name in names:
            shutil.move(folder / name, aside / name)
        return aside


def write_index(folder: Path, gathering: Gathering, force: bool = False) -> Saved:
    content = msgspec.json.format(msgspec.json.encode(gathering)) + b"\n"
    return write_whole(folder / INDEX, lambda file: file.write(content), force, read_index)


def read_index(path: Path) -> Gathering | None:
    """None if this is some other file."""
    with suppress(OSError, ValueError, RecursionError):
        if path.name == INDEX and path.is_file() and path.stat().st_size <= _LARGEST_INDEX:
            return decoded(path.read_text("utf-8-sig").encode(), Gathering)
    return None
