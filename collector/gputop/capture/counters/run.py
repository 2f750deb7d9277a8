"""Has the agent measure launches: after a capture, or as a script first makes them."""

import itertools
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from gputop.capture.counters import causes
from gputop.capture.counters.choice import Candidate, Choice, cost_ns, is_wanted, why_none
from gputop.capture.counters.desk import Desk, Hitch, Launch, RefusedError
from gputop.capture.counters.plan import Metrics, Plan, is_instrumented
from gputop.capture.cupti import major_of
from gputop.capture.job import Job
from gputop.capture.link import Link, State
from gputop.model.counter_names import DURATION, INSTRUMENTED, of_the_kernel_alone
from gputop.model.counters import CountedKernel, CounterRun, Counting
from gputop.model.failure import Failure, GputopError
from gputop.model.text import safe_text
from gputop.model.trace import KERNEL, Trace
from gputop.model.units import counted

_PATIENCE_S = 45.0  # more than the longest hold
_POLL_S, _QUICK_POLL_S = 0.002, 0.0001
_INSTRUMENTED_SLOWDOWN = 30
_MOST_REPEATS = 3
_FOR_NEW_KERNELS = 0.7  # of the hold; the rest is for further sets
_HALTING = Hitch.BUSY_GPU | Hitch.UNANSWERED
_CUT_SHORT = "The hold ran out before every figure was read; --hold allows more."
_OVER = (
    "The job was held for longer than allowed: a call of CUPTI's cannot be cut short, and one was "
    "slow, as on a shared GPU."
)
_NOT_INSTRUMENTED = (
    "The job's CUPTI did not instrument its kernels, so FLOPs outside tensor cores and other "
    "_sass_ metrics are unknown. CUDA 13's does."
)
_PUSHED = "With CUPTI 12 a kernel's time is its busiest SM's, which leaves out about 2 µs."


class _OverError(Exception):
    """The job has ended, the agent has stopped counting, or the capture was called off."""


@dataclass
class _Progress:
    done: list[Sequence[str]] = field(default_factory=list)
    launches: list[dict[str, float]] = field(default_factory=list)


