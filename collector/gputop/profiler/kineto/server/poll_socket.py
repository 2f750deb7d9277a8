"""The socket that Kineto polls, which tells who sent each datagram and when."""

import array
import errno
import logging
import os
import socket
import struct
import time
from typing import Any, NamedTuple

from gputop.base.suppress import log_errors
from gputop.linux.sockets import UCRED_STRUCT, pin_socket_file
from gputop.profiler.kineto.server.wire import MAX_DATAGRAM_BYTES

logger = logging.getLogger(__name__)

_SO_TIMESTAMP = 29
_TIMEVAL = struct.Struct("ll")
_ANCILLARY_BYTES = socket.CMSG_SPACE(_TIMEVAL.size) + socket.CMSG_SPACE(UCRED_STRUCT.size)
_SEND_BUFFER_BYTES = 16 << 20


class Sender(NamedTuple):
    """Who sent a datagram, according to the kernel, and when."""

    address: Any
    pid: int  # 0 if it is outside our pid namespace
    uid: int
    sent_s: float


class PollSocket(socket.socket):
    """A datagram socket whose `recvfrom` gives a `Sender`, as asyncio-dgram drops credentials."""

    def __init__(self) -> None:
        super().__init__(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.setblocking(False)
        self.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMP, 1)
        self.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)

    def recvfrom(self, *_: int) -> tuple[bytes, Sender]:
        data, ancillary, flags, address = self.recvmsg(MAX_DATAGRAM_BYTES, _ANCILLARY_BYTES)
        found = {kind: content for _, kind, content in ancillary}
        for descriptor in array.array("i", found.get(socket.SCM_RIGHTS, b"")):
            os.close(descriptor)
        pid, uid, _gid = UCRED_STRUCT.unpack(found[socket.SCM_CREDENTIALS])
        sent_s = time.time()
        if _SO_TIMESTAMP in found:
            seconds, microseconds = _TIMEVAL.unpack(found[_SO_TIMESTAMP])
            sent_s = seconds + microseconds / 1e6
        return b"" if flags & socket.MSG_TRUNC else data, Sender(address, pid, uid, sent_s)

    def reply(self, sender: Sender, datagram: bytes) -> bool:
        """Send without waiting, and return whether it went.

        asyncio-dgram's own send would hold up every job behind one whose queue is full.
        """
        with log_errors(logger, "reply to a poll", OSError):
            if isinstance(sender.address, str):
                # The sender chose this path, and could have made it a link to root's sockets.
                with pin_socket_file(sender.address, sender.uid) as name:
                    self.sendto(datagram, name)
            else:
                self._send_abstract(datagram, sender.address)
            return True
        return False

    def _send_abstract(self, datagram: bytes, address: bytes) -> None:
        """Send to an abstract address, by a spare socket if unread replies fill our buffer."""
        try:
            self.sendto(datagram, address)
        except OSError as error:
            if error.errno != errno.EAGAIN:
                raise
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as spare:
                spare.bind("")  # an abstract name, which is all that Kineto asks of the sender
                spare.sendto(datagram, socket.MSG_DONTWAIT, address)
