"""Binds Unix sockets safely, identifies their peers, and makes room for many connections."""

import errno
import logging
import os
import resource
import socket
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from gputop.base.suppress import log_errors

logger = logging.getLogger(__name__)

UCRED_STRUCT = struct.Struct("iII")
_MAX_OPEN_FILES = 16384


class PeerCredentials(NamedTuple):
    """The process at the other end of a Unix socket, as the kernel reports it."""

    pid: int
    uid: int
    gid: int


def read_peer_credentials(connection: socket.socket) -> PeerCredentials:
    packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, UCRED_STRUCT.size)
    return PeerCredentials(*UCRED_STRUCT.unpack(packed))


def is_trusted_uid(uid: int) -> bool:
    return uid in (0, os.geteuid())


def raise_open_file_limit() -> None:
    """Raise the soft limit, since the usual 1024 is too few for all clients or all hosts."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with log_errors(logger, "raise the limit on open files", ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MAX_OPEN_FILES)), hard))


@contextmanager
def pin_socket_file(path: str, owner: int | None = None) -> Iterator[str]:
    """Yield a path to a socket file that nobody can swap for a link while it is in use."""
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    try:
        found = os.fstat(descriptor)
        if not stat.S_ISSOCK(found.st_mode) or owner not in (None, found.st_uid):
            raise OSError(errno.ENOTSOCK, "a file is in the way")
        yield f"/proc/self/fd/{descriptor}"
    finally:
        os.close(descriptor)


def _remove_if_stale(path: str, kind: int) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(os.lstat(path).st_mode):
        raise OSError(errno.EEXIST, "a file is in the way")
    with socket.socket(socket.AF_UNIX, kind) as probe:
        probe.setblocking(False)
        if probe.connect_ex(path) != errno.ECONNREFUSED:
            raise OSError(errno.EADDRINUSE, "a collector is already running there")
    os.unlink(path)


class SocketBinding:
    """Binds a socket to a path, or to an abstract name, which begins with NUL.

    It replaces a stale socket file, and raises OSError if anything else is there.
    """

    def __init__(self, unbound: socket.socket, address: str, world_writable: bool) -> None:
        self._path = None if address.startswith("\0") else address
        if self._path:
            _remove_if_stale(address, unbound.type)
            os.fchmod(unbound.fileno(), 0o600)  # bind gives the file this mode from the start
        unbound.bind(address)
        if self._path:
            self._stat = os.lstat(address)
            if world_writable:
                with pin_socket_file(address, os.geteuid()) as name:
                    os.chmod(name, 0o666)

    def is_held(self) -> bool:
        """Return whether the file is still ours: it can be deleted, or replaced by another."""
        with log_errors(logger, "find the socket file", OSError):
            return not self._path or os.path.samestat(self._stat, os.lstat(self._path))
        return False

    def release(self) -> None:
        if self._path and self.is_held():
            with log_errors(logger, "remove the socket file", OSError):
                os.unlink(self._path)
