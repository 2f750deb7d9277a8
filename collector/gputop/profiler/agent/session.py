"""Captures one process through the agent, from the attach to the last record."""

import logging
import math
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from msgspec.structs import replace

from gputop.base.units import SECOND, format_ns
from gputop.errors.failure import GputopError
from gputop.linux.process import ProcessHandle
from gputop.model.capture import (
    MAX_TRACE_EVENTS,
    CaptureInfo,
    CaptureStage,
    CaptureTarget,
    Chunk,
    HostSample,
    Recipe,
)
from gputop.model.counters import Counting
from gputop.profiler.agent import find_cupti
from gputop.profiler.agent.heartbeat import HEARTBEAT_INTERVAL_S, kept_alive
from gputop.profiler.agent.outcome import describe_lasting_cost, outcome_failure, preempted_failure
from gputop.profiler.agent.shared_memory import AgentChannel, AgentState, RequestFlag
from gputop.profiler.agent.window import POLL_INTERVAL_S, SLOW_ATTACH_S, CaptureWindow
from gputop.profiler.agent.window_length import Iterations, StepFinder, WholeSteps
from gputop.profiler.host.cpu_usage import sample_host_cpu
from gputop.profiler.inject.attach import attach
from gputop.profiler.inject.permission import open_process
from gputop.profiler.start_barrier import StartBarrier, max_drain_check_s

logger = logging.getLogger(__name__)

CaptureItems = Generator[CaptureStage | Chunk | CaptureInfo, None, None]

STAGE_TIMEOUT_S = 15.0
UNSUBSCRIBE_TIMEOUT_S = 2.0
JOB_ENDED_WARNING = "The job ended during the capture; this is what had arrived."
# How long a process that is ready waits for the others, beyond their drain checks.
_SIBLINGS_TIMEOUT_S = 3.0
_GATED_TIMEOUT_S = 30.0


@dataclass(frozen=True, kw_only=True)
class CaptureOptions:
    """What a capture records besides GPU events, and what starts and ends its window."""

    calls: bool = False  # record launch, copy and synchronise calls too
    recipe: Recipe = field(default_factory=Recipe)
    has_steps: StepFinder | None = None  # which the recipe's `whole_steps` needs
    counting: Counting | None = None
    from_start: bool = False  # the process is waiting in cuInit, under `gputop run --capture`
    barrier: StartBarrier | None = None  # shared by captures that are to start together
    gated: bool = False  # report READY at the barrier, which opens at a time that hosts share
    stopped: threading.Event = field(default_factory=threading.Event)  # ends the window early

    @property
    def flags(self) -> int:
        flags = 0
        if self.calls:
            flags |= RequestFlag.RECORD_CALLS
        if self.from_start:
            flags |= RequestFlag.FROM_START
        if self.recipe.lines:
            flags |= RequestFlag.STACKS
        if self.recipe.shapes or self.recipe.flops:
            flags |= RequestFlag.SHAPES
        if self.recipe.must_detach:
            flags |= RequestFlag.MUST_DETACH
        return flags

    def choose_length(self, session: "AgentSession") -> WholeSteps | Iterations | None:
        if self.recipe.iterations:
            return Iterations(self.recipe.iterations, self.recipe.wait_s)
        if not (self.recipe.whole_steps and self.has_steps):
            return None
        # The first search loads the analysis.
        return WholeSteps(kept_alive(session.channel, session.cancelled)(self.has_steps))


