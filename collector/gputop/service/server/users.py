"""The other users of a shared collector: who they are, their limits, and what they are shown."""

import array
import re
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from msgspec.structs import replace

from gputop.errors.failure import GputopError
from gputop.linux.privileges import UserRights
from gputop.linux.procfs import read_proc
from gputop.linux.sockets import is_trusted_uid, read_peer_credentials
from gputop.model.snapshot import Process, Snapshot

HIDDEN_PROCESS_NOTE = "another user's, hidden from you"
_SO_PEERGROUPS = 59
_MAX_GROUPS_BYTES = 1024  # all that Python's getsockopt takes


class Quota:
    """Root is never counted, so that users cannot lock the operator out."""

    def __init__(self, what: str, each: int, in_all: int) -> None:
        self._what, self._each, self._in_all = what, each, in_all
        self._held: Counter[int] = Counter()

    def take(self, uid: int) -> None:
        if is_trusted_uid(uid):
            return
        if self._held[uid] >= self._each:
            raise GputopError("too_many", what=f"{self._what} from one user", limit=self._each)
        if self._held.total() >= self._in_all:
            raise GputopError("too_many", what=self._what, limit=self._in_all)
        self._held[uid] += 1

    def give_back(self, uid: int) -> None:
        self._held -= Counter([uid])

    @contextmanager
    def held(self, uid: int) -> Iterator[None]:
        self.take(uid)
        try:
            yield
        finally:
            self.give_back(uid)


def _has_hidepid() -> bool:
    mounts = re.findall(rb" /proc .* - proc .*", read_proc("self", "mountinfo"))
    return any(re.search(rb"hidepid=(?!0|off)", mount) for mount in mounts[-1:])


class UserQuotas:
    """`ptrace` lets them attach to their own processes where Yama forbids it."""

    def __init__(self, ptrace: bool = False) -> None:
        self.clients, self.captures = Quota("clients", 32, 512), Quota("captures", 16, 64)
        self.questions = Quota("signals and reads of environments", 4, 32)
        self.hides_processes = _has_hidepid()
        self.ptrace = ptrace

    def at(self, connection: socket.socket) -> "ClientUser":
        """With the groups that the client itself has; with none, if the kernel will not say."""
        _, uid, gid = read_peer_credentials(connection)
        groups = array.array("I")
        with suppress(OSError):
            size = _MAX_GROUPS_BYTES
            groups.frombytes(connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, size))
        return ClientUser(UserRights(uid, gid, tuple(groups), self.ptrace), self)


@dataclass(frozen=True)
class ClientUser:
    rights: UserRights
    guests: UserQuotas

    def view_of(self, snapshot: Snapshot) -> Snapshot:
        """Where /proc hides other users' processes, so does gputop. Their figures stay."""

        def shown(process: Process) -> Process:
            if process.uid in (self.rights.uid, None):
                return process
            names = (
                "user",
                "uid",
                "command",
                "slurm_job",
                "container",
                "pod",
                "parent_pid",
                "rank",
            )
            return replace(process, **dict.fromkeys(names), note=HIDDEN_PROCESS_NOTE)

        if not self.guests.hides_processes:
            return snapshot
        ancestors = tuple(p for p in snapshot.ancestors if p.uid == self.rights.uid)
        processes = tuple(map(shown, snapshot.processes))
        return replace(snapshot, processes=processes, ancestors=ancestors)
