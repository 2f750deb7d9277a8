"""One capture of one process, from the attach to the last record."""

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
)
from gputop.model.counters import Counting
from gputop.profiler.agent import find_cupti
from gputop.profiler.agent.outcome import describe_lasting_cost, outcome_failure
from gputop.profiler.agent.shared_memory import AgentChannel, AgentState, RequestFlag
from gputop.profiler.agent.window import POLL_INTERVAL_S, SLOW_ATTACH_S, CaptureWindow
from gputop.profiler.host.cpu_usage import sample_host_cpu
from gputop.profiler.inject.attach import attach
from gputop.profiler.inject.permission import open_process

CaptureItems = Generator[str | Chunk | CaptureInfo, None, None]

STAGE_TIMEOUT_S = 15.0
JOB_ENDED_WARNING = "The job ended during the capture; this is what had arrived."
UNSUBSCRIBE_TIMEOUT_S = 2.0
_SIBLINGS_TIMEOUT_S, _MULTI_HOST_START_TIMEOUT_S = 3.0, 30.0


@dataclass(frozen=True)
class CaptureOptions:
    """What a capture does beyond the plain."""

    calls: bool = False  # record launch, copy and synchronise calls too
    from_start: bool = False  # the process is waiting in cuInit, under `gputop run --capture`
    unready: set[int] | None = None  # shared by captures that are to start together
    stopped: threading.Event = field(default_factory=threading.Event)  # ends the window early
    counting: Counting | None = None
    gated: bool = False  # `unready` is emptied at a time that captures on other hosts share

    @property
    def options(self) -> int:
        return RequestFlag.CALLS * self.calls | RequestFlag.FROM_START * self.from_start


class AgentSession:
    """Sole use of a job's agent, for any number of windows."""

    def __init__(self, job: ProcessHandle, link: AgentChannel, cancelled: threading.Event) -> None:
        self.job, self.link, self._cancelled = job, link, cancelled
        self.command = job.command()
        self._cupti_path = ""

    def wait_idle(self, patience_s: float | None = None) -> Iterator[str]:
        """End whatever the agent is doing, for us or for a collector that died."""
        self.link.release()
        began, slow = time.monotonic(), False
        while not self.link.idle() and self.link.alive():
            waited = time.monotonic() - began
            if patience_s is not None and waited > patience_s:
                return
            if patience_s is None and self._cancelled.is_set():
                return
            if waited > STAGE_TIMEOUT_S:
                self.job.check()
                raise GputopError("agent_silent", pid=self.job.pid, stage="ending a capture")
            attaching = (
                self.link.header.state == AgentState.PREPARING and not self.link.header.checking
            )
            if waited > SLOW_ATTACH_S and attaching and not slow:
                slow = True
                yield CaptureStage.DRAINING
            time.sleep(POLL_INTERVAL_S)

    def prepare(self) -> Iterator[str]:
        yield from self.wait_idle()
        if not self.link.header.cupti_version:
            choice = find_cupti.choose_library(self.job, self.job.mappings())
            self._cupti_path = choice.path
            if choice.sent:
                self.link.send_cupti(choice.content())

    def open(
        self, duration_ns: int, options: int, stopped: threading.Event
    ) -> Generator[str | Chunk, None, CaptureWindow]:
        """One request, followed to its end. Raises if the agent refused it."""
        if not options & RequestFlag.COUNT:  # counters need the subscription
            options |= RequestFlag.BORROW
        window = CaptureWindow(
            self.job, self.link, self._cancelled, stopped, STAGE_TIMEOUT_S, MAX_TRACE_EVENTS
        )
        self.link.request(duration_ns, self._cupti_path, options)
        yield from window.follow(
            math.inf if options & RequestFlag.FROM_START else duration_ns / SECOND
        )
        if self._cancelled.is_set() or window.job_ended:
            return window
        if refused := outcome_failure(self.job, self.link.header):
            raise GputopError(refused)
        if window.preempted and not window.gpu_events:
            raise GputopError("profiler_busy", pid=self.job.pid)
        return window

    def rest(self, seconds: float) -> bool:
        """Keeps a held subscription alive. False if there is nothing left to wait for."""
        self.link.state()
        return self.link.alive() and not self._cancelled.wait(seconds)

    def rest_until(self, monotonic_ns: int, stopped: threading.Event) -> None:
        while (left := (monotonic_ns - time.monotonic_ns()) / SECOND) > 0 and not stopped.is_set():
            if not self.rest(min(left, 0.05)):
                return

    def with_cost(self, info: CaptureInfo, job_ended: bool) -> CaptureInfo:
        if job_ended:  # the question has gone with it
            return info
        cost = describe_lasting_cost(self.link.header)
        return replace(info, cupti_attached=bool(cost), lasting_cost=cost)

    def leave(self, info: CaptureInfo, job_ended: bool) -> Generator[str, None, CaptureInfo]:
        """Ends a kept subscription. Its cost is added only if the agent has told it in time."""
        yield from self.wait_idle(UNSUBSCRIBE_TIMEOUT_S)
        return self.with_cost(info, job_ended) if self.link.idle() else info


