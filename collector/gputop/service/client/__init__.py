"""The one way to a collector, wherever it runs."""

import asyncio
import itertools
import math
import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from msgspec.structs import replace

from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.history.series import MAX_LOG_EVENTS, History
from gputop.linux.environment import EnvVariable
from gputop.model.capture import CaptureInfo, CaptureStage, CaptureTarget, ClockOffset, Recipe
from gputop.model.capture import RawCapture as RawCapture
from gputop.model.counters import Counting
from gputop.model.kernel_rates import LiveKernels
from gputop.model.sampling import SamplingOptions
from gputop.model.snapshot import Process, Snapshot
from gputop.service import protocol
from gputop.service.client import watchdog
from gputop.service.client.assembler import CaptureAssembler, InvalidCaptureError
from gputop.service.client.connection import OpenConnection as OpenConnection
from gputop.service.client.connection import Streams as Streams
from gputop.service.client.connection import WarningCallback as WarningCallback
from gputop.service.client.connection import collector_pid, open_connection

StageCallback = Callable[
    [int, CaptureStage], None
]  # a pid, and the stage that its capture has reached

RECONNECT_TIMEOUT_S = 10.0
_CLOCK_ROUND_TRIPS = 8


class Client:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        features: tuple[str, ...] = protocol.FEATURES,
    ) -> None:
        self._reader, self._writer, self._features = reader, writer, features
        self.address: Path | None = None  # None for a collector inside this process
        self.host: str | None = None  # as the user named it, if it is another
        self.uid: int | None = os.geteuid()  # who we are on the collector's host
        self._numbers = itertools.count(1)
        self._captures: dict[int, asyncio.Queue[protocol.CaptureEvent | Failure]] = {}
        self._answers: dict[int, asyncio.Queue[protocol.Answer]] = {}
        self._latest: Snapshot | None = None
        self._lost: Failure | None = None
        self._news = asyncio.Event()
        self._watchdog = watchdog.Watchdog()
        self._watching: asyncio.Task[None] | None = None
        self._silence: Failure | None = None  # as it was last explained
        self._receiving = asyncio.create_task(self._receive())

    def start_watchdog(self, explain: watchdog.SilenceExplainer) -> None:
        """From now on, fail whatever waits for a collector that has fallen silent."""

        def ping() -> None:
            self._send(protocol.AskClock(next(self._numbers)))

        def on_stale() -> None:
            self._silence = explain(self._watchdog.since)
            self._news.set()
            if self._watchdog.silent_s >= watchdog.TIMEOUT_S:
                for number in self._captures:  # or it would carry them out once it is resumed
                    self._send(protocol.Cancel(number))
                self._end_requests(self._silence)

        self._watching = asyncio.create_task(self._watchdog.run(ping, on_stale))

    def has(self, feature: str) -> bool:
        return feature in self._features

    async def _read(self) -> protocol.Reply:
        return await protocol.read_reply(self._reader, self._watchdog.hear)

    def _ended(self, fault: ValueError | None) -> Failure:
        cause = f"it sent a bad message ({fault})" if fault else "it has stopped"
        return make_failure("collector_lost", cause=cause)

    async def _receive(self) -> None:
        try:
            while not isinstance(reply := await self._read(), protocol.Refused):
                if isinstance(reply, protocol.Sample):
                    self._keep(reply.snapshot)
                elif isinstance(reply, protocol.Answer) and reply.id in self._answers:
                    self._answers[reply.id].put_nowait(reply)
                elif isinstance(reply, protocol.CaptureEvent) and reply.id in self._captures:
                    self._captures[reply.id].put_nowait(reply)
            self.fail(reply.error)
        except (EOFError, OSError):
            self.fail(self._ended(None))
        except ValueError as error:
            self.fail(self._ended(error))
        except MemoryError:
            self.fail(make_failure("out_of_memory"))

    def fail(self, cause: Failure) -> None:
        """End all that waits on the collector, with this cause."""
        self._lost = self._lost or cause
        self._news.set()
        if self._watching:
            self._watching.cancel()
        self._end_requests(self._lost)

    def _end_requests(self, cause: Failure) -> None:
        for queue in self._captures.values():
            queue.put_nowait(cause)
        for number, waiting in self._answers.items():
            waiting.put_nowait(protocol.Answer(number, cause))

    def _keep(self, snapshot: Snapshot) -> None:
        """A snapshot may be skipped, but its events never are."""
        if self._latest and self._latest.events:
            events = (*self._latest.events, *snapshot.events)[-MAX_LOG_EVENTS:]
            snapshot = replace(snapshot, events=events)
        self._latest = snapshot
        self._watchdog.expect_sample()
        self._news.set()

    def _send(self, request: protocol.Request) -> None:
        if self._lost:
            raise GputopError(self._lost)
        self._writer.write(protocol.encode_frame(request))

    def _check_captures_safely(self) -> None:
        if not self.has("safe_capture"):
            raise GputopError("collector_outdated")

    def subscribe(self, interval_s: float) -> None:
        self._send(protocol.Subscribe(interval_s))
        self._watchdog.interval_s = interval_s
        self._watchdog.expect_sample()

    async def snapshot(self, timeout_s: float | None = None) -> Snapshot:
        """The newest snapshot not yet returned. Call subscribe first.

        It raises once the collector has been silent for `timeout_s`, and can then be called again.
        """
        timeout_s = timeout_s or watchdog.TIMEOUT_S
        while self._latest is None or self._watchdog.silent_s >= watchdog.STALE_S:
            if self._lost:
                raise GputopError(self._lost)
            if self._silence and self._watchdog.silent_s >= timeout_s:
                raise GputopError(self._silence)
            self._news.clear()
            await self._news.wait()
        snapshot, self._latest = self._latest, None
        return snapshot

    async def snapshot_or_warn(self, on_stale: WarningCallback) -> Snapshot:
        """Wait for a snapshot without limit, and tell `on_stale` if the collector falls silent."""
        try:
            return await self.snapshot(watchdog.STALE_S)
        except GputopError as error:
            if self._lost:
                raise
            on_stale(error.failure)
        return await self.snapshot(math.inf)

    async def _ask(self, question: protocol.Query) -> protocol.Answer:
        self._send(question)
        waiting = self._answers[question.id] = asyncio.Queue()
        try:
            answer = await waiting.get()
        finally:
            del self._answers[question.id]
        if answer.error:
            raise GputopError(answer.error)
        return answer

    async def history(self) -> History:
        """What the collector has kept; nothing, if it is of a release that keeps none."""
        if "history" not in self._features:
            return History()
        return History((await self._ask(protocol.AskHistory(next(self._numbers)))).tracks)

    async def clock(self) -> ClockOffset | None:
        """How the collector's clock stands to ours, by the quickest of a few round trips."""
        readings = []
        for _ in range(_CLOCK_ROUND_TRIPS * self.has("together")):
            sent, began = time.time_ns(), time.monotonic_ns()
            theirs = (await self._ask(protocol.AskClock(next(self._numbers)))).time_ns
            half = (time.monotonic_ns() - began) // 2
            if theirs and 0 < theirs < 1 << 62:
                readings.append(ClockOffset(theirs - sent - half, half))
        return min(readings, key=lambda reading: reading.error_ns, default=None)

    def _verified(self, process: Process, deed: str) -> tuple[int, int, int]:
        """A question's number, and the process."""
        if "control" not in self._features:
            raise GputopError("collector_too_old", deed=deed)
        if process.start_ticks is None:
            raise GputopError("unverified_process", pid=process.pid, cause=process.note)
        return next(self._numbers), process.pid, process.start_ticks

    async def environment(self, process: Process, reveal: bool = False) -> list[EnvVariable]:
        """Without `reveal`, secrets are masked before they leave the collector."""
        question = protocol.AskEnvironment(*self._verified(process, "read environments"), reveal)
        return (await self._ask(question)).variables

    async def signal(self, process: Process, name: str) -> None:
        """`name` is one of protocol.SIGNALS. A later owner of the pid never gets it."""
        question = protocol.SendSignal(*self._verified(process, "send signals"), name)
        if self.has("together"):  # a stopped collector would send it whenever it is resumed
            await self._ask(protocol.AskClock(next(self._numbers)))
        await self._ask(question)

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
        """Trace the processes side by side: by the agent, unless a recipe lets it be otherwise.

        Cancelling the task cancels the capture. Setting `stop` ends it early, with a result.
        With `go`, the agent gets ready and waits for the time that it gives, by the collector's
        clock. `start_ns` is then only for PyTorch.
        """
        self._check_captures_safely()
        number, gated = next(self._numbers), go is not None
        request = protocol.StartCapture(
            number, list(targets), duration_ns, start_ns, api, from_start, recipe, counting, gated
        )
        going = asyncio.create_task(self._release(go if gated else None, number))
        try:
            return await self._follow(request, on_stage, None, stop)
        finally:
            going.cancel()

    async def _release(self, go: Callable[[], Awaitable[int]] | None, number: int) -> None:
        if go and (start_ns := await go()) and not self._lost:
            self._send(protocol.Go(number, start_ns))

    async def live(
        self,
        targets: Sequence[CaptureTarget],
        window_ns: int,
        on_kernels: Callable[[LiveKernels], None],
        on_stage: StageCallback | None = None,
        stop: asyncio.Event | None = None,
    ) -> dict[int, CaptureInfo | Failure]:
        """Report each process's top kernels every second, until `stop` or until all have ended."""
        self._check_captures_safely()
        request = protocol.StartLive(next(self._numbers), list(targets), window_ns)
        results = await self._follow(request, on_stage, on_kernels, stop)
        return {pid: r if isinstance(r, Failure) else r.info for pid, r in results.items()}

    async def _pass_on(self, stop: asyncio.Event, number: int) -> None:
        await stop.wait()
        if not self._lost:
            self._send(protocol.Stop(number))

    async def _follow(
        self,
        request: protocol.StartCapture | protocol.StartLive,
        on_stage: StageCallback | None,
        on_kernels: Callable[[LiveKernels], None] | None,
        stop: asyncio.Event | None,
    ) -> dict[int, RawCapture | Failure]:
        self._send(request)
        queue = self._captures[request.id] = asyncio.Queue()
        stopping = asyncio.create_task(self._pass_on(stop or asyncio.Event(), request.id))
        arrivals = {target.pid: CaptureAssembler() for target in request.targets}
        results: dict[int, RawCapture | Failure] = {}
        try:
            while len(results) < len(arrivals):
                news = await queue.get()
                if isinstance(news, Failure):
                    results = dict.fromkeys(arrivals, news) | results
                elif news.pid not in arrivals or news.pid in results:
                    continue
                elif isinstance(news, protocol.Events):
                    arrivals[news.pid].add_chunk(news.chunk)
                elif isinstance(news, protocol.Part):
                    arrivals[news.pid].add_part(news.content)
                elif isinstance(news, protocol.Done):
                    results[news.pid] = arrivals[news.pid].whole(news.info)
                elif isinstance(news, protocol.Failed):
                    results[news.pid] = news.error
                    if on_stage and isinstance(request, protocol.StartCapture) and request.gated:
                        on_stage(news.pid, CaptureStage.FAILED)
                elif isinstance(news, protocol.Top) and on_kernels:
                    on_kernels(news.live)
                elif isinstance(news, protocol.Stage) and on_stage:
                    on_stage(news.pid, news.stage)
        except InvalidCaptureError as error:
            self.fail(cause := self._ended(error))
            results = dict.fromkeys(arrivals, cause) | results
        finally:
            stopping.cancel()
            del self._captures[request.id]
            if len(results) < len(arrivals) and not self._lost and not self._writer.is_closing():
                self._send(protocol.Cancel(request.id))
        return {pid: results[pid] for pid in arrivals}

    def close(self) -> None:
        self.fail(self._ended(None))
        self._receiving.cancel()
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
    """A client of the collector at `socket`, else of a running one, else of one started here.

    With `own` it is always one started here. Only such a one follows `sampling`.
    `warn` hears of a running collector that could not be used.
    """
    async with AsyncExitStack() as stack:
        streams, address = await open_connection(
            stack, socket, interval_s, sampling or SamplingOptions(), demo=demo, own=own, warn=warn
        )
        client = Client(*streams)
        client.address = address
        if address:  # one inside this process stops only when we do
            pid = collector_pid(streams[1])
            client.start_watchdog(
                lambda since: make_failure("collector_silent", time=since, pid=pid)
            )
        stack.callback(client.close)
        yield client


async def reconnect(stack: AsyncExitStack, address: Path) -> Client | None:
    """A client of a collector that is being restarted, if it comes back in time."""
    deadline = time.monotonic() + RECONNECT_TIMEOUT_S
    while time.monotonic() < deadline:
        await asyncio.sleep(0.25)
        try:
            return await stack.enter_async_context(connect(address))
        except GputopError as error:
            if error.failure.code not in ("no_collector", "collector_silent"):
                raise
    return None