class AgentSession:
    """Exclusive use of a process's agent, for any number of windows."""

    def __init__(
        self, process: ProcessHandle, channel: AgentChannel, cancelled: threading.Event
    ) -> None:
        self.process = process
        self.channel = channel
        self.cancelled = cancelled
        self.command = process.command()
        self.rank_info = process.rank_info()
        self._cupti_path = ""

    def wait_idle(self, timeout_s: float | None = None) -> Iterator[CaptureStage]:
        """End whatever the agent is doing, for us or for a collector that died.

        With a timeout it ignores a cancel and gives up quietly. With none, a silent agent raises.
        """
        self.channel.release()
        began = time.monotonic()
        reported_slow = False
        while not self.channel.is_idle() and self.channel.is_alive():
            waited_s = time.monotonic() - began
            if timeout_s is not None and waited_s > timeout_s:
                logger.debug("The agent in %d is not idle after %g s", self.process.pid, timeout_s)
                return
            if timeout_s is None and self.cancelled.is_set():
                return
            if waited_s > STAGE_TIMEOUT_S:
                self.process.check()
                raise GputopError("agent_silent", pid=self.process.pid, stage="ending a capture")
            header = self.channel.header
            attaching = header.state == AgentState.PREPARING and not header.checking_drain
            if waited_s > SLOW_ATTACH_S and attaching and not reported_slow:
                reported_slow = True
                yield CaptureStage.DRAINING
            time.sleep(POLL_INTERVAL_S)

    def prepare_cupti(self) -> Iterator[CaptureStage]:
        """Wait until the agent is idle, and choose a CUPTI for it if it has none yet."""
        yield from self.wait_idle()
        if not self.channel.header.cupti_version:
            choice = find_cupti.choose_library(self.process, self.process.mappings())
            self._cupti_path = choice.path
            if choice.sent:
                self.channel.send_cupti(choice.content())

    def record_window(
        self,
        duration_ns: int,
        flags: int,
        stopped: threading.Event,
        length: WholeSteps | Iterations | None = None,
    ) -> Generator[CaptureStage | Chunk, None, CaptureWindow]:
        """Send one request and follow it to its end. Raises GputopError if the agent refuses."""
        if not flags & (RequestFlag.COUNTERS | RequestFlag.MUST_DETACH):  # need the subscription
            flags |= RequestFlag.BORROW
        window = CaptureWindow(
            self.process,
            self.channel,
            self.cancelled,
            stopped,
            STAGE_TIMEOUT_S,
            MAX_TRACE_EVENTS,
            length,
        )
        iterations = length.count if isinstance(length, Iterations) else 0
        self.channel.request(duration_ns, self._cupti_path, flags, bool(length), iterations)
        max_open_s = math.inf if flags & RequestFlag.FROM_START else duration_ns / SECOND
        yield from window.read_chunks(max_open_s)
        if self.cancelled.is_set() or window.job_ended:
            return window
        if refusal := outcome_failure(self.process, self.channel.header):
            raise GputopError(refusal)
        if window.preempted and not window.gpu_events:
            raise GputopError(preempted_failure(self.process, self.channel.header))
        return window

    def keep_alive(self, seconds: float) -> bool:
        """Send a heartbeat and sleep. Return False after a cancel, or once the agent has gone."""
        self.channel.state()
        return self.channel.is_alive() and not self.cancelled.wait(seconds)

    def keep_alive_until(self, monotonic_ns: int, stopped: threading.Event) -> None:
        """Send heartbeats until that time, so that the agent stays subscribed."""
        while (left_ns := monotonic_ns - time.monotonic_ns()) > 0 and not stopped.is_set():
            if not self.keep_alive(min(left_ns / SECOND, HEARTBEAT_INTERVAL_S)):
                return

    def add_lasting_cost(self, info: CaptureInfo, job_ended: bool) -> CaptureInfo:
        """Return `info` with whether CUPTI stayed attached, unless the job has ended."""
        if job_ended:
            return info
        cost = describe_lasting_cost(self.channel.header)
        return replace(info, cupti_attached=bool(cost), lasting_cost=cost)

    def unsubscribe(
        self, info: CaptureInfo, job_ended: bool
    ) -> Generator[CaptureStage, None, CaptureInfo]:
        """End a held subscription. Its cost is added only if the agent reports it in time."""
        yield from self.wait_idle(UNSUBSCRIBE_TIMEOUT_S)
        return self.add_lasting_cost(info, job_ended) if self.channel.is_idle() else info


@contextmanager
def open_session(
    target: CaptureTarget, cancelled: threading.Event, starting: bool
) -> Iterator[AgentSession]:
    """Attach to a process. Any failure inside the block gets the lasting cost added."""
    with (
        open_process(target.pid, target.start_ticks) as process,
        # Inside cuInit a process has its agent, but may not look like a CUDA job yet.
        closing((starting and AgentChannel.find(process)) or attach(process)) as channel,
    ):
        try:
            yield AgentSession(process, channel, cancelled)
        except GputopError as error:
            is_alive = channel.is_alive() and error.failure.code != "job_ended"
            cost = describe_lasting_cost(channel.header) if is_alive else None
            raise GputopError(replace(error.failure, lasting_cost=cost)) from None


