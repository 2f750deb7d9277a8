"""One order's connection to the station that a job polls. With no station there, it starts one."""

import errno
import os
import select
import socket
import time
from contextlib import suppress

import msgspec

from gputop.errors.failure import GputopError
from gputop.linux.process import Job
from gputop.linux.sockets import is_trusted, peer_of, pinned
from gputop.profiler.kineto.address import ORDERS_FILE, SETTLED, Heard, Order, Place
from gputop.profiler.kineto.poll_server import Station

_TRIES = 5  # two captures may race to start a station
_PATIENCE_S = 5.0


def name_taken(place: Place, uid: int | None = None) -> GputopError:
    """`uid` is the user whose gputop has it."""
    holder = f"The gputop of uid {uid}" if uid else "Another program, most likely dynolog,"
    return GputopError("kineto_name_taken", holder=holder, place=place)


def unheard(job: Job, cause: str, fix: str) -> GputopError:
    return GputopError("kineto_not_polling", pid=job.pid, cause=cause, fix=fix.split("\n"))


def _check_reach(job: Job, place: Place) -> None:
    """That the job would hear a station of this process."""
    if not place.folder:
        if not os.path.samefile(job.proc / "ns/net", "/proc/self/ns/net"):
            raise unheard(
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
    raise unheard(
        job,
        f"it polls in {place.folder}, which is missing or is another folder here",
        "KINETO_IPC_SOCKET_DIR must be the full path of a folder that the job and gputop both "
        "have at that path. gputop run --kineto makes one.",
    )


def _dial(job: Job, place: Place) -> socket.socket | None:
    if not place.folder:
        _check_reach(job, place)
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(_PATIENCE_S)
    with suppress(OSError):
        if not place.folder:
            connection.connect(place.orders)
            return connection
        with (
            job.folder(place.folder) as folder,
            pinned(f"/proc/self/fd/{folder}/{ORDERS_FILE}") as name,
        ):
            connection.connect(name)
            return connection
    connection.close()
    return None


def has_station(job: Job, place: Place) -> bool:
    """Raises if it has none and could get none."""
    if connection := _dial(job, place):
        with connection:
            if not is_trusted(uid := peer_of(connection).uid):
                raise name_taken(place, uid)
        return True
    _check_reach(job, place)
    if place.folder and os.path.islink(place.polls):
        return False
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        if probe.connect_ex(place.polls) == 0:  # which sends nothing
            raise name_taken(place)
    return False


class Line:
    def __init__(self, job: Job, place: Place, order: Order) -> None:
        self._job, self._place, self._order = job, place, order
        self._socket: socket.socket | None = None
        self._station: Station | None = None
        self._unread = b""
        self.stranger: int | None = None  # the user whose gputop has the name, if not ours

    def _reach(self) -> socket.socket:
        for _ in range(_TRIES):
            if connection := _dial(self._job, self._place):
                return connection
            _check_reach(self._job, self._place)
            try:
                self._station = Station(self._place)
            except OSError as error:
                if error.errno != errno.EADDRINUSE:
                    cause = f"gputop cannot listen at {self._place} ({error.strerror or error})"
                    fix = "Make that folder writable for you, or use gputop run --kineto."
                    raise unheard(self._job, cause, fix) from None
                time.sleep(0.02)
        raise name_taken(self._place)

    def open(self) -> None:
        """Does nothing while it is open."""
        if self._socket:
            return
        connection = self._reach()
        uid = peer_of(connection).uid
        self.stranger = None if is_trusted(uid) else uid
        if self.stranger is not None:
            connection.close()
            time.sleep(0.2)
            return
        self._socket, self._unread = connection, b""
        with suppress(OSError):
            connection.sendall(msgspec.json.encode(self._order) + b"\n")

    def listen(self, seconds: float) -> list[Heard]:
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
        news = [msgspec.json.decode(line, type=Heard) for line in lines]
        if refusal := next((heard.refusal for heard in news if heard.refusal), None):
            raise GputopError(refusal)
        return news

    def close(self, settled: bool = False) -> None:
        if self._socket:
            with self._socket, suppress(OSError):
                self._socket.sendall(SETTLED * settled)
                self._socket.shutdown(socket.SHUT_WR)
                while self._socket.recv(1 << 16):  # so that the next order finds this one gone
                    pass
        if self._station:
            self._station.retire()
        self._socket = self._station = None
