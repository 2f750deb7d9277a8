"""Listens where Kineto polls, and takes trace requests from any gputop on the host."""

import asyncio
import atexit
import errno
import logging
import socket
import threading
from collections import Counter
from contextlib import ExitStack, closing, suppress
from typing import cast

import asyncio_dgram
import msgspec

from gputop.base.suppress import log_errors
from gputop.base.timeouts import wait_for
from gputop.errors.failure import GputopError
from gputop.linux.sockets import SocketBinding, is_trusted_uid, read_peer_credentials
from gputop.profiler.kineto.address import REQUEST_FINISHED, KinetoAddress, PollStatus, TraceRequest
from gputop.profiler.kineto.config import MAX_CONFIG_BYTES, parse_config
from gputop.profiler.kineto.server.poll_socket import PollSocket, Sender
from gputop.profiler.kineto.server.registry import PollerRegistry

logger = logging.getLogger(__name__)

_MAX_CONNECTIONS_PER_USER, _MAX_CONNECTIONS = 80, 512
_REQUEST_TIMEOUT_S = 5.0
_MAX_WRITE_BUFFER_BYTES = 64 << 10
_START_TIME_LINE_BYTES = 64
_SWEEP_INTERVAL_S = 2.0


class PollServer:
    """Answers polls on its own thread, since a reply is due in 40 ms.

    Raises OSError if it cannot bind its addresses or start that thread.
    """

    def __init__(self, address: KinetoAddress) -> None:
        self.address = address
        with ExitStack() as stack:
            self._request_socket = stack.enter_context(socket.socket(socket.AF_UNIX))
            self._poll_socket = stack.enter_context(PollSocket())
            self._bindings: list[SocketBinding] = []
            # Requests first: whoever finds the poll address taken can then tell if gputop has it.
            self._bind(self._request_socket, address.request_socket, stack)
            self._request_socket.listen(128)
            self._bind(self._poll_socket, address.poll_socket, stack)
            self._resources = stack.pop_all()
        self.registry = PollerRegistry(self._poll_socket.reply)
        self._connections: Counter[int] = Counter()
        self._close_when_idle = self._closing = False
        self._loop = asyncio.new_event_loop()
        self._changed = asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="kineto", daemon=True)
        atexit.register(self.close)
        try:
            self._thread.start()
        except RuntimeError:  # the name must not stay taken, with nobody to answer
            atexit.unregister(self.close)
            self._resources.close()
            self._loop.close()
            raise OSError(errno.EAGAIN, "no thread could be started") from None

    def _bind(self, unbound: socket.socket, name: str, stack: ExitStack) -> None:
        self._bindings.append(SocketBinding(unbound, name, world_writable=True))
        stack.callback(self._bindings[-1].release)

    @property
    def is_running(self) -> bool:
        """Whether it still answers. It stops by itself if its socket files are taken or removed."""
        return self._thread.is_alive()

    def close_when_idle(self) -> None:
        """Stop once no client is connected."""
        self._close_when_idle = True
        self._wake()

    def close(self) -> None:
        self._closing = True
        self._wake()
        self._thread.join()

    def _wake(self) -> None:
        with suppress(RuntimeError):  # it has ended
            self._loop.call_soon_threadsafe(self._changed.set)

    def _run(self) -> None:
        with self._resources, closing(self._loop):
            self._loop.run_until_complete(self._serve())
        atexit.unregister(self.close)

    async def _serve(self) -> None:
        stream = await asyncio_dgram.from_socket(self._poll_socket)
        self._receiver = asyncio.create_task(self._receive_polls(stream))
        server = await asyncio.start_unix_server(
            self._serve_client, sock=self._request_socket.dup(), limit=8 * MAX_CONFIG_BYTES
        )
        while not (self._closing or (self._close_when_idle and not self._connections)):
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _SWEEP_INTERVAL_S)
            self._changed.clear()
            self.registry.drop_stale()
            if not all(binding.is_held() for binding in self._bindings):
                break
        server.close()
        for task in (others := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        stream.close()
        await asyncio.sleep(0)  # in which the transports close

    async def _receive_polls(self, stream: asyncio_dgram.aio.DatagramStream) -> None:
        """Handle each datagram. Nothing waits, so the library's unbounded queue stays empty."""
        while True:
            with log_errors(logger, "handle a poll", OSError, ValueError):
                datagram, origin = await stream.recv()
                if self.address.is_client((sender := cast(Sender, origin)).address):
                    self.registry.handle_datagram(datagram, sender)

    async def _serve_client(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        def send_status(status: PollStatus) -> None:
            if writer.transport.get_write_buffer_size() > _MAX_WRITE_BUFFER_BYTES:
                writer.transport.abort()
            elif not writer.is_closing():
                writer.write(msgspec.json.encode(status) + b"\n")

        uid = read_peer_credentials(writer.get_extra_info("socket")).uid
        self._connections[uid] += 1
        try:
            crowded = self._connections.total() > _MAX_CONNECTIONS and not is_trusted_uid(uid)
            if self._connections[uid] > _MAX_CONNECTIONS_PER_USER or crowded:
                raise GputopError("too_many", what="captures", limit=_MAX_CONNECTIONS_PER_USER)
            line = await wait_for(reader.readline(), _REQUEST_TIMEOUT_S)
            request = msgspec.json.decode(line, type=TraceRequest)
            parse_config(request.config + " " * _START_TIME_LINE_BYTES)
            pid = self.registry.add_request(request, uid, send_status)
            last = b""
            try:
                last = await reader.readline()
            finally:
                self.registry.remove_request(pid, last == REQUEST_FINISHED)
        except GputopError as error:
            send_status(PollStatus(refusal=error.failure))
        except (OSError, ValueError, asyncio.TimeoutError, asyncio.CancelledError) as error:
            logger.debug("Dropped a request of uid %d: %r", uid, error)
        finally:
            self._connections -= Counter([uid])
            writer.close()
            if self._close_when_idle:
                self._changed.set()
