"""Connects to a collector, wherever it runs, and asks it for snapshots and captures."""

import asyncio
import itertools
import logging
import math
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.history.events import MAX_LOG_EVENTS
from gputop.history.series import History
from gputop.linux.environment import EnvVariable
from gputop.model.capture import (
    MAX_TIME_NS,
    CaptureInfo,
    CaptureStage,
    CaptureTarget,
    ClockOffset,
    RawCapture,
    Recipe,
)
from gputop.model.counters import Counting
from gputop.model.evidence import HostEvidence
from gputop.model.kernel_rates import LiveKernels
from gputop.model.past import Question
from gputop.model.sampling import SamplingOptions
from gputop.model.snapshot import Process, Snapshot, unverified_failure
from gputop.service import protocol
from gputop.service.client import watchdog
from gputop.service.client.connection import WarningCallback, collector_pid, open_streams
from gputop.service.protocol.assembler import RequestOutcomes
from gputop.service.protocol.chunks import InvalidCaptureError

logger = logging.getLogger(__name__)

_AnswerT = TypeVar("_AnswerT")
StageCallback = Callable[[int, CaptureStage], None]  # given a pid, and its capture's new stage

RECONNECT_TIMEOUT_S = 10.0
_CLOCK_ROUND_TRIPS = 8


def _verified_identity(process: Process) -> tuple[int, int]:
    """Return the pid and start time. Raises GputopError if /proc has not confirmed the pid."""
    if process.start_ticks is None:
        raise GputopError(unverified_failure(process))
    return process.pid, process.start_ticks


