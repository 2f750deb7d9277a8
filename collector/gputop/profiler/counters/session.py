"""One run of counters: the orders to the agent, its samples, and what became of it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from gputop.base.text import safe_text
from gputop.errors.failure import Failure, GputopError
from gputop.linux.process import ProcessHandle
from gputop.model.counter_names import SASS_INSTRUCTIONS, rescale_to_kernel_time
from gputop.model.counters import CounterRun, Counting, MeasuredKernel
from gputop.model.trace import EventKind, Trace
from gputop.profiler.agent.find_cupti import cuda_major_of
from gputop.profiler.agent.shared_memory import AgentChannel, AgentState
from gputop.profiler.counters import failures
from gputop.profiler.counters.control_block import (
    CounterCallError,
    CounterControl,
    LaunchKey,
    SkipReason,
)
from gputop.profiler.counters.plan import MetricPlan, MetricSet, needs_instrumentation
from gputop.profiler.counters.selection import explain_no_candidates, should_measure

_COMMAND_TIMEOUT_S = 45.0  # more than the longest hold
POLL_INTERVAL_S = 0.002
_INSTRUMENTED_SLOWDOWN = 30
_FATAL_SKIP_REASONS = SkipReason.BUSY_GPU | SkipReason.UNANSWERED
CUT_SHORT_NOTE = "The hold ran out before every figure was read; --hold allows more."
_HOLD_EXCEEDED_NOTE = (
    "The job was held for longer than allowed: a call of CUPTI's cannot be cut short, and one was "
    "slow, as on a shared GPU."
)
_NOT_INSTRUMENTED_NOTE = (
    "The job's CUPTI did not instrument its kernels, so FLOPs outside tensor cores and other "
    "_sass_ metrics are unknown. CUDA 13's does."
)
_CUPTI_12_TIMING_NOTE = (
    "With CUPTI 12 a kernel's time is its busiest SM's, which leaves out about 2 µs."
)


class _SessionEndedError(Exception):
    """The job has ended, the agent has stopped counting, or the capture was called off."""


@dataclass
class _KernelProgress:
    done: list[Sequence[str]] = field(default_factory=list)
    launches: list[dict[str, float]] = field(default_factory=list)


class CounterSession:
    """Make it before the request that has Option.COUNT. `called_off` ends it early.

    A subclass says which launches to order.
    """

    def __init__(
        self,
        job: ProcessHandle,
        link: AgentChannel,
        counting: Counting,
        called_off: Callable[[], bool],
    ) -> None:
        self._job, self._link, self._counting = job, link, counting
        self._called_off = called_off
        self._desk = CounterControl(link, self._check)
        self._progress: dict[LaunchKey, _KernelProgress] = {}
        self._error: Failure | None = None
        self._notes: list[str] = []
        self._held_ns = 0
        link.header.hold_ns = counting.hold_ns

    def _check(self, waited_s: float = 0) -> None:
        if self._link.state() == AgentState.IDLE and self._link.header.request:
            raise GputopError("capture_interrupted", pid=self._job.pid)
        if self._desk.raw.hitches & SkipReason.LEFT or self._called_off() or not self._link.alive():
            raise _SessionEndedError
        if waited_s > _COMMAND_TIMEOUT_S:
            raise GputopError("agent_silent", pid=self._job.pid, stage="reading counters")

    def _look(self) -> None:
        """Takes in what the agent has added, and raises if it will add no more."""
        desk = self._desk
        self._collect()
        if desk.raw.trouble.status:
            raise CounterCallError(desk.raw.trouble)
        if desk.raw.hitches & _FATAL_SKIP_REASONS:
            raise _SessionEndedError
        self._check()

    def _collect(self) -> None:
        samples = list(self._desk.new_samples())
        self._desk.new_launches()
        self._held_ns = max(self._held_ns, self._desk.raw.held_ns)  # the agent may wipe the desk
        for kernel, metrics, values in samples:
            for launch in self._desk.launches[kernel : kernel + 1]:
                progress = self._progress.setdefault(launch, _KernelProgress())
                progress.done.append(metrics)
                sound = rescale_to_kernel_time(values) if self._pushed else values
                if sound.get(SASS_INSTRUCTIONS) == 0:
                    sound = {}
                    self._notes.append(_NOT_INSTRUMENTED_NOTE)
                progress.launches += [sound] * bool(sound)

    def _plan(self, device: int) -> MetricPlan:
        self._desk.prepare(
            device, failures.find_nvperf_host(self._link.header.cupti_version), self._pushed
        )
        return MetricPlan(self._desk, self._counting, self._pushed)

    @property
    def _pushed(self) -> bool:
        """CUPTI 12's own ranges around kernels were seen to come out empty, on driver 580."""
        return cuda_major_of(self._link.header.cupti_version) < 13

    def _next_set(self, plan: MetricPlan, launch: LaunchKey) -> MetricSet | None:
        progress = self._progress.get(launch) or _KernelProgress()
        if progress.done and not progress.launches:
            return None
        return plan.next_set(launch.name, progress.done, progress.launches)

    def _order(self, kernel: int, metrics: MetricSet, length_ns: float, cycle: int = 0) -> None:
        slowdown = _INSTRUMENTED_SLOWDOWN if needs_instrumentation(metrics) else 1
        self._desk.order(kernel, metrics, length_ns * slowdown, cycle)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _SessionEndedError:
            pass
        except CounterCallError as error:
            version = self._link.header.cupti_version
            self._error = failures.explain_counter_error(self._job, error, self._gpu, version)
        except GputopError as error:
            self._error = error.failure
        with suppress(_SessionEndedError, CounterCallError, GputopError):
            self._desk.end()
        self._collect()

    @property
    def _gpu(self) -> str:
        return safe_text(self._desk.raw.gpu)

    def _none_wanted(self, trace: Trace) -> Failure | None:
        single = [launch.name for launch in self._desk.launches]
        if any(should_measure(self._counting, name) for name in single):
            return None
        nodes = trace.name[(trace.kind == EventKind.KERNEL) & (trace.graph != 0)].tolist()
        in_graphs = [trace.names[name] for name in dict.fromkeys(nodes)]
        return explain_no_candidates(self._job.pid, self._counting, single, in_graphs)

    def result(self, during: Trace | None = None) -> CounterRun:
        """`during` is the capture that it ran alongside."""
        raw, pid, error = self._desk.raw, self._job.pid, self._error
        kernels = tuple(
            MeasuredKernel(*launch, tuple(progress.launches))
            for launch, progress in self._progress.items()
            if progress.launches
        )
        if during is not None and not error:
            error = self._none_wanted(during)
        if not kernels and not error:
            tried = bool(self._progress)
            error = failures.explain_no_samples(pid, self._counting, raw.hitches, tried, self._gpu)
        cut = [CUT_SHORT_NOTE] * bool(
            kernels and raw.hitches & (SkipReason.SPENT | _FATAL_SKIP_REASONS)
        )
        over = [_HOLD_EXCEEDED_NOTE] * (self._held_ns > self._counting.hold_ns)
        notes = tuple(
            dict.fromkeys(
                self._notes + cut + over + [_CUPTI_12_TIMING_NOTE] * bool(kernels and self._pushed)
            )
        )
        return CounterRun(self._counting, self._held_ns, kernels, notes, error, during is not None)