@contextmanager
def open_session(
    target: CaptureTarget, cancelled: threading.Event, starting: bool
) -> Iterator[AgentSession]:
    """Gives every refusal by the kernel its reason, and every failure its lasting cost."""
    with (
        open_process(target.pid, target.start_ticks) as job,
        # Inside cuInit a process has its agent, but may not look like a CUDA job yet.
        closing((starting and AgentChannel.find(job)) or attach(job)) as link,
    ):
        try:
            yield AgentSession(job, link, cancelled)
        except GputopError as error:
            lives = link.alive() and error.failure.code != "job_ended"
            cost = describe_lasting_cost(link.header) if lives else None
            raise GputopError(replace(error.failure, lasting_cost=cost)) from None


def _wait_for_siblings(
    session: AgentSession,
    pid: int,
    unready: set[int],
    duration_ns: int,
    due_ns: int,
    manner: CaptureOptions,
) -> CaptureItems:
    """Attaching CUPTI takes each process a different time, so all do that first."""
    # The window's length also bounds the wait for queued work.
    yield from session.open(duration_ns, RequestFlag.KEEP | RequestFlag.JOIN_ONLY, manner.stopped)
    unready.discard(pid)
    if manner.gated:
        yield CaptureStage.READY
    session.rest_until(due_ns, manner.stopped)
    deadline = time.monotonic() + (
        _MULTI_HOST_START_TIMEOUT_S if manner.gated else _SIBLINGS_TIMEOUT_S
    )
    while unready and time.monotonic() < deadline and not manner.stopped.is_set():
        if not session.rest(0.001):
            return


def _build_info(
    session: AgentSession,
    window: CaptureWindow,
    duration_ns: int,
    manner: CaptureOptions,
    samples: list[HostSample],
) -> CaptureInfo:
    """Raises if the window holds no GPU work, or none with sound times."""
    if window.clock_stepped:
        raise GputopError("clock_stepped", pid=session.job.pid)
    if not window.gpu_events:
        code = "kernels_unfinished" if window.unfinished else "no_kernels"
        code = "job_ended" if window.job_ended else code
        raise GputopError(code, pid=session.job.pid, window=format_ns(duration_ns))
    info = window.info(session.command)
    warnings = [JOB_ENDED_WARNING] if window.job_ended and not manner.from_start else []
    return replace(info, warnings=(*warnings, *info.warnings), host_samples=tuple(samples))


def _capture_plain(
    session: AgentSession, duration_ns: int, manner: CaptureOptions, cancelled: threading.Event
) -> CaptureItems:
    with sample_host_cpu(session.job.pid, duration_ns) as samples:
        window = yield from session.open(duration_ns, manner.options, manner.stopped)
    if not cancelled.is_set():
        info = _build_info(session, window, duration_ns, manner, samples)
        yield session.with_cost(info, window.job_ended)


def _capture_with_counters(
    session: AgentSession,
    duration_ns: int,
    manner: CaptureOptions,
    counting: Counting,
    cancelled: threading.Event,
) -> CaptureItems:
    with sample_host_cpu(session.job.pid, duration_ns) as samples:
        from gputop.profiler.counters.capture import CounterCapture  # loads numpy

        counters = CounterCapture(session, counting, cancelled, manner.stopped)
        window = yield from counters.open(duration_ns, manner.options)
    if cancelled.is_set():
        return
    if not window.gpu_events:  # it is still subscribed, so the failure's cost is not yet known
        yield from session.wait_idle(UNSUBSCRIBE_TIMEOUT_S)
    info = _build_info(session, window, duration_ns, manner, samples)
    info = replace(info, counters=(yield from counters.measure(window, info)))
    info = yield from session.leave(info, window.job_ended)
    if not cancelled.is_set():
        yield info


def capture(
    target: CaptureTarget,
    duration_ns: int,
    start_ns: int | None,
    cancelled: threading.Event,
    manner: CaptureOptions | None = None,
) -> CaptureItems:
    """Yield stages and chunks, and the CaptureInfo last. Blocks, and raises GputopError."""
    manner = manner or CaptureOptions()
    yield CaptureStage.ATTACHING
    with open_session(target, cancelled, manner.from_start) as session:
        yield from session.prepare()
        due_ns = (start_ns or 0) - time.time_ns() + time.monotonic_ns()
        if manner.unready is None:
            session.rest_until(due_ns, manner.stopped)
        elif not cancelled.is_set():
            times = duration_ns, due_ns
            yield from _wait_for_siblings(session, target.pid, manner.unready, *times, manner)
        if cancelled.is_set():
            return
        if manner.counting:
            yield from _capture_with_counters(
                session, duration_ns, manner, manner.counting, cancelled
            )
        else:
            yield from _capture_plain(session, duration_ns, manner, cancelled)
