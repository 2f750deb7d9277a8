"""The collector's side of one connection."""

import asyncio
import logging
import socket
from contextlib import nullcontext
from typing import TYPE_CHECKING

from gputop.base.suppress import log_errors
from gputop.errors.failure import GputopError, make_failure
from gputop.model.sampling import MAX_INTERVAL_S, MIN_INTERVAL_S
from gputop.model.snapshot import Snapshot
from gputop.service import protocol
from gputop.service.server.captures import CaptureManager, check_start_time
from gputop.service.server.queries import QueryHandler
from gputop.service.server.sampler import SnapshotFeed
from gputop.service.server.users import ClientUser

if TYPE_CHECKING:
    from gputop.service.server.capture_run import CaptureRun

logger = logging.getLogger(__name__)

SEND_TIMEOUT_S = 30.0
MAX_PENDING_QUERIES = 16  # that one connection may have open
_SEND_BUFFER_BYTES = 128 << 10


class ClientConnection:
    """Reads one client's requests, and sends it snapshots, answers and its captures' events."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        user: ClientUser | None,
        *,
        feed: SnapshotFeed,
        queries: QueryHandler,
        captures: CaptureManager,
    ) -> None:
        self._reader, self._writer = reader, writer
        self._user = user
        self._feed = feed
        self._queries = queries
        self._captures = captures
        self._send_lock = asyncio.Lock()
        self._signal_lock = asyncio.Lock()  # so that signals are sent in the order asked
        self._query_tasks: set[asyncio.Task[None]] = set()
        self._feed_task: asyncio.Task[None] | None = None
        self._runs: list[CaptureRun] = []
        # With little in flight, a slow client soon gets fresh samples rather than a backlog.
        writer.transport.set_write_buffer_limits(0)
        connection = writer.get_extra_info("socket")
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)

    async def serve(self) -> None:
        """Serve the client until it leaves, or refuse it if its user has too many connections."""
        user = self._user
        try:
            with user.policy.clients.hold(user.rights.uid) if user else nullcontext():
                await self._read_requests()
        except GputopError as error:
            self._writer.write(protocol.encode_frame(protocol.Refused(error.failure)))
            self._writer.close()

    async def _read_requests(self) -> None:
        try:
            await self._send(protocol.make_hello())
            try:
                while True:
                    await self._handle(await protocol.read_request(self._reader))
            except ValueError as error:
                await self._send(protocol.Refused(make_failure("bad_request", cause=error)))
        except (EOFError, OSError) as error:
            logger.debug("A client has left: %s", error)
            self._cancel_feed_and_captures()
            if self._query_tasks:  # it may have closed only its own half
                await asyncio.wait(self._query_tasks, timeout=SEND_TIMEOUT_S)
        finally:
            self._cancel_feed_and_captures()
            for task in self._query_tasks:
                task.cancel()
            self._writer.transport.abort()

    def _cancel_feed_and_captures(self) -> None:
        if self._feed_task:
            self._feed_task.cancel()
        for run in self._runs:
            run.controls.cancelled.set()

    async def _handle(self, request: protocol.Request) -> None:
        """Act on a request. Raises ValueError if it is past a limit."""
        match request:
            case protocol.Subscribe(interval_s):
                if not MIN_INTERVAL_S <= interval_s <= MAX_INTERVAL_S:
                    limits = f"{MIN_INTERVAL_S:g} to {MAX_INTERVAL_S:g} s"
                    raise ValueError(f"an interval is from {limits}")
                if self._feed_task:
                    self._feed_task.cancel()
                self._feed_task = asyncio.create_task(self._send_snapshots(interval_s))
            case protocol.StartCapture() | protocol.StartLive():
                rights = self._user.rights if self._user else None
                started, refused = self._captures.start(request, self._deliver, rights)
                self._runs = [run for run in self._runs if not run.ended.done()] + started
                for failed in refused:
                    await self._send(failed)
            case protocol.StartAt():
                check_start_time(request.start_ns)
                for run in self._runs_of(request.id):
                    run.schedule_start(request.start_ns)
            case protocol.StopCapture():
                for run in self._runs_of(request.id):
                    run.controls.stopped.set()
            case protocol.CancelCapture():
                for run in self._runs_of(request.id):
                    run.controls.cancelled.set()
            case protocol.GetClock():
                await self._send(await self._queries.answer(request, self._user))
            case _:
                await self._answer_later(request)

    def _runs_of(self, request_id: int) -> "list[CaptureRun]":
        return [run for run in self._runs if run.request_id == request_id]

    async def _answer_later(self, query: protocol.SlowQuery) -> None:
        """Answer in a task: other requests cannot wait for a process or a disk that is stuck."""
        if len(self._query_tasks) >= MAX_PENDING_QUERIES:
            what = "questions on one connection"
            failure = make_failure("too_many", what=what, limit=MAX_PENDING_QUERIES)
            await self._send(protocol.Answer(query.id, failure))
            return
        task = asyncio.create_task(self._answer(query))
        self._query_tasks.add(task)
        task.add_done_callback(self._query_tasks.discard)

    async def _answer(self, query: protocol.SlowQuery) -> None:
        async with self._signal_lock if isinstance(query, protocol.SendSignal) else nullcontext():
            answer = await self._queries.answer(query, self._user)
        with log_errors(logger, "send an answer", OSError):
            await self._send(answer)

    async def _send(self, message: protocol.Message) -> None:
        async with self._send_lock:
            if self._writer.is_closing():
                raise ConnectionResetError
            self._writer.write(protocol.encode_frame(message))
            await self._writer.drain()

    async def _send_snapshots(self, interval_s: float) -> None:
        async def send(snapshot: Snapshot) -> None:
            if self._user:
                snapshot = self._user.policy.redact(snapshot, self._user.rights.uid)
            await self._send(protocol.SnapshotUpdate(snapshot))

        with log_errors(logger, "send a snapshot", OSError):
            await self._feed.run(interval_s, send)

    async def _deliver(self, event: protocol.CaptureEvent) -> None:
        try:
            await asyncio.wait_for(self._send(event), SEND_TIMEOUT_S)
        except asyncio.TimeoutError:  # it would keep the process from everyone else
            self._writer.transport.abort()
            raise ConnectionResetError("the client has stopped reading") from None
