"""The collector's side of one connection."""

import asyncio
import socket
import time
from collections.abc import Coroutine
from concurrent.futures import CancelledError
from contextlib import closing, nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec.structs import replace

from gputop import __version__
from gputop.base.units import SECOND, format_ns
from gputop.errors.failure import GputopError, make_failure
from gputop.linux.blocking import start_daemon_thread
from gputop.linux.privileges import check_owner
from gputop.model.capture import (
    MAX_LIVE_WINDOW_NS,
    MAX_WINDOW_NS,
    MIN_WINDOW_NS,
    Recipe,
)
from gputop.model.counters import Counting
from gputop.service import protocol
from gputop.service.server.answers import answer_query
from gputop.service.server.sampler import Sampler
from gputop.service.server.users import ClientUser

# The code of captures is a fifth of a collector's memory and start, so it loads with the first.
if TYPE_CHECKING:
    from gputop.service.server.capture_run import CaptureFunction, CaptureRun, LiveFunction

Result = TypeVar("Result")

SEND_TIMEOUT_S = 30.0
MAX_PENDING_QUERIES = 16  # about processes, that one connection may have open
_SEND_BUFFER_BYTES = 128 << 10
_GO_SENTINEL = 1 << 64  # no pid: it stays among the unready until the client's time to start


def _check_start_time(start_ns: int | None) -> None:
    if (start_ns or 0) > time.time_ns() + MAX_WINDOW_NS:
        raise ValueError(f"a capture starts within {MAX_WINDOW_NS // SECOND} s")


def _check_capture_request(request: protocol.StartRequest) -> None:
    if not 1 <= len(request.targets) <= protocol.MAX_TARGETS:
        raise ValueError(f"a capture takes 1 to {protocol.MAX_TARGETS} processes")
    if len({target.pid for target in request.targets}) < len(request.targets):
        raise ValueError("a process is named twice")
    longest = MAX_WINDOW_NS
    if isinstance(request, protocol.StartLive):
        longest = MAX_LIVE_WINDOW_NS
    else:
        _check_start_time(request.start_ns)
        (request.recipe or Recipe()).check()
        (request.counting or Counting()).check()
    if not MIN_WINDOW_NS <= request.duration_ns <= longest:
        raise ValueError(f"a window lasts from 1 ms to {format_ns(longest)}")


