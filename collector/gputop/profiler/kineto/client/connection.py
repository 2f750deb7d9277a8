"""Sends one trace request to the server that answers a job's polls, starting one if need be."""

import errno
import logging
import os
import select
import socket
import time

import msgspec

from gputop.base.suppress import log_errors
from gputop.errors.failure import GputopError
from gputop.linux.process import ProcessHandle
from gputop.linux.sockets import is_trusted_uid, pin_socket_file, read_peer_credentials
from gputop.profiler.kineto.address import REQUEST_FINISHED, KinetoAddress, PollStatus, TraceRequest
from gputop.profiler.kineto.server.poll_server import PollServer

logger = logging.getLogger(__name__)

_MAX_CONNECT_ATTEMPTS = 5  # two captures may race to start a server
_SOCKET_TIMEOUT_S = 5.0


def address_in_use_error(address: KinetoAddress, uid: int | None = None) -> GputopError:
    """Report that the poll address is taken: by the gputop of `uid`, or by another program."""
    holder = f"The gputop of uid {uid}" if uid else "Another program, most likely dynolog,"
    return GputopError("kineto_name_taken", holder=holder, place=address)


def not_polling_error(job: ProcessHandle, cause: str, fix: str) -> GputopError:
    return GputopError("kineto_not_polling", pid=job.pid, cause=cause, fix=fix.split("\n"))


def _check_reachable(job: ProcessHandle, address: KinetoAddress) -> None:
    """Raise unless the job's polls would reach a server in this process."""
    if not address.folder:
        if not os.path.samefile(job.proc / "ns/net", "/proc/self/ns/net"):
            raise not_polling_error(
                job,
                "it is in another network namespace, as in a container",
                "Start it with gputop run --kineto, or run gputop inside the container. Or set "
                "KINETO_IPC_SOCKET_DIR for the job and for gputop serve, to a folder that both "
                "have at the same path.",
            )
        return
    with (
        log_errors(logger, "open the poll folder", OSError),
        job.open_folder(address.folder) as theirs,
    ):
        is_absolute = os.path.isabs(address.folder)
        if is_absolute and os.path.samestat(os.fstat(theirs), os.stat(address.folder)):
            return
    raise not_polling_error(
        job,
        f"it polls in {address.folder}, which is missing or is another folder here",
        "KINETO_IPC_SOCKET_DIR must be the full path of a folder that the job and gputop both "
        "have at that path. gputop run --kineto makes one.",
    )


def _try_connect(job: ProcessHandle, address: KinetoAddress) -> socket.socket | None:
    if not address.folder:
        _check_reachable(job, address)
    connection = socket.socket(socket.AF_UNIX)
    connection.settimeout(_SOCKET_TIMEOUT_S)
    with log_errors(logger, "connect to a poll server", OSError):
        if not address.folder:
            connection.connect(address.request_socket)
            return connection
        with (
            job.open_folder(address.folder) as folder,
            pin_socket_file(KinetoAddress(f"/proc/self/fd/{folder}").request_socket) as name,
        ):
            connection.connect(name)
            return connection
    connection.close()
    return None


def has_poll_server(job: ProcessHandle, address: KinetoAddress) -> bool:
    """Return whether a gputop answers the job's polls. Raises if none does and none could."""
    if connection := _try_connect(job, address):
        with connection:
            if not is_trusted_uid(uid := read_peer_credentials(connection).uid):
                raise address_in_use_error(address, uid)
        return True
    _check_reachable(job, address)
    if address.folder and os.path.islink(address.poll_socket):
        return False
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
        if probe.connect_ex(address.poll_socket) == 0:  # which sends nothing
            raise address_in_use_error(address)
    return False


class RequestConnection:
    """One request's connection to the poll server. Closing it withdraws the request."""

    def __init__(self, job: ProcessHandle, address: KinetoAddress, request: TraceRequest) -> None:
        self._job = job
        self._address = address
        self._request = request
        self._socket: socket.socket | None = None
        self._server: PollServer | None = None
        self._buffer = b""
        self.foreign_uid: int | None = None  # an untrusted user whose gputop has the address

    def _connect_or_start_server(self) -> socket.socket:
        for _ in range(_MAX_CONNECT_ATTEMPTS):
            if connection := _try_connect(self._job, self._address):
                return connection
            _check_reachable(self._job, self._address)
            try:
                self._server = PollServer(self._address)
            except OSError as error:
                # ENOENT: another gputop, which is starting too, has removed the socket's file.
                if error.errno not in (errno.EADDRINUSE, errno.ENOENT):
                    cause = f"gputop cannot listen at {self._address} ({error.strerror or error})"
                    fix = "Make that folder writable for you, or use gputop run --kineto."
                    raise not_polling_error(self._job, cause, fix) from None
                time.sleep(0.02)
        raise address_in_use_error(self._address)

    def open(self) -> None:
        """Connect and send the request, unless already open or `foreign_uid` has the address."""
        if self._socket:
            return
        connection = self._connect_or_start_server()
        uid = read_peer_credentials(connection).uid
        self.foreign_uid = None if is_trusted_uid(uid) else uid
        if self.foreign_uid is not None:
            connection.close()
            time.sleep(0.2)
            return
        self._socket = connection
        self._buffer = b""
        with log_errors(logger, "send a trace request", OSError):
            connection.sendall(msgspec.json.encode(self._request) + b"\n")

    def listen(self, seconds: float) -> list[PollStatus]:
        """Wait up to this long for statuses. Raises GputopError if the server refuses."""
        if not self._socket:
            time.sleep(seconds)
            return []
        poller = select.poll()
        poller.register(self._socket, select.POLLIN)
        if not poller.poll(seconds * 1000):
            return []
        received = b""
        with log_errors(logger, "read from the poll server", OSError):
            received = self._socket.recv(1 << 16)
        if not received:
            self.close()
        *lines, self._buffer = (self._buffer + received).split(b"\n")
        statuses = [msgspec.json.decode(line, type=PollStatus) for line in lines]
        if refusal := next((status.refusal for status in statuses if status.refusal), None):
            raise GputopError(refusal)
        return statuses

    def close(self, finished: bool = False) -> None:
        """Withdraw the request. `finished` says that the job is no longer working on it."""
        if self._socket:
            with self._socket, log_errors(logger, "withdraw a trace request", OSError):
                self._socket.sendall(REQUEST_FINISHED if finished else b"")
                self._socket.shutdown(socket.SHUT_WR)
                while self._socket.recv(1 << 16):  # so that the next request finds this one gone
                    pass
        if self._server:
            self._server.close_when_idle()
        self._socket = self._server = None
