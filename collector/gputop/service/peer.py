"""The collector's side of one connection."""

import asyncio
import socket
import threading
import time
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError
from contextlib import closing, suppress
from typing import Any

from msgspec.structs import replace

from gputop import __version__
from gputop.capture.session import Events
from gputop.model.capture import LONGEST_WINDOW_NS, SHORTEST_WINDOW_NS, CaptureInfo, Chunk, Target
from gputop.model.failure import GputopError, failure
from gputop.model.units import SECOND
from gputop.service import protocol
from gputop.service.sampler import Sampler

# Blocks; yields stages, chunks and last the CaptureInfo; raises GputopError.
Tracer = Callable[[Target, int, int | None, threading.Event], Events]

STALL_S = 30.0
_SEND_BUFFER = 128 << 10


def _check(request: protocol.StartCapture) -> None:
    if not 1 <= len(request.targets) <= protocol.MOST_TARGETS:
        raise ValueError(f"a capture takes 1 to {protocol.MOST_TARGETS} processes")
    if len({target.pid for target in request.targets}) < len(request.targets):
        raise ValueError("a process is named twice")
    if not SHORTEST_WINDOW_NS <= request.duration_ns <= LONGEST_WINDOW_NS:
        raise ValueError(f"a window lasts from 1 ms to {LONGEST_WINDOW_NS // SECOND} s")
    if (request.start_ns or 0) > time.time_ns() + LONGEST_WINDOW_NS:
        raise ValueError(f"a capture starts within {LONGEST_WINDOW_NS // SECOND} s")


class Peer:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        sampler: Sampler,
        tracer: Tracer,
        captured_pids: set[int],
    ) -> None:
        self._reader, self._writer = reader, writer
        self._sampler, self._tracer, self._captured_pids = sampler, tracer, captured_pids
        self._loop = asyncio.get_running_loop()
        self._sending = asyncio.Lock()
        self._feed: asyncio.Task[None] | None = None
        self._captures: dict[tuple[int, int], threading.Event] = {}
        # With little in flight, a slow client soon gets fresh samples rather than a backlog.
        writer.transport.set_write_buffer_limits(0)
        writer.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER
        )

    async def _send(self, message: protocol.Message) -> None:
        async with self._sending:
            if self._writer.is_closing():
                raise ConnectionResetError
            self._writer.write(protocol.frame(message))
            await self._writer.drain()

    async def serve(self) -> None:
        try:
            await self._send(protocol.Hello(protocol.PROTOCOL, __version__))
            try:
                while True:
                    await self._handle(await protocol.read_request(self._reader))
            except ValueError as error:
                await self._send(protocol.Refused(failure("bad_request", cause=error)))
        except (EOFError, OSError):
            pass
        finally:
            self._sampler.want(self, None)
            if self._feed:
                self._feed.cancel()
            for cancelled in self._captures.values():
                cancelled.set()
            self._writer.transport.abort()

    async def _handle(self, request: protocol.Request) -> None:
        if isinstance(request, protocol.Subscribe):
            low, high = protocol.SHORTEST_INTERVAL_S, protocol.LONGEST_INTERVAL_S
            if not low <= request.interval_s <= high:
                raise ValueError(f"an interval is from {low:g} to {high:g} s")
            if self._feed:
                self._feed.cancel()
            self._sampler.want(self, request.interval_s)
            self._feed = asyncio.create_task(self._send_samples(request.interval_s))
        elif isinstance(request, protocol.StartCapture):
            _check(request)
            for target in request.targets:
                await self._start(request, target)
        else:
            for (number, _), cancelled in self._captures.items():
                if number == request.id:
                    cancelled.set()

    async def _send_samples(self, interval_s: float) -> None:
        with suppress(OSError):
            snapshot = await self._sampler.recent()
            while True:
                await self._send(protocol.Sample(snapshot))
                snapshot = await self._sampler.next(snapshot, interval_s)

    async def _start(self, request: protocol.StartCapture, target: Target) -> None:
        if target.pid in self._captured_pids:
            error = failure("capture_running", pid=target.pid)
            await self._send(protocol.Failed(request.id, target.pid, error))
            return
        self._captured_pids.add(target.pid)
        cancelled = self._captures[request.id, target.pid] = threading.Event()
        threading.Thread(
            target=self._capture, args=(request, target, cancelled), name="capture", daemon=True
        ).start()

    def _on_loop(self, coroutine: Coroutine[Any, Any, None]) -> None:
        try:
            asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
        except (RuntimeError, CancelledError):  # the collector is shutting down
            coroutine.close()
            raise ConnectionResetError from None

    async def _deliver(self, news: protocol.CaptureNews) -> None:
        try:
            await asyncio.wait_for(self._send(news), STALL_S)
        except asyncio.TimeoutError:  # it would keep the process from everyone else
            self._writer.transport.abort()
            raise ConnectionResetError from None

    def _capture(
        self, request: protocol.StartCapture, target: Target, cancelled: threading.Event
    ) -> None:
        """On a thread of its own. Each chunk waits for the client, so none pile up here."""
        key = request.id, target.pid
        last: protocol.Done | protocol.Failed | None = None
        try:
            tracing = self._tracer(target, request.duration_ns, request.start_ns, cancelled)
            with closing(tracing):
                for item in tracing:
                    if isinstance(item, CaptureInfo):
                        last = protocol.Done(*key, self._with_gpu_names(item))
                    elif isinstance(item, Chunk):
                        self._on_loop(self._deliver(protocol.Events(*key, item)))
                    else:
                        self._on_loop(self._deliver(protocol.Stage(*key, item)))
        except GputopError as error:
            last = protocol.Failed(*key, error.failure)
        except ConnectionError:
            pass
        except Exception as error:
            last = protocol.Failed(*key, failure("internal_error", cause=repr(error)))
        with suppress(ConnectionError):
            self._on_loop(self._finish(key, last))

    async def _finish(self, key: tuple[int, int], last: protocol.CaptureNews | None) -> None:
        del self._captures[key]
        self._captured_pids.discard(key[1])
        if last:
            await self._deliver(last)

    def _with_gpu_names(self, info: CaptureInfo) -> CaptureInfo:
        snapshot = self._sampler.latest
        if snapshot is None:
            return info
        gpus = {gpu.uuid: gpu for gpu in snapshot.gpus if gpu.uuid}
        devices = tuple(
            replace(device, name=gpu.name, gpu=gpu.index)
            if (gpu := gpus.get(device.uuid or ""))
            else device
            for device in info.devices
        )
        return replace(info, host=snapshot.host, devices=devices)