class Client:
    """One connection to a collector, whose greeting has been checked. `connect` makes one."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.address: Path | None = None  # None for a collector inside this process
        self.host: str | None = None  # as the user named it, if it is another
        self.uid: int | None = os.geteuid()  # who we are on the collector's host
        self._request_ids = itertools.count(1)
        self._captures: dict[int, asyncio.Queue[protocol.CaptureEvent | Failure]] = {}
        self._answers: dict[int, asyncio.Queue[protocol.Answer]] = {}
        self._latest: Snapshot | None = None
        self._failure: Failure | None = None  # why the connection has ended
        self._silence: Failure | None = None  # the latest explanation of a silence
        self._changed = asyncio.Event()
        self._watchdog = watchdog.Watchdog()
        self._watchdog_task: asyncio.Task[None] | None = None
        self._receive_task = asyncio.create_task(self._receive())

    def start_watchdog(self, explain: Callable[[str], Failure]) -> None:
        """Fail whatever waits for a silent collector. `explain` is told when the silence began."""

        def ping() -> None:
            self._send(protocol.GetClock(next(self._request_ids)))

        def on_stale() -> None:
            self._silence = explain(self._watchdog.silent_since)
            self._changed.set()
            if self._watchdog.silent_s >= watchdog.TIMEOUT_S:
                for request_id in self._captures:  # or it would carry them out once it is resumed
                    self._send(protocol.CancelCapture(request_id))
                self._end_requests(self._silence)

        self._watchdog_task = asyncio.create_task(self._watchdog.run(ping, on_stale))

    async def _read(self) -> protocol.Reply:
        return await protocol.read_reply(self._reader, self._watchdog.on_data)

    def _disconnect_failure(self, fault: ValueError | None) -> Failure:
        """Return the failure for a connection that has ended, by a bad message if one is given."""
        cause = f"it sent a bad message ({fault})" if fault else "it has stopped"
        return make_failure("collector_lost", cause=cause)

    async def _receive(self) -> None:
        try:
            while True:
                match reply := await self._read():
                    case protocol.SnapshotUpdate():
                        self._store_snapshot(reply.snapshot)
                    case protocol.Answer() if reply.id in self._answers:
                        self._answers[reply.id].put_nowait(reply)
                    case protocol.CaptureEvent() if reply.id in self._captures:
                        self._captures[reply.id].put_nowait(reply)
                    case protocol.Refused():
                        self.fail(reply.error)
                        return
        except (EOFError, OSError) as error:
            logger.debug("Cannot read from the collector: %s", error)
            self.fail(self._disconnect_failure(None))
        except ValueError as error:
            self.fail(self._disconnect_failure(error))
        except MemoryError:
            self.fail(make_failure("out_of_memory"))

    def fail(self, cause: Failure) -> None:
        """End all that waits on the collector, with this cause."""
        self._failure = self._failure or cause
        self._changed.set()
        if self._watchdog_task:
            self._watchdog_task.cancel()
        self._end_requests(self._failure)

    def _end_requests(self, cause: Failure) -> None:
        for events in self._captures.values():
            events.put_nowait(cause)
        for request_id, answers in self._answers.items():
            answers.put_nowait(protocol.Answer(request_id, cause))

    def _store_snapshot(self, snapshot: Snapshot) -> None:
        """Keep the latest snapshot, with the events of any that it replaces unread."""
        if self._latest and self._latest.events:
            events = (*self._latest.events, *snapshot.events)[-MAX_LOG_EVENTS:]
            snapshot = replace(snapshot, events=events)
        self._latest = snapshot
        self._watchdog.expect_sample()
        self._changed.set()

    def _send(self, request: protocol.Request) -> None:
        if self._failure:
            raise GputopError(self._failure)
        self._writer.write(protocol.encode_frame(request))

    def subscribe(self, interval_s: float) -> None:
        """Ask for snapshots at this interval, in place of any earlier one."""
        self._send(protocol.Subscribe(interval_s))
        self._watchdog.interval_s = interval_s
        self._watchdog.expect_sample()

    async def snapshot(self, timeout_s: float | None = None) -> Snapshot:
        """Return the newest snapshot not yet returned. Call subscribe first.

        It raises once the collector has been silent for `timeout_s`, and can then be called again.
        """
        timeout_s = timeout_s or watchdog.TIMEOUT_S
        while self._latest is None or self._watchdog.silent_s >= watchdog.STALE_S:
            if self._failure:
                raise GputopError(self._failure)
            if self._silence and self._watchdog.silent_s >= timeout_s:
                raise GputopError(self._silence)
            self._changed.clear()
            await self._changed.wait()
        snapshot, self._latest = self._latest, None
        return snapshot

    async def snapshot_or_warn(self, on_stale: WarningCallback) -> Snapshot:
        """Wait for a snapshot without limit, and tell `on_stale` if the collector falls silent."""
        try:
            return await self.snapshot(watchdog.STALE_S)
        except GputopError as error:
            if self._failure:
                raise
            on_stale(error.failure)
        return await self.snapshot(math.inf)

    async def _ask(self, query: protocol.Query) -> protocol.Answer:
        self._send(query)
        answers = self._answers[query.id] = asyncio.Queue()
        try:
            answer = await answers.get()
        finally:
            del self._answers[query.id]
        if answer.error:
            raise GputopError(answer.error)
        return answer

    async def history(self) -> History:
        return History((await self._ask(protocol.GetHistory(next(self._request_ids)))).tracks)

    async def ask_past(self, question: Question, kind: type[_AnswerT]) -> tuple[_AnswerT, History]:
        """Return the stored history's answer, and for a moment the series that lead up to it."""
        answer = await self._ask(protocol.GetPast(next(self._request_ids), question))
        if not isinstance(found := answer.account or answer.usage or answer.moment, kind):
            raise GputopError(self._disconnect_failure(ValueError("it does not fit the question")))
        return found, History(answer.tracks)

    async def clock(self) -> ClockOffset | None:
        """Measure the collector's clock against ours, by the quickest of a few round trips."""
        readings = []
        for _ in range(_CLOCK_ROUND_TRIPS):
            sent_ns, began_ns = time.time_ns(), time.monotonic_ns()
            their_ns = (await self._ask(protocol.GetClock(next(self._request_ids)))).time_ns
            half_trip_ns = (time.monotonic_ns() - began_ns) // 2
            if their_ns and 0 < their_ns < MAX_TIME_NS:
                readings.append(ClockOffset(their_ns - sent_ns - half_trip_ns, half_trip_ns))
        return min(readings, key=lambda reading: reading.error_ns, default=None)

    async def environment(self, process: Process, reveal: bool = False) -> list[EnvVariable]:
        """Read a process's environment. Without `reveal`, the collector masks its secrets."""
        identity = _verified_identity(process)
        query = protocol.GetEnvironment(next(self._request_ids), *identity, reveal)
        return (await self._ask(query)).variables

    async def signal(self, process: Process, name: str) -> None:
        """Send a process one of protocol.SIGNALS. A later owner of the pid never gets it."""
        query = protocol.SendSignal(next(self._request_ids), *_verified_identity(process), name)
        # First a ping: a stopped collector would send the signal whenever it is resumed.
        await self._ask(protocol.GetClock(next(self._request_ids)))
        await self._ask(query)

    async def diagnose(
        self, pids: Sequence[int] = (), slurm_job: str | None = None, nccl: bool = False
    ) -> HostEvidence:
        """Watch the jobs of these pids for about a second, or with none, all the user's jobs."""
        query = protocol.GetDiagnosis(next(self._request_ids), tuple(pids), slurm_job, nccl)
        return (await self._ask(query)).evidence or HostEvidence()

    async def capture(
        self,
        targets: Sequence[CaptureTarget],
        duration_ns: int,
        on_stage: StageCallback | None = None,
        start_ns: int | None = None,
        *,
        api: bool = False,
        from_start: bool = False,
        stop: asyncio.Event | None = None,
        recipe: Recipe | None = None,
        counting: Counting | None = None,
        go: Callable[[], Awaitable[int]] | None = None,
    ) -> dict[int, RawCapture | Failure]:
        """Capture the processes together: by the agent, unless `recipe` allows PyTorch's route.

        Cancelling the task cancels the capture. Setting `stop` ends it early, with a result.
        With `go`, the agent gets ready and waits for the time that it gives, by the collector's
        clock. `start_ns` is then only for PyTorch.
        """
        request = protocol.StartCapture(
            id=next(self._request_ids),
            targets=list(targets),
            duration_ns=duration_ns,
            start_ns=start_ns,
            api=api,
            from_start=from_start,
            recipe=recipe,
            counting=counting,
            gated=go is not None,
        )

        async def send_go() -> None:
            if go and (go_ns := await go()) and not self._failure:
                self._send(protocol.StartAt(request.id, go_ns))

        go_task = asyncio.create_task(send_go())
        try:
            return await self._run_capture(request, on_stage, None, stop)
        finally:
            go_task.cancel()

    async def live(
        self,
        targets: Sequence[CaptureTarget],
        window_ns: int,
        on_kernels: Callable[[LiveKernels], None],
        on_stage: StageCallback | None = None,
        stop: asyncio.Event | None = None,
    ) -> dict[int, CaptureInfo | Failure]:
        """Report each process's top kernels every second, until `stop` or until all have ended."""
        request = protocol.StartLive(next(self._request_ids), list(targets), window_ns)
        outcomes = await self._run_capture(request, on_stage, on_kernels, stop)
        return {
            pid: outcome if isinstance(outcome, Failure) else outcome.info
            for pid, outcome in outcomes.items()
        }

    async def _run_capture(
        self,
        request: protocol.StartRequest,
        on_stage: StageCallback | None,
        on_kernels: Callable[[LiveKernels], None] | None,
        stop: asyncio.Event | None,
    ) -> dict[int, RawCapture | Failure]:
        async def send_stop() -> None:
            if stop and await stop.wait() and not self._failure:
                self._send(protocol.StopCapture(request.id))

        self._send(request)
        events = self._captures[request.id] = asyncio.Queue()
        stop_task = asyncio.create_task(send_stop())
        gated = isinstance(request, protocol.StartCapture) and request.gated
        results = RequestOutcomes(request.targets)
        try:
            while results.pending:
                match event := await events.get():
                    case Failure():
                        results.fail_pending(event)
                    case _ if event.pid not in results.pending:
                        pass
                    case protocol.StageChanged() if on_stage:
                        on_stage(event.pid, event.stage)
                    case protocol.LiveKernelsUpdate() if on_kernels:
                        on_kernels(event.live)
                    case protocol.CaptureFailed() if on_stage and gated:
                        results.add(event)
                        on_stage(event.pid, CaptureStage.FAILED)
                    case _:
                        results.add(event)
        except InvalidCaptureError as error:
            self.fail(cause := self._disconnect_failure(error))
            results.fail_pending(cause)
        finally:
            stop_task.cancel()
            del self._captures[request.id]
            if results.pending and not self._failure and not self._writer.is_closing():
                self._send(protocol.CancelCapture(request.id))
        return results.outcomes()

    def close(self) -> None:
        self.fail(self._disconnect_failure(None))
        self._receive_task.cancel()
        self._writer.close()


