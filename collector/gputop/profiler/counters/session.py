"""The base of both ways to read counters: requests to the agent, its samples, and the result."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from gputop.base.suppress import log_errors
from gputop.base.text import safe_text
from gputop.errors.failure import Failure, GputopError
from gputop.kernels.counters import SASS_INSTRUCTIONS, rescale_to_kernel_time
from gputop.linux.process import ProcessHandle
from gputop.model.counters import CounterRun, Counting, MeasuredKernel
from gputop.profiler.agent import find_cupti
from gputop.profiler.agent.shared_memory import AgentChannel, AgentState
from gputop.profiler.counters import control_block, failures
from gputop.profiler.counters.control_block import CounterCallError, LaunchKey, SkipReason
from gputop.profiler.counters.plan import MetricPlan, MetricSet, needs_instrumentation

logger = logging.getLogger(__name__)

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
_CUPTI_12_NOTE = "With CUPTI 12 a kernel's time is its busiest SM's, which leaves out about 2 µs."


class _SessionEndedError(Exception):
    """The job has ended, the agent has stopped counting, or the capture was cancelled."""


@dataclass
class _KernelProgress:
    measured_sets: list[Sequence[str]] = field(default_factory=list)
    samples: list[dict[str, float]] = field(default_factory=list)


class CounterSession:
    """One run of counters. A subclass chooses which launches to measure.

    Create it before the request that asks the agent for counters. `is_cancelled` ends it early.
    """

    def __init__(
        self,
        job: ProcessHandle,
        channel: AgentChannel,
        counting: Counting,
        is_cancelled: Callable[[], bool],
    ) -> None:
        self._job = job
        self._channel = channel
        self._counting = counting
        self._is_cancelled = is_cancelled
        self._control = control_block.CounterControl(channel, self._raise_if_ended)
        self._progress: dict[LaunchKey, _KernelProgress] = {}
        self._error: Failure | None = None
        self._notes: list[str] = []
        self._held_ns = 0
        channel.header.max_hold_ns = counting.hold_ns

    def _raise_if_ended(self, waited_s: float = 0) -> None:
        if self._channel.state() == AgentState.IDLE and self._channel.header.request:
            raise GputopError("capture_interrupted", pid=self._job.pid)
        unsubscribed = self._control.raw.skip_reasons & SkipReason.UNSUBSCRIBED
        if unsubscribed or self._is_cancelled() or not self._channel.is_alive():
            raise _SessionEndedError
        if waited_s > _COMMAND_TIMEOUT_S:
            raise GputopError("agent_silent", pid=self._job.pid, stage="reading counters")

    def _poll(self) -> None:
        """Read what the agent has added, and raise if it will add no more."""
        self._collect()
        if self._control.raw.launch_error.status:
            raise CounterCallError(self._control.raw.launch_error)
        if self._control.raw.skip_reasons & _FATAL_SKIP_REASONS:
            raise _SessionEndedError
        self._raise_if_ended()

    def _collect(self) -> None:
        samples = list(self._control.read_new_samples())
        self._control.read_new_launches()
        self._held_ns = max(self._held_ns, self._control.raw.held_ns)  # the agent may zero it
        for kernel, metrics, values in samples:
            if kernel >= len(self._control.launches):
                continue
            progress = self._progress.setdefault(self._control.launches[kernel], _KernelProgress())
            progress.measured_sets.append(metrics)
            sample = rescale_to_kernel_time(values) if self._push_ranges else values
            if sample.get(SASS_INSTRUCTIONS) == 0:
                self._notes.append(_NOT_INSTRUMENTED_NOTE)
            elif sample:
                progress.samples.append(sample)

    def _create_plan(self, device: int) -> MetricPlan:
        host_library = find_cupti.find_nvperf_host(self._channel.header.cupti_version)
        self._control.prepare(device, host_library, self._push_ranges)
        return MetricPlan(self._control, self._counting, self._push_ranges)

    @property
    def _push_ranges(self) -> bool:
        """Whether to push a range around each launch. CUPTI 12's own were empty on driver 580."""
        return find_cupti.cuda_major_of(self._channel.header.cupti_version) < 13

    def _next_set(self, plan: MetricPlan, launch: LaunchKey) -> MetricSet | None:
        progress = self._progress.get(launch) or _KernelProgress()
        if progress.measured_sets and not progress.samples:
            return None
        return plan.next_set(launch.name, progress.measured_sets, progress.samples)

    def _request(self, kernel: int, metrics: MetricSet, length_ns: float, period: int = 0) -> None:
        slowdown = _INSTRUMENTED_SLOWDOWN if needs_instrumentation(metrics) else 1
        self._control.request(kernel, metrics, length_ns * slowdown, period)

    @contextmanager
    def _end_afterwards(self) -> Iterator[None]:
        """Run the block, keep any failure for the result, and then end the agent's counting."""
        try:
            yield
        except _SessionEndedError:
            pass
        except CounterCallError as error:
            version = self._channel.header.cupti_version
            self._error = failures.explain_counter_error(self._job, error, self._gpu_name, version)
        except GputopError as error:
            self._error = error.failure
        with log_errors(logger, "end counting", _SessionEndedError, CounterCallError, GputopError):
            self._control.end()
        self._collect()

    @property
    def _gpu_name(self) -> str:
        return safe_text(self._control.raw.gpu_name)

    def result(self) -> CounterRun:
        """Return the measured kernels, or the reason why there are none."""
        skip_reasons = self._control.raw.skip_reasons
        kernels = tuple(
            MeasuredKernel(*launch, tuple(progress.samples))
            for launch, progress in self._progress.items()
            if progress.samples
        )
        error = self._error
        if not kernels and not error:
            error = failures.explain_no_samples(
                self._job.pid, self._counting, skip_reasons, bool(self._progress), self._gpu_name
            )
        if kernels and skip_reasons & (SkipReason.BUDGET_SPENT | _FATAL_SKIP_REASONS):
            self._notes.append(CUT_SHORT_NOTE)
        if self._held_ns > self._counting.hold_ns:
            self._notes.append(_HOLD_EXCEEDED_NOTE)
        if kernels and self._push_ranges:
            self._notes.append(_CUPTI_12_NOTE)
        notes = tuple(dict.fromkeys(self._notes))
        return CounterRun(self._counting, self._held_ns, kernels, notes=notes, error=error)
