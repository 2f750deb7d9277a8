"""SHIM: use linux.files, formats.recognise and store.paths."""  # SHIM

import os
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

from gputop.errors.failure import GputopError
from gputop.formats.recognise import is_capture
from gputop.formats.recognise import read_file_head as read_file_head
from gputop.linux.files import SavedFile as SavedFile
from gputop.linux.files import as_output_error, check_replaceable
from gputop.linux.files import move_aside as move_aside
from gputop.linux.files import undo_save as undo_save
from gputop.linux.sudo import access_files_as, sudo_user


def captures_folder() -> Path:
    user = sudo_user()
    if user and user.home and not os.environ.get("XDG_DATA_HOME"):
        return user.home / ".local/share/gputop/captures"
    return platformdirs.user_data_path("gputop") / "captures"


def new_capture_path(pid: int | str) -> Path:
    """An unused name in the user's captures folder."""
    folder, user = captures_folder(), sudo_user()
    with as_output_error(folder), access_files_as(user, folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    seconds, rest = divmod(time.time_ns(), 10**9)
    stamp = time.strftime("%Y%m%d-%H%M%S", time.localtime(seconds))
    return folder / f"{stamp}.{rest // 10**6:03}-{pid}.json.gz"


def check_writable(path: Path, force: bool = False) -> None:
    """Raise now what would keep a capture from being saved there."""
    with as_output_error(path), access_files_as(sudo_user(), path):
        old = check_replaceable(path)
        with suppress(FileNotFoundError):  # another gputop has just moved it aside
            if old and old.st_size and not force and not is_capture(path):
                raise GputopError("output_exists", path=path, cause="it is not a gputop capture")
