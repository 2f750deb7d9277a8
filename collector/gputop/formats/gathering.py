"""The folder of a capture across hosts: a trace for each rank, and an index."""

import errno
import os
from contextlib import suppress
from pathlib import Path

import msgspec

from gputop.formats.files import check_writable, explained, new_capture_path, whole_file
from gputop.formats.sudo import acting_for, sudo_user
from gputop.model.gathering import Gathering
from gputop.model.outside import decoded

INDEX = "job.json"
_LARGEST_INDEX = 64 << 20


def make_folder(chosen: Path | None, name: str) -> Path:
    """An empty one, so that two captures never pass for the ranks of one."""
    folder, user = chosen or new_capture_path(name).with_suffix("").with_suffix(""), sudo_user()
    with explained(folder), acting_for(user, folder):
        if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
            raise OSError(errno.EEXIST, "it is there already, and is not an empty folder")
        folder.mkdir(exist_ok=True)
    check_writable(folder / INDEX)
    return folder


def write_index(folder: Path, gathering: Gathering) -> None:
    with whole_file(folder / INDEX) as file:
        file.write(msgspec.json.format(msgspec.json.encode(gathering)) + b"\n")


def read_index(path: Path) -> Gathering | None:
    """None if this is some other file."""
    with suppress(OSError, ValueError, RecursionError):
        if path.name == INDEX and path.is_file() and path.stat().st_size <= _LARGEST_INDEX:
            return decoded(path.read_text("utf-8-sig").encode(), Gathering)
    return None
