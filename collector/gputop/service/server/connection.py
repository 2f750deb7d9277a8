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
from gputop.base.units import SECOND, duration
from gputop.errors.failure import GputopError, failure
from gputop.linux.blocking import start_daemon_thread
from gputop.linux.privileges import check_owner
from gputop.model.capture import (
    LONGEST_LIVE_WINDOW_NS,
    LONGEST_WINDOW_NS,
    SHORTEST_WINDOW_NS,
    Recipe,
)
from gputop.model.counters import Counting
from gputop.service import protocol
from gputop.service.server.answers import answer
from gputop.service.server.sampler import Sampler
from gputop.service.server.users import Guest

# The code of captures is a fifth of a collector's memory and start, so it loads with the first.
if TYPE_CHECKING:
    from gputop.service.server.capture_run import Tracer, Tracing, Watcher

Result = TypeVar("Result")

STALL_S = 30.0
MAX_QUESTIONS = 16  # about processes, that one connection may have open
_SEND_BUFFER = 128 << 10
_GATE = 1 << 64  # no pid: it stays among the unready until the client's time to start


def _check_start(start_ns: int | None) -> None:
    if (start_ns or 0) > time.time_ns() + LONGEST_WINDOW_NS:
        raise ValueError(f"a capture starts within {LONGEST_WINDOW_NS // SECOND} s")


def _check(request: protocol.Start) -> None:
    if not 1 <= len(request.targets) <= protocol.MOST_TARGETS:
        raise ValueError(f"a capture takes 1 to {protocol.MOST_TARGETS} processes")
    if len({target.pid for target in request.targets}) < len(request.targets):
        raise ValueError("a process is named twice")
    longest = LONGEST_WINDOW_NS
    if isinstance(request, protocol.StartLive):
        longest = LONGEST_LIVE_WINDOW_NS
    else:
        _check_start(request.start_ns)
        (request.recipe or Recipe()).check()
        (request.counting or Counting()).check()
    if not SHORTEST_WINDOW_NS <= request.duration_ns <= longest:
        raise ValueError(f"a window lasts from 1 ms to {duration(longest)}")


class Peer:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        sampler: Sampler,
        tracer: "Tracer | None",
        captured_pids: set[int],
        watcher: "Watcher | None" = None,
        guest: Guest | None = None,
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
        self._captures: dict[tuple[int, int], Tracing] = {}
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
        guest = self._guest
        try:
            with guest.guests.clients.held(guest.rights.uid) if guest else nullcontext():
                await self._converse()
        except GputopError as error:
            self._writer.write(protocol.frame(protocol.Refused(error.failure)))
            self._writer.close()

    async def _converse(self) -> None:
        try:
            await self._send(protocol.Hello(protocol.PROTOCOL, __version__, protocol.FEATURES))
            try:
                while True:
                    await self._handle(await protocol.read_request(self._reader))
            except ValueError as error:
                await self._send(protocol.Refused(failure("bad_request", cause=error)))
        except (EOFError, OSError):
            self._end_streams()
            if self._answering:  # it may have closed only its own half
                await asyncio.wait(self._answering, timeout=STALL_S)
        finally:
            self._end_streams()
            for task in self._answering:
                task.cancel()
            self._writer.transport.abort()

    def _end_streams(self) -> None:
        self._sampler.want(self, None)
        if self._feed:
            self._feed.cancel()
        for tracing in self._captures.values():
            tracing.cancelled.set()

    async def _handle(self, request: protocol.Request) -> None:
        if isinstance(request, protocol.Subscribe):
            low, high = protocol.SHORTEST_INTERVAL_S, protocol.LONGEST_INTERVAL_S
            if not low <= request.interval_s <= high:
                raise ValueError(f"an interval is from {low:g} to {high:g} s")
            if self._feed:
                self._feed.cancel()
            self._sampler.want(self, request.interval_s)
            self._feed = asyncio.create_task(self._send_samples(request.interval_s))
        elif isinstance(request, protocol.Start):
            _check(request)
            await self._start(request)
        elif isinstance(request, protocol.AskEnvironment | protocol.SendSignal):
            await self._answer_later(request)
        elif isinstance(request, protocol.Question):
            await self._send(await answer(request, self._sampler, self._guest))
        elif isinstance(request, protocol.Go):
            _check_start(request.start_ns)
            for (number, _), tracing in self._captures.items():
                if number == request.id:
                    tracing.open_gate(request.start_ns)
        else:
            stop = isinstance(request, protocol.Stop)
            for (number, _), tracing in self._captures.items():
                if number == request.id:
                    (tracing.stopped if stop else tracing.cancelled).set()

    async def _answer_later(self, question: protocol.Question) -> None:
        """Answer in a task: a stuck process takes seconds, which other requests cannot wait."""
        if len(self._answering) >= MAX_QUESTIONS:
            error = failure("too_many", what="questions on one connection", limit=MAX_QUESTIONS)
            await self._send(protocol.Answer(question.id, error))
            return
        task = asyncio.create_task(self._answer(question))
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)

    async def _answer(self, question: protocol.Question) -> None:
        try:
            async with (
                self._signalling if isinstance(question, protocol.SendSignal) else nullcontext()
            ):
                reply = await answer(question, self._sampler, self._guest)
        except Exception as error:  # the client must hear of it, not wait for ever
            reply = protocol.Answer(question.id, failure("internal_error", cause=repr(error)))
        with suppress(OSError):
            await self._send(reply)

    async def _send_samples(self, interval_s: float) -> None:
        with suppress(OSError):
            snapshot = await self._sampler.recent()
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

    def _launch(self, tracing: "Tracing") -> None:
        """Start one process's capture. Raises GputopError, and then holds nothing."""
        _, pid = tracing.key
        self._admit(pid)
        try:
            start_daemon_thread(partial(self._relay, tracing), "capture")
        except GputopError:
            self._release(pid)
            raise
        self._captures[tracing.key] = tracing

    async def _start(self, request: protocol.Start) -> None:
        from gputop.service.server.capture_run import Tracing

        unready, now_ns = {target.pid for target in request.targets}, time.time_ns()
        if isinstance(request, protocol.StartCapture) and request.gated:
            unready.add(_GATE)
        for target in request.targets:
            tracing = Tracing(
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

    async def _deliver(self, news: protocol.CaptureNews) -> None:
        try:
            await asyncio.wait_for(self._send(news), STALL_S)
        except asyncio.TimeoutError:  # it would keep the process from everyone else
            self._writer.transport.abort()
            raise ConnectionResetError from None

    def _relay(self, tracing: "Tracing") -> None:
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
            last = protocol.Failed(*tracing.key, failure("internal_error", cause=repr(error)))
        with suppress(ConnectionError):
            self._on_loop(self._finish(tracing, last))

    async def _finish(self, tracing: "Tracing", last: protocol.CaptureNews | None) -> None:
        del self._captures[tracing.key]
        self._release(tracing.key[1])
        if isinstance(last, protocol.Done):
            tracing.log(last.info)
        if last:
            await self._deliver(last)