@asynccontextmanager
async def connect(
    socket: Path | None = None,
    *,
    interval_s: float = 1.0,
    demo: bool = False,
    own: bool = False,
    sampling: SamplingOptions | None = None,
    warn: WarningCallback | None = None,
) -> AsyncIterator[Client]:
    """Connect to the collector at `socket`, else to a running one, else to one started here.

    With `own` it is always one started here. Only such a one follows `sampling`.
    `warn` is told of a running collector that could not be used.
    """
    async with AsyncExitStack() as stack:
        reader, writer, address = await open_streams(
            stack, socket, interval_s, sampling or SamplingOptions(), demo=demo, own=own, warn=warn
        )
        client = Client(reader, writer)
        client.address = address
        if address:  # one inside this process stops only when we do
            pid = collector_pid(writer)
            client.start_watchdog(
                lambda since: make_failure("collector_silent", time=since, pid=pid)
            )
        stack.callback(client.close)
        yield client


async def reconnect(stack: AsyncExitStack, address: Path) -> Client | None:
    """Return a client of a collector that is being restarted, if it comes back in time."""
    deadline = time.monotonic() + RECONNECT_TIMEOUT_S
    while time.monotonic() < deadline:
        await asyncio.sleep(0.25)
        try:
            return await stack.enter_async_context(connect(address))
        except GputopError as error:
            if error.failure.code not in ("no_collector", "collector_silent"):
                raise
            logger.debug("Cannot reconnect yet: %s", error)
    return None
