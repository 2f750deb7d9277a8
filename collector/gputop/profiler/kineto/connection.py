"""One order's connection to the station that a job polls. With no station there, it starts one."""

import errno
import os
import select
import socket
import time
from contextlib import suppress

import msgspec

from gputop.errors.failure import GputopError
from gputop.linux.process import ProcessHandle
from gputop.linux.sockets import is_trusted_uid, pin_socket_file, read_peer_credentials
from gputop.profiler.kineto.address import (
    REQUEST_FINISHED,
    REQUEST_SOCKET_NAME,
    KinetoAddress,
    PollStatus,
    TraceRequest,
)
from gputop.profiler.kineto.poll_server import PollServer

_MAX_CONNECT_ATTEMPTS = 5  # two captures may race to start a station
_SOCKET_TIMEOUT_S = 5.0


def address_in_use_error(place: KinetoAddress, uid: int | None = None) -> GputopError:
    """`uid` is the user whose gputop has it."""
    holder = f"The gputop of uid {uid}" if uid else "Another program, most likely dynolog,"
    return GputopError("kineto_name_taken", holder=holder, place=place)


def not_polling_error(job: ProcessHandle, cause: str, fix: str) -> GputopError:
    return GputopError("kineto_not_polling", pid=job.pid, cause=cause, fix=fix.split("\n"))


def _check_reachable(job: ProcessHandle, place: KinetoAddress) -> None:
    """That the job would hear a station of this process."""
    if not place.folder:
        if not os.path.samefile(job.proc / "ns/net", "/proc/self/ns/net"):
            raise not_polling_error(
                job,
                "it is in another network namespace, as in a container",
                "Start it with gputop run --kineto, or run gputop inside the container. Or set "
                "KINETO_IPC_SOCKET_DIR for the job and for gputop serve, to a folder that both "
                "have at the same path.",
            )
        return
    with suppress(OSError), job.folder(place.folder) as theirs:
        if os.path.isabs(place.folder) and os.path.samestat(
            os.fstat(theirs), os.stat(place.folder)
        ):
            return
    raise not_polling_error(
        job,
        f"it polls in {place.folder}, which is missing or is another folder here",
        "KINETO_IPC_SOCKET_DIR must be the full path of a folder that the job and gputop both "
        "have at that path. gputop run --kineto makes one.",
    )


def _try_connect(job: ProcessHandle, place: KinetoAddress) -> socket.socket | None:
    if not place.folder:
        _check_reachable(job, place)
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(_SOCKET_TIMEOUT_S)
    with suppress(OSError):
        if not place.folder:
            connection.connect(place.orders)
            return connection
        with (
            job.folder(place.folder) as folder,
            pin_socket_file(f"/proc/self/fd/{folder}/{REQUEST_SOCKET_NAME}") as name,
        ):
            connection.connect(name)
            return connection
    connection.close()
    return None


def has_poll_server(job: ProcessHandle, place: KinetoAddress) -> bool:
    """Raises if it has none and could get none."""
    if connection := _try_connect(job, place):
        with connection:
            if not is_trusted_uid(uid := read_peer_credentials(connection).uid):
                raise address_in_use_error(place, uid)
        return True
    _check_reachable(job, place)
    if place.folder and os.path.islink(place.polls):
        return False
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        if probe.connect_ex(place.polls) == 0:  # which sends nothing
            raise address_in_use_error(place)
    return False


class RequestConnection:
    def __init__(self, job: ProcessHandle, place: KinetoAddress, order: TraceRequest) -> None:
        self._job, self._place, self._order = job, place, order
        self._socket: socket.socket | None = None
        self._station: PollServer | None = None
        self._unread = b""
        self.stranger: int | None = None  # the user whose gputop has the name, if not ours

    def _reach(self) -> socket.socket:
        for _ in range(_MAX_CONNECT_ATTEMPTS):
            if connection := _try_connect(self._job, self._place):
                return connection
            _check_reachable(self._job, self._place)
            try:
                self._station = PollServer(self._place)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    cause = f"gputop cannot listen at {self._place} ({error.strerror or error})"
                    fix = "Make that folder writable for you, or use gputop run --kineto."
                    raise not_polling_error(self._job, cause, fix) from None
                time.sleep(0.02)
        raise address_in_use_error(self._place)

    def open(self) -> None:
        """Does nothing while it is open."""
        if self._socket:
            return
        connection = self._reach()
        uid = read_peer_credentials(connection).uid
        self.stranger = None if is_trusted_uid(uid) else uid
        if self.stranger is not None:
            connection.close()
            time.sleep(0.2)
            return
        self._socket, self._unread = connection, b""
        with suppress(OSError):
            connection.sendall(msgspec.json.encode(self._order) + b"\n")

    def listen(self, seconds: float) -> list[PollStatus]:
        if not self._socket:
            time.sleep(seconds)
            return []
        waiting = select.poll()
        waiting.register(self._socket, select.POLLIN)
        if not waiting.poll(seconds * 1000):
            return []
        received = b""
        with suppress(OSError):
            received = self._socket.recv(1 << 16)
        if not received:
            self.close()
        *lines, self._unread = (self._unread + received).split(b"\n")
        news = [msgspec.json.decode(line, type=PollStatus) for line in lines]
        if refusal := next((heard.refusal for heard in news if heard.refusal), None):
            raise GputopError(refusal)
        return news

    def close(self, settled: bool = False) -> None:
        if self._socket:
            with self._socket, suppress(OSError):
                self._socket.sendall(REQUEST_FINISHED * settled)
                self._socket.shutdown(socket.SHUT_WR)
                while self._socket.recv(1 << 16):  # so that the next order finds this one gone
                    pass
        if self._station:
            self._station.retire()
        self._socket = self._station = None
