"""Where a host's history is kept. It does not load SQLite."""

import errno
import os
import socket
from pathlib import Path
from urllib.parse import quote

STATE_DIR_ENV = "GPUTOP_STATE_DIR"
_ROOT_STATE_DIR = Path("/var/lib/gputop")


def _find_state_folder() -> Path:
    if folder := os.environ.get(STATE_DIR_ENV):
        return Path(folder).absolute()
    places = _ROOT_STATE_DIR, _ROOT_STATE_DIR.parent
    if os.geteuid() == 0 and any(os.access(place, os.W_OK) for place in places):
        return _ROOT_STATE_DIR
    # Not platformdirs, which raises for a user with no home, as in many containers.
    home = Path("/", os.path.expanduser("~").removeprefix("~"))
    return home / (os.environ.get("XDG_STATE_HOME") or ".local/state") / "gputop"


def history_path() -> Path:
    """Return this host's file. Hosts that share a home folder each have their own."""
    return _find_state_folder() / "history" / f"{quote(socket.gethostname(), safe='')}.db"


def prepare_folder(path: Path) -> None:
    """Make a history's folder, which only this user may enter. Raises OSError."""
    folder = path.parent
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if {folder.lstat().st_uid, folder.stat().st_uid} != {os.geteuid()}:
        raise OSError(errno.EPERM, "its folder belongs to another user")
    if folder.stat().st_mode & 0o077:
        folder.chmod(0o700)


def open_private(path: Path, flags: int = os.O_RDWR) -> int:
    """Open a file in that folder, and create it if it is missing. Raises OSError."""
    return os.open(path, flags | os.O_CREAT | os.O_NOFOLLOW, 0o600)
