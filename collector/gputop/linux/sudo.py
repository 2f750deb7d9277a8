"""Accesses files as the user who ran sudo, so that they belong to that user."""

import ctypes
import errno
import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

_libc = ctypes.CDLL(None)
_IDS_REFUSED_CAUSE = "root may not act as the user who ran sudo (unset SUDO_UID to act as root)"


@dataclass(frozen=True)
class SudoUser:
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


def set_fs_ids(uid: int, gid: int, cause: str = _IDS_REFUSED_CAUSE) -> None:
    """Set this thread's ids for file access. Unlike seteuid, it leaves the other threads root."""
    for set_id, wanted in ((_libc.setfsgid, gid), (_libc.setfsuid, uid)):
        set_id(ctypes.c_uint(wanted))
        # These calls report no failure. Given -1, they only return the id that is in force.
        if set_id(-1) % 2**32 != wanted:
            raise OSError(errno.EPERM, cause)


def _is_in_folder_of(user: SudoUser, path: Path) -> bool:
    """Return whether the user owns the nearest folder above `path`, or one with a link on its way.

    Folders that do not exist yet are passed over.
    """
    with suppress(PermissionError):  # they may not even look
        folders = path.absolute().parents
        if any(os.path.islink(each) and each.parent.stat().st_uid == user.uid for each in folders):
            return True
        for folder in folders:
            with suppress(FileNotFoundError, NotADirectoryError):
                return folder.stat().st_uid == user.uid
    return False


@contextmanager
def as_sudo_user(path: Path) -> Iterator[None]:
    """Give this thread the sudo user's rights over files and no more, if `path` is in their folder.

    Root may have none in a home on NFS, and must not be led elsewhere by a link in it.
    Raises OSError if the system refuses.
    """
    if (user := sudo_user()) is None:
        yield
        return
    try:
        set_fs_ids(user.uid, user.gid)
        if not _is_in_folder_of(user, path):
            set_fs_ids(os.geteuid(), os.getegid())
        yield
    finally:
        set_fs_ids(os.geteuid(), os.getegid())
