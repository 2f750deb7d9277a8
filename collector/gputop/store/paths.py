"""Where captures are saved, and under what names. It does not load numpy."""

import os
import time
from contextlib import suppress
from pathlib import Path

import platformdirs

from gputop.base.units import MILLISECOND, SECOND
from gputop.errors.failure import GputopError
from gputop.formats.recognise import is_capture
from gputop.linux.files import check_replaceable, writing_to
from gputop.linux.sudo import sudo_user


def captures_folder() -> Path:
    user = sudo_user()
    if user and user.home and not os.environ.get("XDG_DATA_HOME"):
        return user.home / ".local/share/gputop/captures"
    return platformdirs.user_data_path("gputop") / "captures"


def capture_file_stem(host: str | None, pid: int | None) -> str:
    """Name a process in a file's name, where a pid alone would pass for one of this host's."""
    return f"{host.removeprefix('ssh://')[:100]}-{pid}" if host else str(pid)


def new_capture_path(stem: int | str) -> Path:
    """Return an unused name in the user's captures folder, which is made if it is missing."""
    folder = captures_folder()
    with writing_to(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    seconds, rest_ns = divmod(time.time_ns(), SECOND)
    stamp = time.strftime("%Y%m%d-%H%M%S", time.localtime(seconds))
    return folder / f"{stamp}.{rest_ns // MILLISECOND:03}-{stem}.json.gz"


def output_path(chosen: Path | None, pid: int, several: bool, host: str | None = None) -> Path:
    """Name one process's file. With `several` processes, the pid goes into the chosen name."""
    if chosen is None:
        return new_capture_path(capture_file_stem(host, pid))
    if not several or chosen.is_dir():
        return chosen
    stem = chosen.name.removesuffix(".gz").removesuffix(".json")
    return chosen.with_name(f"{stem}.{pid}{chosen.name[len(stem) :]}")


def check_writable(path: Path, force: bool = False) -> None:
    """Raise now what would keep a capture from being saved there."""
    with writing_to(path):
        old = check_replaceable(path)
        with suppress(FileNotFoundError):  # another gputop has just moved it aside
            if old and old.st_size and not force and not is_capture(path):
                raise GputopError("output_exists", path=path, cause="it is not a gputop capture")
