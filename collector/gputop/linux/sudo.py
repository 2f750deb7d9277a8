"""Accesses files as the user who ran sudo, so that they belong to that user."""

import ctypes
import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_libc = ctypes.CDLL(None)


@dataclass(frozen=True)
class SudoUser:
    """The user who ran sudo."""

    uid: int
    gid: int
    home: Path | None


def sudo_user() -> SudoUser | None:
    """Return the user who ran sudo, or None unless this is root by way of sudo."""
    uid, gid = os.environ.get("SUDO_UID", ""), os.environ.get("SUDO_GID", "")
    if os.geteuid() or not (uid.isdecimal() and gid.isdecimal() and 0 < int(uid) < 2**32 - 1):
        return None
    home = os.environ.get("SUDO_HOME")
    with suppress(KeyError):  # the user has no entry
        home = home or pwd.getpwuid(int(uid)).pw_dir
    return SudoUser(int(uid), int(gid) % 2**32, Path(home) if home else None)


def _set_fs_ids(uid: int, gid: int) -> None:
    # Unlike seteuid, these leave the other threads root, and their captures running.
    _libc.setfsgid(ctypes.c_uint(gid))
    _libc.setfsuid(ctypes.c_uint(uid))


def _parent_owner_uid(path: Path) -> int | None:
    """Return the owner of the nearest folder above `path` that exists."""
    for folder in path.absolute().parents:
        with suppress(FileNotFoundError, NotADirectoryError):
            return folder.stat().st_uid
    return None


@contextmanager
def access_files_as(user: SudoUser | None, path: Path) -> Iterator[None]:
    """Give this thread the user's rights over files and no more, if `path` is in their folder.

    Root may have none in a home on NFS, and must not be led elsewhere by a link in it.
    """
    if user is None:
        yield
        return
    _set_fs_ids(user.uid, user.gid)
    try:
        try:
            theirs = _parent_owner_uid(path) == user.uid
        except PermissionError:
            theirs = False
        if not theirs:
            _set_fs_ids(os.geteuid(), os.getegid())
        yield
    finally:
        _set_fs_ids(os.geteuid(), os.getegid())
