"""Whose a process is, and the rights with which gputop acts for a user."""

import os
from dataclasses import dataclass
from pathlib import Path

from gputop.errors.failure import GputopError
from gputop.linux.procfs import parse_status

CAP_SYS_PTRACE = 1 << 19


@dataclass(frozen=True)
class UserRights:
    uid: int
    gid: int
    groups: tuple[int, ...] = ()
    ptrace: bool = False  # may attach to this user's processes where Yama would forbid it


def _read_status(pid: int) -> dict[str, str]:
    try:
        return parse_status(Path(f"/proc/{pid}/status").read_bytes())
    except OSError:
        raise GputopError("no_such_process", pid=pid) from None


def check_owner(uid: int, pid: int, deed: str) -> None:
    if uid and int(_read_status(pid)["Uid"].split()[0]) != uid:
        raise GputopError("not_yours", pid=pid, deed=deed)


def read_rights(pid: int, deed: str) -> UserRights:
    """Raises for a process that has more than its user gave it, as a setuid program does."""
    status = _read_status(pid)
    uids, gids = ([*map(int, status[key].split())] for key in ("Uid", "Gid"))
    try:
        # The kernel gives this file to root once a process has gained a privilege.
        ordinary = os.stat(f"/proc/{pid}/mem").st_uid == uids[0]
    except OSError:
        raise GputopError("no_such_process", pid=pid) from None
    if uids[0] and not (ordinary and len(set(uids)) == len(set(gids)) == 1):
        raise GputopError("privileged_process", pid=pid, deed=deed)
    return UserRights(uids[0], gids[0], tuple(map(int, status["Groups"].split())))


def check_attachable(rights: UserRights, pid: int) -> None:
    """The kernel's own rule for ptrace, which it skips for one who has CAP_SYS_PTRACE."""
    check_owner(rights.uid, pid, "capture")
    theirs, capable = read_rights(pid, "capture"), int(_read_status(pid)["CapPrm"], 16)
    # In a user namespace of its own, a process's capabilities reach nothing outside.
    if (theirs.uid, theirs.gid) != (rights.uid, rights.gid) or (
        capable and os.path.samefile(f"/proc/{pid}/ns/user", "/proc/self/ns/user")
    ):
        raise GputopError("privileged_process", pid=pid, deed="capture")