class ClientConnection:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        sampler: Sampler,
        tracer: "CaptureFunction | None",
        captured_pids: set[int],
        watcher: "LiveFunction | None" = None,
        guest: ClientUser | None = None,
    ) -> None:
        self._reader, self._writer = reader, writer
        self._sampler, self._tracer, self._captured_pids = sampler, tracer, captured_pids
        self._watcher, self._guest = watcher, guest
        self._rights = guest.rights if guest else None
        self._loop = asyncio.get_running_loop()
        self._sending = asyncio.Lock()
        self._signalling = asyncio.Lock()  # so that signals are sent in the order asked
        self._answering: set[asyncio.Task[None]] = set()
        self._events_sent = 0
        self._feed: asyncio.Task[None] | None = None
        self._captures: dict[tuple[int, int], CaptureRun] = {}
        # With little in flight, a slow client soon gets fresh samples rather than a backlog.
        writer.transport.set_write_buffer_limits(0)
        writer.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES
        )

    async def _send(self, message: protocol.Message) -> None:
        async with self._sending:
            if self._writer.is_closing():
                raise ConnectionResetError
            self._writer.write(protocol.encode_frame(message))
            await self._writer.drain()

    async def serve(self) -> None:
        guest = self._guest
        try:
            with guest.guests.clients.held(guest.rights.uid) if guest else nullcontext():
                await self._converse()
        except GputopError as error:
            self._writer.write(protocol.encode_frame(protocol.Refused(error.failure)))
            self._writer.close()

    async def _converse(self) -> None:
        try:
            await self._send(
                protocol.Hello(protocol.PROTOCOL_VERSION, __version__, protocol.FEATURES)
            )
            try:
                while True:
                    await self._handle(await protocol.read_request(self._reader))
            except ValueError as error:
                await self._send(protocol.Refused(make_failure("bad_request", cause=error)))
        except (EOFError, OSError):
            self._end_streams()
            if self._answering:  # it may have closed only its own half
                await asyncio.wait(self._answering, timeout=SEND_TIMEOUT_S)
        finally:
            self._end_streams()
            for task in self._answering:
                task.cancel()
            self._writer.transport.abort()

    def _end_streams(self) -> None:
        self._sampler.request_interval(self, None)
        if self._feed:
            self._feed.cancel()
        for tracing in self._captures.values():
            tracing.cancelled.set()

    async def _handle(self, request: protocol.Request) -> None:
        if isinstance(request, protocol.Subscribe):
            low, high = protocol.MIN_INTERVAL_S, protocol.MAX_INTERVAL_S
            if not low <= request.interval_s <= high:
                raise ValueError(f"an interval is from {low:g} to {high:g} s")
            if self._feed:
                self._feed.cancel()
            self._sampler.request_interval(self, request.interval_s)
            self._feed = asyncio.create_task(self._send_samples(request.interval_s))
        elif isinstance(request, protocol.StartRequest):
            _check_capture_request(request)
            await self._start(request)
        elif isinstance(request, protocol.AskEnvironment | protocol.SendSignal):
            await self._answer_later(request)
        elif isinstance(request, protocol.Query):
            await self._send(await answer_query(request, self._sampler, self._guest))
        elif isinstance(request, protocol.Go):
            _check_start_time(request.start_ns)
            for (number, _), tracing in self._captures.items():
                if number == request.id:
                    tracing.open_gate(request.start_ns)
        else:
            stop = isinstance(request, protocol.Stop)
            for (number, _), tracing in self._captures.items():
                if number == request.id:
                    (tracing.stopped if stop else tracing.cancelled).set()

    async def _answer_later(self, question: protocol.Query) -> None:
        """Answer in a task: a stuck process takes seconds, which other requests cannot wait."""
        if len(self._answering) >= MAX_PENDING_QUERIES:
            error = make_failure(
                "too_many", what="questions on one connection", limit=MAX_PENDING_QUERIES
            )
            await self._send(protocol.Answer(question.id, error))
            return
        task = asyncio.create_task(self._answer(question))
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)

    async def _answer(self, question: protocol.Query) -> None:
        try:
            async with (
                self._signalling if isinstance(question, protocol.SendSignal) else nullcontext()
            ):
                reply = await answer_query(question, self._sampler, self._guest)
        except Exception as error:  # the client must hear of it, not wait for ever
            reply = protocol.Answer(question.id, make_failure("internal_error", cause=repr(error)))
        with suppress(OSError):
            await self._send(reply)

    async def _send_samples(self, interval_s: float) -> None:
        with suppress(OSError):
            snapshot = await self._sampler.fresh_snapshot()
            while True:
                log = self._sampler.log
                events, self._events_sent = log.after(self._events_sent), log.count
                shown = self._guest.view_of(snapshot) if self._guest else snapshot
                await self._send(protocol.Sample(replace(shown, events=events)))
                snapshot = await self._sampler.next(snapshot, interval_s)

    def _admit(self, pid: int) -> None:
        if self._guest:
            check_owner(self._guest.rights.uid, pid, "capture")
        if pid in self._captured_pids:
            raise GputopError("capture_running", pid=pid)
        if self._guest:
            self._guest.guests.captures.take(self._guest.rights.uid)
        self._captured_pids.add(pid)

    def _release(self, pid: int) -> None:
        self._captured_pids.discard(pid)
        if self._guest:
            self._guest.guests.captures.give_back(self._guest.rights.uid)

    def _launch(self, tracing: "CaptureRun") -> None:
        """Start one process's capture. Raises GputopError, and then holds nothing."""
        _, pid = tracing.key
        self._admit(pid)
        try:
            start_daemon_thread(partial(self._relay, tracing), "capture")
        except GputopError:
            self._release(pid)
            raise
        self._captures[tracing.key] = tracing

    async def _start(self, request: protocol.StartRequest) -> None:
        from gputop.service.server.capture_run import CaptureRun

        unready, now_ns = {target.pid for target in request.targets}, time.time_ns()
        if isinstance(request, protocol.StartCapture) and request.gated:
            unready.add(_GO_SENTINEL)
        for target in request.targets:
            tracing = CaptureRun(
                request, target, unready, self._sampler, self._on_loop, self._rights, now_ns
            )
            try:
                self._launch(tracing)
            except GputopError as error:
                unready.discard(target.pid)
                await self._send(protocol.Failed(request.id, target.pid, error.failure))

    def _on_loop(self, coroutine: Coroutine[Any, Any, Result]) -> Result:
        try:
            return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
        except (RuntimeError, CancelledError):  # the collector is shutting down
            coroutine.close()
            raise ConnectionResetError from None

    async def _deliver(self, news: protocol.CaptureEvent) -> None:
        try:
            await asyncio.wait_for(self._send(news), SEND_TIMEOUT_S)
        except asyncio.TimeoutError:  # it would keep the process from everyone else
            self._writer.transport.abort()
            raise ConnectionResetError from None

    def _relay(self, tracing: "CaptureRun") -> None:
        """On a thread of its own. Each chunk waits for the client, so none pile up here."""
        last = None
        try:
            with closing(tracing.news(self._tracer, self._watcher)) as news:
                for message in news:
                    if isinstance(message, protocol.Done | protocol.Failed):
                        last = message
                    else:
                        self._on_loop(self._deliver(message))
        except ConnectionError:
            pass
        except Exception as error:  # the process must be released all the same
            last = protocol.Failed(*tracing.key, make_failure("internal_error", cause=repr(error)))
        with suppress(ConnectionError):
            self._on_loop(self._finish(tracing, last))

    async def _finish(self, tracing: "CaptureRun", last: protocol.CaptureEvent | None) -> None:
        del self._captures[tracing.key]
        self._release(tracing.key[1])
        if isinstance(last, protocol.Done):
            tracing.log(last.info)
        if last:
            await self._deliver(last)