class Run:
    """Make it before the request that has Option.COUNT. `called_off` ends it early."""

    def __init__(
        self, job: Job, link: Link, counting: Counting, called_off: Callable[[], bool]
    ) -> None:
        self._job, self._link, self._counting = job, link, counting
        self._called_off = called_off
        self._desk = Desk(link, self._check)
        self._progress: dict[Launch, _Progress] = {}
        self._error: Failure | None = None
        self._notes: list[str] = []
        self._held_ns = 0
        link.header.hold_ns = counting.hold_ns

    def _check(self, waited_s: float = 0) -> None:
        if self._link.state() == State.IDLE and self._link.header.request:
            raise GputopError("capture_interrupted", pid=self._job.pid)
        if self._desk.raw.hitches & Hitch.LEFT or self._called_off() or not self._link.alive():
            raise _OverError
        if waited_s > _PATIENCE_S:
            raise GputopError("agent_silent", pid=self._job.pid, stage="reading counters")

    def _look(self) -> None:
        """Takes in what the agent has added, and raises if it will add no more."""
        desk = self._desk
        self._collect()
        if desk.raw.trouble.status:
            raise RefusedError(desk.raw.trouble)
        if desk.raw.hitches & _HALTING:
            raise _OverError
        self._check()

    def _collect(self) -> None:
        samples = list(self._desk.new_samples())
        self._desk.new_launches()
        self._held_ns = max(self._held_ns, self._desk.raw.held_ns)  # the agent may wipe the desk
        for kernel, metrics, values in samples:
            for launch in self._desk.launches[kernel : kernel + 1]:
                progress = self._progress.setdefault(launch, _Progress())
                progress.done.append(metrics)
                sound = of_the_kernel_alone(values) if self._pushed else values
                if sound.get(INSTRUMENTED) == 0:
                    sound = {}
                    self._notes.append(_NOT_INSTRUMENTED)
                progress.launches += [sound] * bool(sound)

    def _plan(self, device: int) -> Plan:
        self._desk.prepare(
            device, causes.host_library(self._link.header.cupti_version), self._pushed
        )
        return Plan(self._desk, self._counting, self._pushed)

    @property
    def _pushed(self) -> bool:
        """CUPTI 12's own ranges around kernels were seen to come out empty, on driver 580."""
        return major_of(self._link.header.cupti_version) < 13

    def _next_set(self, plan: Plan, launch: Launch) -> Metrics | None:
        progress = self._progress.get(launch) or _Progress()
        if progress.done and not progress.launches:
            return None
        return plan.next_set(launch.name, progress.done, progress.launches)

    def _order(self, kernel: int, metrics: Metrics, length_ns: float, cycle: int = 0) -> None:
        slowdown = _INSTRUMENTED_SLOWDOWN if is_instrumented(metrics) else 1
        self._desk.order(kernel, metrics, length_ns * slowdown, cycle)

    def _count(self, launch: Launch) -> int:
        return len(self._progress[launch].done) if launch in self._progress else 0

    def _round(self, kernels: list[Candidate], metrics: Metrics, patience_s: float) -> set[Launch]:
        """One more launch of each. Gives those that did not come, or that the hold cannot buy."""
        waiting = {each.launch: (each, self._count(each.launch)) for each in kernels}
        ordered: dict[Launch, int] = {}
        lost, seen, deadline = set(), 0, time.monotonic() + patience_s
        while waiting and time.monotonic() < deadline:
            self._look()
            if self._desk.raw.draining:
                deadline = time.monotonic() + patience_s
            for number, launch in enumerate(self._desk.launches[seen:], seen):
                if launch in waiting and launch not in ordered:
                    candidate = waiting[launch][0]
                    self._order(number, metrics, candidate.mean_ns, candidate.cycle)
                    ordered[launch] = number
            seen = len(self._desk.launches)
            for launch, number in list(ordered.items()):
                measured = self._count(launch) > waiting[launch][1]
                if measured or self._desk.was_skipped(number):
                    lost |= set() if measured else {launch}
                    del waiting[launch], ordered[launch]
                    deadline = time.monotonic() + patience_s
            time.sleep(_POLL_S)
        for number in ordered.values():
            self._desk.skip(number)
        return lost | set(waiting)

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except _OverError:
            pass
        except RefusedError as error:
            version = self._link.header.cupti_version
            self._error = causes.of_refusal(self._job, error, self._gpu, version)
        except GputopError as error:
            self._error = error.failure
        with suppress(_OverError, RefusedError, GputopError):
            self._desk.end()
        self._collect()

    @property
    def _gpu(self) -> str:
        return safe_text(self._desk.raw.gpu)

    def in_rounds(self, choice: Choice, patience_s: float) -> None:
        """A round for each set, since changing sets costs as much as six launches."""
        self._notes += choice.notes
        with self._explained():
            self._look()
            plan = self._plan(choice.device)
            kernels = choice.affordable(len(plan.always))
            if rest := len(choice.candidates) - len(kernels):
                self._notes.append(
                    f"{counted(rest, 'lesser kernel or shape', 'lesser kernels and shapes')} went "
                    "unmeasured; choose with --kernel REGEX, or allow more with --hold."
                )
            metrics, slowness = plan.always[0], None
            for turn in itertools.count(1):
                lost = self._round(kernels, metrics, patience_s)
                kernels = [each for each in kernels if each.launch not in lost]
                # Within limits, since the very first call of CUPTI's is often slow.
                slowness = slowness or self._desk.raw.held_ns / cost_ns(1, len(kernels))
                slowness = max(1, min(slowness, 1.5))
                wanting = self._wanting(plan, kernels)
                # The first set is read again if that leaves enough for all the others.
                sets = max(len(wanting), len(plan.always) - 1) + 1
                launches = sum(map(len, wanting.values())) + len(plan.always) * len(kernels)
                left = self._counting.hold_ns - self._desk.raw.held_ns
                if turn == _MOST_REPEATS or left < slowness * cost_ns(sets, launches):
                    break
            while wanting := self._wanting(plan, kernels):
                metrics = max(wanting, key=lambda key: sum(c.total_ns for c in wanting[key]))
                lost = self._round(wanting[metrics], metrics, patience_s)
                kernels = [each for each in kernels if each.launch not in lost]

    def _wanting(self, plan: Plan, kernels: list[Candidate]) -> dict[Metrics, list[Candidate]]:
        wanting: dict[Metrics, list[Candidate]] = {}
        for each in kernels:
            if metrics := self._next_set(plan, each.launch):
                wanting.setdefault(metrics, []).append(each)
        return wanting

    def _questions(self) -> Iterator[int]:
        """Each kernel whose launch waits for its order, until the next is asked for."""
        raw, last = self._desk.raw, 0.0
        while True:
            question = raw.question
            self._look()
            if 0 < question <= len(self._desk.launches):
                yield question - 1
                raw.question, last = 0, time.monotonic()
            time.sleep(_QUICK_POLL_S if time.monotonic() < last + 0.1 else _POLL_S)

    def _as_launched(self) -> None:
        """A kernel may never come again, so its first launch is measured.

        Sets change only once a kernel has come round with nothing measured in between.
        """
        plan, device, current, orders = None, None, None, 0
        orders_when_asked: dict[int, int] = {}
        with self._explained():
            for kernel in self._questions():
                launch, metrics = self._desk.launches[kernel], None
                new = launch not in self._progress
                late = self._desk.raw.held_ns > _FOR_NEW_KERNELS * self._counting.hold_ns
                if is_wanted(self._counting, launch.name) and device in (None, launch.device):
                    plan, device = plan or self._plan(launch.device), launch.device
                    metrics = None if new and late and orders else self._next_set(plan, launch)
                    self._notes += [_CUT_SHORT] * (new and not metrics)
                if not metrics:
                    self._desk.skip(kernel)
                elif new or metrics == current or orders_when_asked.get(kernel) == orders:
                    earlier = [] if new else self._progress[launch].launches
                    self._order(kernel, metrics, earlier[0].get(DURATION, 0) if earlier else 0)
                    current, orders = metrics, orders + 1
                orders_when_asked[kernel] = orders
                if self._desk.raw.hitches & Hitch.SPENT:
                    return

    @contextmanager
    def alongside(self) -> Iterator[None]:
        """Measures on a thread of its own, for as long as the block runs."""
        over, called_off = threading.Event(), self._called_off
        self._called_off = lambda: over.is_set() or called_off()
        thread = threading.Thread(target=self._as_launched, name="gputop-counters", daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()

    def result(self, during: Trace | None = None) -> CounterRun:
        """`during` is the capture that it ran alongside."""
        raw, pid, error = self._desk.raw, self._job.pid, self._error
        kernels = tuple(
            CountedKernel(*launch, tuple(progress.launches))
            for launch, progress in self._progress.items()
            if progress.launches
        )
        single = [launch.name for launch in self._desk.launches]
        if during and not any(is_wanted(self._counting, name) for name in single):
            nodes = during.name[(during.kind == KERNEL) & (during.graph != 0)].tolist()
            in_graphs = [during.names[name] for name in dict.fromkeys(nodes)]
            error = error or why_none(pid, self._counting, single, in_graphs)
        if not kernels and not error:
            tried = bool(self._progress)
            error = causes.of_nothing(pid, self._counting, raw.hitches, tried, self._gpu)
        cut = [_CUT_SHORT] * bool(kernels and raw.hitches & (Hitch.SPENT | _HALTING))
        over = [_OVER] * (self._held_ns > self._counting.hold_ns)
        notes = tuple(
            dict.fromkeys(self._notes + cut + over + [_PUSHED] * bool(kernels and self._pushed))
        )
        return CounterRun(self._counting, self._held_ns, kernels, notes, error, during is not None)
