"""The socket that Kineto polls, which tells who sent each datagram and when."""

import array
import errno
import os
import socket
import struct
import time
from contextlib import suppress
from typing import Any, NamedTuple

from gputop.linux.sockets import CREDENTIALS, pinned
from gputop.profiler.kineto.wire import LARGEST_DATAGRAM

_SO_TIMESTAMP = 29
_TIME = struct.Struct("ll")
_EXTRAS = socket.CMSG_SPACE(_TIME.size) + socket.CMSG_SPACE(CREDENTIALS.size)
_SEND_BUFFER = 16 << 20


class Sender(NamedTuple):
    address: Any
    pid: int  # 0 if it is outside our pid namespace
    uid: int
    sent_s: float


class PollSocket(socket.socket):
    """asyncio-dgram drops credentials, so `recvfrom` gives them in place of the address."""

    def __init__(self) -> None:
        super().__init__(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.setblocking(False)
        self.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
        self.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER)

    def recvfrom(self, *_: int) -> tuple[bytes, Sender]:
        data, extras, flags, address = self.recvmsg(LARGEST_DATAGRAM, _EXTRAS)
        found = {kind: content for _, kind, content in extras}
        for descriptor in array.array("i", found.get(socket.SCM_RIGHTS, b"")):
            os.close(descriptor)
        pid, uid, _gid = CREDENTIALS.unpack(found[socket.SCM_CREDENTIALS])
        sent_s = time.time()
        if _SO_TIMESTAMP in found:
            seconds, microseconds = _TIME.unpack(found[_SO_TIMESTAMP])
            sent_s = seconds + microseconds / 1e6
        return b"" if flags & socket.MSG_TRUNC else data, Sender(address, pid, uid, sent_s)

    def reply(self, sender: Sender, datagram: bytes) -> bool:
        """Never waits. The library's own send would, for every job, behind one that is full."""
        with suppress(OSError):
            if isinstance(sender.address, str):
                # The sender chose this path, and could have made it a link to root's sockets.
                with pinned(sender.address, sender.uid) as name:
                    self.sendto(datagram, name)
            else:
                self._send_abstract(datagram, sender.address)
            return True
        return False

    def _send_abstract(self, datagram: bytes, address: bytes) -> None:
        """Replies that nobody reads count against our buffer. A spare socket has one of its own."""
        try:
            self.sendto(datagram, address)
        except OSError as error:
            if error.errno != errno.EAGAIN:
                raise
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as spare:
                spare.bind("")  # an abstract name, which is all that Kineto asks of the sender
                spare.sendto(datagram, socket.MSG_DONTWAIT, address)
