"""Unix sockets: binding one without taking another's place, and who is at the other end."""

import errno
import os
import socket
import stat
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

UCRED_STRUCT = struct.Struct("iII")


class PeerCredentials(NamedTuple):
    pid: int
    uid: int
    gid: int


def read_peer_credentials(connection: socket.socket) -> PeerCredentials:
    packed = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, UCRED_STRUCT.size)
    return PeerCredentials(*UCRED_STRUCT.unpack(packed))


def is_trusted_uid(uid: int) -> bool:
    return uid in (0, os.geteuid())


@contextmanager
def pin_socket_file(path: str, owner: int | None = None) -> Iterator[str]:
    """A name for a socket file, which cannot be swapped for a link meanwhile."""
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
    """A socket's hold on a path, or on an abstract name, which begins with NUL. Raises OSError."""

    def __init__(self, unbound: socket.socket, address: str, world_writable: bool) -> None:
        self._path = None if address.startswith("\0") else address
        if self._path:
            _remove_if_stale(address, unbound.type)
            os.fchmod(unbound.fileno(), 0o600)  # bind gives the file this mode from the start
        unbound.bind(address)
        if self._path:
            self._file = os.lstat(address)
            if world_writable:
                with pin_socket_file(address, os.geteuid()) as name:
                    os.chmod(name, 0o666)

    def is_held(self) -> bool:
        """A file can be deleted, or replaced by another program's."""
        with suppress(OSError):
            return not self._path or os.path.samestat(self._file, os.lstat(self._path))
        return False

    def release(self) -> None:
        if self._path and self.is_held():
            with suppress(OSError):
                os.unlink(self._path)