def _wait_at_barrier(session: AgentSession, duration_ns: int, options: CaptureOptions) -> None:
    """Wait until the barrier opens, with a heartbeat, so that the agent stays subscribed."""
    timeout_s = _GATED_TIMEOUT_S if options.gated else _SIBLINGS_TIMEOUT_S
    deadline = time.monotonic() + timeout_s + max_drain_check_s(duration_ns)
    while options.barrier and not options.barrier.wait(POLL_INTERVAL_S):
        if options.stopped.is_set() or not session.keep_alive(0):
            return
        if time.monotonic() > deadline:
            logger.debug("Process %d starts without the others", session.process.pid)
            return


def _build_info(
    session: AgentSession,
    window: CaptureWindow,
    duration_ns: int,
    options: CaptureOptions,
    samples: list[HostSample],
) -> CaptureInfo:
    """Describe the window. Raises GputopError if it holds no GPU work with valid times."""
    pid = session.process.pid
    if window.clock_stepped:
        raise GputopError("clock_stepped", pid=pid)
    warnings = [JOB_ENDED_WARNING] if window.job_ended and not options.from_start else []
    ranks = session.rank_info
    info = replace(window.info(session.command), env_rank=ranks.rank, world_size=ranks.world_size)
    if isinstance(window.length, Iterations) and not (window.job_ended or window.preempted):
        warnings += window.length.check(session.channel.header, pid)
    if not window.gpu_events:
        if window.job_ended:
            raise GputopError("job_ended", pid=pid)
        if window.unfinished:
            raise GputopError("kernels_unfinished", pid=pid)
        length_ns = round(info.end_ns - info.start_ns, -8) if window.length else duration_ns
        raise GputopError("no_kernels", pid=pid, window=format_ns(length_ns))
    return replace(info, warnings=(*warnings, *info.warnings), host_samples=tuple(samples))


def _capture_plain(
    session: AgentSession, duration_ns: int, options: CaptureOptions
) -> CaptureItems:
    with sample_host_cpu(session.process.pid, duration_ns) as samples:
        length = options.choose_length(session)
        window = yield from session.record_window(
            duration_ns, options.flags, options.stopped, length
        )
    if not session.cancelled.is_set():
        info = _build_info(session, window, duration_ns, options, samples)
        yield session.add_lasting_cost(info, window.job_ended)


def _capture_with_counters(
    session: AgentSession, duration_ns: int, options: CaptureOptions, counting: Counting
) -> CaptureItems:
    with sample_host_cpu(session.process.pid, duration_ns) as samples:
        from gputop.profiler.counters.capture import CounterCapture  # loads numpy

        counters = CounterCapture(session, counting, session.cancelled, options.stopped)
        window = yield from counters.open(duration_ns, options.flags)
    if session.cancelled.is_set():
        return
    if not window.gpu_events:  # it is still subscribed, so the failure's cost is not yet known
        yield from session.wait_idle(UNSUBSCRIBE_TIMEOUT_S)
    info = _build_info(session, window, duration_ns, options, samples)
    info = replace(info, counters=(yield from counters.measure(window, info)))
    info = yield from session.unsubscribe(info, window.job_ended)
    if not session.cancelled.is_set():
        yield info


def capture(
    target: CaptureTarget,
    duration_ns: int,
    start_ns: int | None,
    cancelled: threading.Event,
    options: CaptureOptions | None = None,
) -> CaptureItems:
    """Yield stages and chunks, and the CaptureInfo last. Blocks, and raises GputopError."""
    options = options or CaptureOptions()
    yield CaptureStage.ATTACHING
    with open_session(target, cancelled, options.from_start) as session:
        yield from session.prepare_cupti()
        due_ns = (start_ns or 0) - time.time_ns() + time.monotonic_ns()
        if options.barrier is None:
            session.keep_alive_until(due_ns, options.stopped)
        elif not cancelled.is_set():
            # Attaching CUPTI takes each process a different time, so all do that first. The
            # window's length also bounds the agent's wait for queued work.
            flags = RequestFlag.KEEP_SUBSCRIBED | RequestFlag.SUBSCRIBE_ONLY
            yield from session.record_window(duration_ns, flags, options.stopped)
            options.barrier.arrive(target.pid)
            if options.gated:
                yield CaptureStage.READY
            session.keep_alive_until(due_ns, options.stopped)
            _wait_at_barrier(session, duration_ns, options)
        if cancelled.is_set():
            return
        if options.counting:
            yield from _capture_with_counters(session, duration_ns, options, options.counting)
        else:
            yield from _capture_plain(session, duration_ns, options)
