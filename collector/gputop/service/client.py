"""The one way to a collector, wherever it runs."""

import asyncio
import itertools
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import IO

from msgspec.structs import replace

from gputop.model.capture import Captured as Captured
from gputop.model.capture import CaptureInfo, Chunk, KinetoCaptured, Recipe, Target
from gputop.model.counters import Counting
from gputop.model.environment import Variable
from gputop.model.failure import Failure, GputopError, failure
from gputop.model.history import MOST_EVENTS, History
from gputop.model.live import LiveKernels
from gputop.model.sampling import Sampling
from gputop.model.snapshot import Process, Snapshot
from gputop.model.text import safe_text
from gputop.service import protocol
from gputop.service.address import trusted, usual_sockets

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Greeted = tuple[asyncio.StreamReader, asyncio.StreamWriter, tuple[str, ...]]  # and its features
OnStage = Callable[[int, str], None]  # a pid, and the stage that its capture has reached

Warn = Callable[[Failure], None]

RESTART_S = 10.0
_HELLO_PATIENCE_S = 3.0
_WORTH_TELLING = ("protocol_mismatch", "too_many")


class _Arrival:
    """One process's capture so far. PyTorch's file may be large, so it waits on disk."""

    def __init__(self) -> None:
        self.chunks: list[Chunk] = []
        self._file: IO[bytes] | None = None
        self._error: OSError | None = None

    def add(self, content: bytes) -> None:
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            self._error = error

    def whole(self, info: CaptureInfo) -> Captured | Failure:
        if self._error:
            cause = self._error.strerror or self._error
            error = failure("output_unwritable", path="a temporary file", cause=cause)
            return replace(error, fix="Make room in /tmp, or set TMPDIR to another folder.")
        return KinetoCaptured(info, [], self._file) if self._file else Captured(info, self.chunks)


class Client:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        features: tuple[str, ...] = protocol.FEATURES,
    ) -> None:
        self._reader, self._writer, self._features = reader, writer, features
        self.address: Path | None = None  # None for a collector inside this process
        self._numbers = itertools.count(1)
        self._captures: dict[int, asyncio.Queue[protocol.CaptureNews | Failure]] = {}
        self._answers: dict[int, asyncio.Queue[protocol.Answer]] = {}
        self._latest: Snapshot | None = None
        self._lost: Failure | None = None
        self._news = asyncio.Event()
        self._receiving = asyncio.create_task(self._receive())

    async def _receive(self) -> None:
        try:
            while not isinstance(
                reply := await protocol.read_reply(self._reader), protocol.Refused
            ):
                if isinstance(reply, protocol.Sample):
                    self._keep(reply.snapshot)
                elif isinstance(reply, protocol.Answer) and reply.id in self._answers:
                    self._answers[reply.id].put_nowait(reply)
                elif isinstance(reply, protocol.CaptureNews) and reply.id in self._captures:
                    self._captures[reply.id].put_nowait(reply)
            self._lost = reply.error
        except (EOFError, OSError):
            self._lost = failure("collector_lost", cause="it has stopped")
        except ValueError as error:
            self._lost = failure("collector_lost", cause=f"it sent a bad message ({error})")
        self._news.set()
        for queue in self._captures.values():
            queue.put_nowait(self._lost)
        for number, waiting in self._answers.items():
            waiting.put_nowait(protocol.Answer(number, self._lost))

    def _keep(self, snapshot: Snapshot) -> None:
        """A snapshot may be skipped, but its events never are."""
        if self._latest and self._latest.events:
            events = (*self._latest.events, *snapshot.events)[-MOST_EVENTS:]
            snapshot = replace(snapshot, events=events)
        self._latest = snapshot
        self._news.set()

    def _send(self, request: protocol.Request) -> None:
        if self._lost:
            raise GputopError(self._lost)
        self._writer.write(protocol.frame(request))

    def _need(self, feature: str) -> None:
        if feature not in self._features:
            raise GputopError("collector_outdated", feature=feature)

    def subscribe(self, interval_s: float) -> None:
        self._send(protocol.Subscribe(interval_s))

    async def snapshot(self) -> Snapshot:
        """The newest snapshot not yet returned. Call subscribe first."""
        while self._latest is None:
            if self._lost:
                raise GputopError(self._lost)
            self._news.clear()
            await self._news.wait()
        snapshot, self._latest = self._latest, None
        return snapshot

    async def _ask(self, question: protocol.Question) -> protocol.Answer:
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

    def _verified(self, process: Process, deed: str) -> tuple[int, int, int]:
        """A question's number, and the process."""
        if "control" not in self._features:
            raise GputopError("collector_too_old", deed=deed)
        if process.start_ticks is None:
            raise GputopError("unverified_process", pid=process.pid, cause=process.note)
        return next(self._numbers), process.pid, process.start_ticks

    async def environment(self, process: Process, reveal: bool = False) -> list[Variable]:
        """Without `reveal`, secrets are masked before they leave the collector."""
        question = protocol.AskEnvironment(*self._verified(process, "read environments"), reveal)
        return (await self._ask(question)).variables

    async def signal(self, process: Process, name: str) -> None:
        """`name` is one of protocol.SIGNALS. A later owner of the pid never gets it."""
        await self._ask(protocol.SendSignal(*self._verified(process, "send signals"), name))

    async def capture(
        self,
        targets: Sequence[Target],
        duration_ns: int,
        on_stage: OnStage | None = None,
        start_ns: int | None = None,
        *,
        api: bool = False,
        from_start: bool = False,
        stop: asyncio.Event | None = None,
        recipe: Recipe | None = None,
        counting: Counting | None = None,
    ) -> dict[int, Captured | Failure]:
        """Trace the processes side by side: by the agent, unless a recipe lets it be otherwise.

        Cancelling the task cancels the capture. Setting `stop` ends it early, with a result.
        """
        if api:
            self._need("api")
        if counting:
            self._need("counters")
        if recipe and recipe.needs_kineto and "kineto" not in self._features:
            raise GputopError("collector_too_old", deed="trace through PyTorch")
        number = next(self._numbers)
        request = protocol.StartCapture(
            number, list(targets), duration_ns, start_ns, api, from_start, recipe, counting
        )
        return await self._follow(request, on_stage, None, stop)

    async def live(
        self,
        targets: Sequence[Target],
        window_ns: int,
        on_kernels: Callable[[LiveKernels], None],
        on_stage: OnStage | None = None,
        stop: asyncio.Event | None = None,
    ) -> dict[int, CaptureInfo | Failure]:
        """Report each process's top kernels every second, until `stop` or until all have ended."""
        self._need("live")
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
        on_stage: OnStage | None,
        on_kernels: Callable[[LiveKernels], None] | None,
        stop: asyncio.Event | None,
    ) -> dict[int, Captured | Failure]:
        self._send(request)
        queue = self._captures[request.id] = asyncio.Queue()
        stopping = asyncio.create_task(self._pass_on(stop or asyncio.Event(), request.id))
        arrivals = {target.pid: _Arrival() for target in request.targets}
        results: dict[int, Captured | Failure] = {}
        try:
            while len(results) < len(arrivals):
                news = await queue.get()
                if isinstance(news, Failure):
                    results = dict.fromkeys(arrivals, news) | results
                elif isinstance(news, protocol.Events):
                    arrivals[news.pid].chunks.append(news.chunk)
                elif isinstance(news, protocol.Part):
                    arrivals[news.pid].add(news.content)
                elif isinstance(news, protocol.Done):
                    results[news.pid] = arrivals[news.pid].whole(news.info)
                elif isinstance(news, protocol.Failed):
                    results[news.pid] = news.error
                elif isinstance(news, protocol.Top) and on_kernels:
                    on_kernels(news.live)
                elif isinstance(news, protocol.Stage) and on_stage:
                    on_stage(news.pid, news.stage)
        finally:
            stopping.cancel()
            del self._captures[request.id]
            if len(results) < len(arrivals) and not self._lost and not self._writer.is_closing():
                self._send(protocol.Cancel(request.id))
        return {pid: results[pid] for pid in arrivals}

    def close(self) -> None:
        self._receiving.cancel()
        self._writer.close()


