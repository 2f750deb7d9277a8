"""The other users of a shared collector: who they are, their limits, and what they are shown."""

import array
import logging
import re
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar, cast

from msgspec.structs import replace

from gputop.base.suppress import log_errors
from gputop.errors.failure import GputopError
from gputop.linux.privileges import UserRights
from gputop.linux.procfs import read_proc
from gputop.linux.sockets import is_trusted_uid, read_peer_credentials
from gputop.model.ending import EndedProcess
from gputop.model.past import PastEvent, PastProcess, Private
from gputop.model.slowdown import Figure, Slowdown
from gputop.model.snapshot import Event, Process, Snapshot

logger = logging.getLogger(__name__)

_RecordT = TypeVar("_RecordT", Process, EndedProcess, PastProcess)

HIDDEN_PROCESS_NOTE = "another user's, hidden from you"
_HIDDEN_FIELDS = (
    *("user", "uid", "command", "job", "slurm_job", "container", "pod", "parent_pid"),
    *("rank", "world_size", "rank_group"),
)
_SO_PEERGROUPS = 59
_MAX_GROUPS_BYTES = 1024  # all that Python's getsockopt takes


class Quota:
    """Limits how many of something users hold. Root is exempt, so users cannot lock it out."""

    def __init__(self, label: str, *, max_per_user: int, max_total: int) -> None:
        self._label = label
        self._max_per_user = max_per_user
        self._max_total = max_total
        self._held: Counter[int] = Counter()

    def acquire(self, uid: int) -> None:
        """Take one for the user. Raises GputopError at a limit."""
        if is_trusted_uid(uid):
            return
        if self._held[uid] >= self._max_per_user:
            what = f"{self._label} from one user"
            raise GputopError("too_many", what=what, limit=self._max_per_user)
        if self._held.total() >= self._max_total:
            raise GputopError("too_many", what=self._label, limit=self._max_total)
        self._held[uid] += 1

    def release(self, uid: int) -> None:
        self._held -= Counter([uid])

    @contextmanager
    def hold(self, uid: int) -> Iterator[None]:
        self.acquire(uid)
        try:
            yield
        finally:
            self.release(uid)


def _has_hidepid() -> bool:
    mounts = re.findall(rb" /proc .* - proc .*", read_proc("self", "mountinfo"))
    return any(re.search(rb"hidepid=(?!0|off)", mount) for mount in mounts[-1:])


def _hide_owner(record: _RecordT, uid: int) -> _RecordT:
    hidden = [key for key in _HIDDEN_FIELDS if record.uid != uid and hasattr(record, key)]
    return replace(record, **dict.fromkeys(hidden))


def _hide_captures(event: Event, uid: int) -> Event:
    """Leave out of another user's slowdown all that was read inside the job."""
    if not (slowdown := event.slowdown) or slowdown.uid == uid:
        return event
    public = Slowdown(fall_pct=slowdown.fall_pct, pids=slowdown.pids)
    if slowdown.figure is not Figure.STEP_TIME:
        public = replace(
            public, figure=slowdown.figure, before=slowdown.before, after=slowdown.after
        )
    no_diff = {"diff": None} if isinstance(event, PastEvent) else {}
    return replace(event, message=public.describe_for_others(), slowdown=public, **no_diff)


class UserPolicy:
    """What other users may do and see. `owners_attach` overrules Yama for their own processes."""

    def __init__(self, owners_attach: bool = False) -> None:
        self.owners_attach = owners_attach
        self.hides_processes = _has_hidepid()
        self.clients = Quota("clients", max_per_user=32, max_total=512)
        self.queries = Quota("signals and reads of environments", max_per_user=4, max_total=32)
        self.diagnoses = Quota("diagnoses", max_per_user=4, max_total=32)
        self.questions = Quota("questions about the past", max_per_user=2, max_total=8)

    def identify(self, connection: socket.socket) -> "ClientUser":
        """Return a connection's user, with the client's own groups if the kernel gives them."""
        _, uid, gid = read_peer_credentials(connection)
        groups = array.array("I")
        with log_errors(logger, "read a client's groups", OSError):
            packed = connection.getsockopt(socket.SOL_SOCKET, _SO_PEERGROUPS, _MAX_GROUPS_BYTES)
            groups.frombytes(packed)
        return ClientUser(UserRights(uid, gid, tuple(groups), ptrace=self.owners_attach), self)

    def redact(self, item: Private, uid: int = -1) -> Private:
        """Hide from that user, or from anybody, what they could not read without gputop.

        That is all that was read inside others' jobs, and where /proc hides it, who runs what.
        """
        shown: Snapshot | Event | PastProcess = item
        if isinstance(item, Snapshot):
            shown = self._redact_snapshot(item, uid)
        elif isinstance(item, Event):
            shown = self._redact_event(item, uid)
        elif isinstance(item, PastProcess) and self.hides_processes:
            shown = _hide_owner(item, uid)
        return cast(Private, shown)

    def _redact_event(self, event: Event, uid: int) -> Event:
        if (ended := event.process) and self.hides_processes:
            neighbours = tuple(replace(each, user=None) for each in ended.neighbours)
            event = replace(event, process=replace(_hide_owner(ended, uid), neighbours=neighbours))
        return _hide_captures(event, uid)

    def _redact_process(self, process: Process, uid: int) -> Process:
        if process.uid in (uid, None):
            return process
        if self.hides_processes:
            process = replace(_hide_owner(process, uid), note=HIDDEN_PROCESS_NOTE)
        return replace(process, step_ms=None) if process.step_ms else process

    def _redact_snapshot(self, snapshot: Snapshot, uid: int) -> Snapshot:
        return replace(
            snapshot,
            processes=tuple(self._redact_process(each, uid) for each in snapshot.processes),
            ancestors=tuple(
                each for each in snapshot.ancestors if each.uid == uid or not self.hides_processes
            ),
            events=tuple(self._redact_event(event, uid) for event in snapshot.events),
        )


@dataclass(frozen=True)
class ClientUser:
    """The user at the other end of a connection, who is neither root nor the collector's own."""

    rights: UserRights
    policy: UserPolicy
