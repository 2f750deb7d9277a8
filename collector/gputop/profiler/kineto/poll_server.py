"""Holds the name that Kineto polls, and takes orders for traces from any gputop on the host."""

import asyncio
import atexit
import errno
import socket
import threading
from collections import Counter
from contextlib import ExitStack, closing, suppress
from typing import cast

import asyncio_dgram
import msgspec

from gputop.errors.failure import GputopError
from gputop.linux.sockets import SocketBinding, is_trusted_uid, read_peer_credentials
from gputop.profiler.kineto.address import REQUEST_FINISHED, KinetoAddress, PollStatus, TraceRequest
from gputop.profiler.kineto.config import MAX_CONFIG_BYTES, parse_config
from gputop.profiler.kineto.datagrams import PollSocket, Sender
from gputop.profiler.kineto.registry import PollerRegistry

_MAX_CONNECTIONS_PER_USER, _MAX_CONNECTIONS = 80, 512
_REQUEST_TIMEOUT_S = 5.0
_MAX_WRITE_BUFFER_BYTES = 64 << 10
_START_TIME_LINE_BYTES = 64
_SWEEP_INTERVAL_S = 2.0


class PollServer:
    """Runs on a thread of its own, since a reply is due in 40 ms. Raises OSError if it cannot."""

    def __init__(self, place: KinetoAddress) -> None:
        self.place = place
        with ExitStack() as stack:
            self._orders = stack.enter_context(socket.socket(socket.AF_UNIX))
            self._polls = stack.enter_context(PollSocket())
            self._bindings = []
            # This one first: whoever finds the other taken then knows whether gputop has it.
            for unbound, address in ((self._orders, place.orders), (self._polls, place.polls)):
                self._bindings.append(SocketBinding(unbound, address, world_writable=True))
                stack.callback(self._bindings[-1].release)
                if unbound is self._orders:
                    unbound.listen(128)
            self._held = stack.pop_all()
        self.registry = PollerRegistry(self._polls.reply)
        self._lines: Counter[int] = Counter()
        self._retiring = self._closing = False
        self._loop, self._changed = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._run, name="kineto", daemon=True)
        atexit.register(self.close)
        try:
            self._thread.start()
        except RuntimeError:  # the name must not stay taken, with nobody to answer
            atexit.unregister(self.close)
            self._held.close()
            self._loop.close()
            raise OSError(errno.EAGAIN, "no thread could be started") from None

    @property
    def running(self) -> bool:
        """It ends by itself if another program takes its files."""
        return self._thread.is_alive()

    def retire(self) -> None:
        """Give the name up once no order stands."""
        self._retiring = True
        self._wake()

    def close(self) -> None:
        self._closing = True
        self._wake()
        self._thread.join()

    def _wake(self) -> None:
        with suppress(RuntimeError):  # it has ended
            self._loop.call_soon_threadsafe(self._changed.set)

    def _run(self) -> None:
        with self._held, closing(self._loop):
            self._loop.run_until_complete(self._serve())
        atexit.unregister(self.close)

    async def _serve(self) -> None:
        stream = await asyncio_dgram.from_socket(self._polls)
        self._hearing = asyncio.create_task(self._hear(stream))
        server = await asyncio.start_unix_server(
            self._take_order, sock=self._orders.dup(), limit=8 * MAX_CONFIG_BYTES
        )
        while not (self._closing or (self._retiring and not self._lines)):
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._changed.wait(), _SWEEP_INTERVAL_S)
            self._changed.clear()
            self.registry.sweep()
            if not all(binding.is_held() for binding in self._bindings):
                break
        server.close()
        for task in (others := asyncio.all_tasks() - {asyncio.current_task()}):
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        stream.close()
        await asyncio.sleep(0)  # in which the transports close

    async def _hear(self, stream: asyncio_dgram.aio.DatagramStream) -> None:
        """Nothing here waits, so the library's queue, which has no bound, stays empty."""
        while True:
            with suppress(OSError, ValueError):
                datagram, origin = await stream.recv()
                if self.place.is_client((sender := cast(Sender, origin)).address):
                    self.registry.handle_datagram(datagram, sender)

    async def _take_order(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        def tell(heard: PollStatus) -> None:
            if writer.transport.get_write_buffer_size() > _MAX_WRITE_BUFFER_BYTES:
                writer.transport.abort()
            elif not writer.is_closing():
                writer.write(msgspec.json.encode(heard) + b"\n")

        uid = read_peer_credentials(writer.get_extra_info("socket")).uid
        self._lines[uid] += 1
        try:
            crowded = self._lines.total() > _MAX_CONNECTIONS and not is_trusted_uid(uid)
            if self._lines[uid] > _MAX_CONNECTIONS_PER_USER or crowded:
                raise GputopError("too_many", what="captures", limit=_MAX_CONNECTIONS_PER_USER)
            line = await asyncio.wait_for(reader.readline(), _REQUEST_TIMEOUT_S)
            order = msgspec.json.decode(line, type=TraceRequest)
            parse_config(order.config + " " * _START_TIME_LINE_BYTES)
            pid, last = self.registry.place(order, uid, tell), b""
            try:
                last = await reader.readline()
            finally:
                self.registry.withdraw(pid, last == REQUEST_FINISHED)
        except GputopError as error:
            tell(PollStatus(refusal=error.failure))
        except (OSError, ValueError, asyncio.TimeoutError, asyncio.CancelledError):
            pass  # it costs only its sender
        finally:
            self._lines -= Counter([uid])
            writer.close()
            if self._retiring:
                self._changed.set()