async def _greet(streams: Streams, where: object) -> Greeted:
    reader, writer = streams
    try:
        if not trusted(writer):
            raise GputopError("untrusted_socket", path=where)
        try:
            hello = await asyncio.wait_for(protocol.read_reply(reader), _HELLO_PATIENCE_S)
        except (asyncio.TimeoutError, EOFError, OSError, ValueError):
            hello = None
        if isinstance(hello, protocol.Refused):
            raise GputopError(hello.error)
        if not isinstance(hello, protocol.Hello):
            raise GputopError("no_collector", path=where, cause="it sent no greeting")
        if hello.protocol != protocol.PROTOCOL:
            raise GputopError("protocol_mismatch", theirs=hello.protocol, ours=protocol.PROTOCOL)
    except BaseException:
        writer.close()
        raise
    return reader, writer, hello.features


async def _dial(path: Path) -> Greeted:
    try:
        streams = await asyncio.open_unix_connection(path)
    except OSError as error:
        raise GputopError("no_collector", path=path, cause=error.strerror or error) from None
    return await _greet(streams, path)


async def _dial_usual(warn: Warn | None) -> tuple[Greeted | None, Path | None]:
    for path in usual_sockets():
        try:
            return await _dial(path), path
        except GputopError as error:
            # Absent, stale or somebody else's: our own collector serves as well.
            if warn and error.failure.code in _WORTH_TELLING:
                message = f"{error.failure.message} {safe_text(str(path))} was passed over."
                warn(replace(error.failure, message=message))
    return None, None


async def _start_own(
    stack: AsyncExitStack, interval_s: float, demo: bool, sampling: Sampling
) -> Greeted:
    # A client of a running collector has no need to load NVML or psutil.
    from gputop.service.collector import sampling_collector
    from gputop.service.demo import demo_collector

    collector = demo_collector(interval_s) if demo else sampling_collector(interval_s, sampling)
    stack.push_async_callback(collector.close)
    return await _greet(await collector.connect(), "this process")


@asynccontextmanager
async def connect(
    socket: Path | None = None,
    *,
    interval_s: float = 1.0,
    demo: bool = False,
    own: bool = False,
    sampling: Sampling | None = None,
    warn: Warn | None = None,
) -> AsyncIterator[Client]:
    """A client of the collector at `socket`, else of a running one, else of one started here.

    With `own` it is always one started here. Only such a one follows `sampling`.
    `warn` hears of a running collector that could not be used.
    """
    async with AsyncExitStack() as stack:
        streams, address = None, None
        if not (demo or own):
            streams, address = (await _dial(socket), socket) if socket else await _dial_usual(warn)
        client = Client(
            *(streams or await _start_own(stack, interval_s, demo, sampling or Sampling()))
        )
        client.address = address
        stack.callback(client.close)
        yield client


async def reconnect(stack: AsyncExitStack, address: Path) -> Client | None:
    """A client of a collector that is being restarted, if it comes back in time."""
    deadline = time.monotonic() + RESTART_S
    while time.monotonic() < deadline:
        await asyncio.sleep(0.25)
        try:
            return await stack.enter_async_context(connect(address))
        except GputopError as error:
            if error.failure.code != "no_collector":
                raise
    return None
