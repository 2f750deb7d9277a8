"""Checks who owns a process, and reads the rights with which gputop acts for a user."""

import os
from dataclasses import dataclass

from gputop.errors.failure import GputopError
from gputop.linux.procfs import read_status

CAP_SYS_PTRACE = 1 << 19


@dataclass(frozen=True)
class UserRights:
    """The ids under which a root collector acts for a user."""

    uid: int
    gid: int
    groups: tuple[int, ...] = ()
    ptrace: bool = False  # may attach to this user's processes where Yama would forbid it


def _require_status(pid: int) -> dict[str, str]:
    if not (status := read_status(pid)):
        raise GputopError("no_such_process", pid=pid)
    return status


def check_owner(uid: int, pid: int, action: str) -> None:
    """Raise unless `uid` is root's, or the real user of the process."""
    if uid and int(_require_status(pid)["Uid"].split()[0]) != uid:
        raise GputopError("not_yours", pid=pid, action=action)


def read_rights(pid: int, action: str) -> UserRights:
    """Read the ids of a process. Raise if it has more rights than its user, as under setuid."""
    status = _require_status(pid)
    uids, gids = ([*map(int, status[key].split())] for key in ("Uid", "Gid"))
    try:
        # The kernel gives this file to root once a process has gained a privilege.
        unprivileged = os.stat(f"/proc/{pid}/mem").st_uid == uids[0]
    except OSError:
        raise GputopError("no_such_process", pid=pid) from None
    if uids[0] and not (unprivileged and len(set(uids)) == len(set(gids)) == 1):
        raise GputopError("privileged_process", pid=pid, action=action)
    return UserRights(uids[0], gids[0], tuple(map(int, status["Groups"].split())))


def check_attachable(rights: UserRights, pid: int) -> None:
    """Apply the kernel's rule for ptrace, which it skips for a holder of CAP_SYS_PTRACE."""
    check_owner(rights.uid, pid, "capture")
    target = read_rights(pid, "capture")
    capabilities = int(_require_status(pid)["CapPrm"], 16)
    # In a user namespace of its own, a process's capabilities reach nothing outside.
    if (target.uid, target.gid) != (rights.uid, rights.gid) or (
        capabilities and os.path.samefile(f"/proc/{pid}/ns/user", "/proc/self/ns/user")
    ):
        raise GputopError("privileged_process", pid=pid, action="capture")
