"""Measures the chosen kernels of a running job as they come round again."""

import time

from gputop.base.units import format_count
from gputop.profiler.counters.control_block import LaunchKey
from gputop.profiler.counters.plan import MetricPlan, MetricSet
from gputop.profiler.counters.selection import KernelCandidate, KernelSelection, estimate_hold_ns
from gputop.profiler.counters.session import POLL_INTERVAL_S, CounterSession

_MAX_REPEATS = 3


class RepeatSampler(CounterSession):
    _kernels: list[KernelCandidate]  # those of the chosen that are still being measured

    def _count(self, launch: LaunchKey) -> int:
        return len(self._progress[launch].done) if launch in self._progress else 0

    def _round(self, kernels: list[KernelCandidate], metrics: MetricSet, patience_s: float) -> None:
        """One more launch of each. Drops those that did not come, or that the hold cannot buy."""
        waiting = {each.launch: (each, self._count(each.launch)) for each in kernels}
        ordered: dict[LaunchKey, int] = {}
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
            time.sleep(POLL_INTERVAL_S)
        for number in ordered.values():
            self._desk.skip(number)
        lost.update(waiting)
        self._kernels = [each for each in self._kernels if each.launch not in lost]

    def _first_set(self, plan: MetricPlan, patience_s: float) -> None:
        """It is read again while that leaves enough of the hold for all the others."""
        slowness = None
        for _ in range(_MAX_REPEATS):
            self._round(self._kernels, plan.base_sets[0], patience_s)
            count = len(self._kernels)
            # Within limits, since the very first call of CUPTI's is often slow.
            slowness = slowness or self._desk.raw.held_ns / estimate_hold_ns(1, count)
            slowness = max(1, min(slowness, 1.5))
            wanting = self._wanting(plan)
            sets = max(len(wanting), len(plan.base_sets) - 1) + 1
            launches = sum(map(len, wanting.values())) + len(plan.base_sets) * count
            if self._counting.hold_ns - self._desk.raw.held_ns < slowness * estimate_hold_ns(
                sets, launches
            ):
                return

    def measure(self, choice: KernelSelection, patience_s: float) -> None:
        """A round for each set, since changing sets costs as much as six launches."""
        self._notes += choice.notes
        with self._explained():
            self._look()
            plan = self._plan(choice.device)
            self._kernels = choice.affordable(len(plan.base_sets))
            if rest := len(choice.candidates) - len(self._kernels):
                self._notes.append(
                    f"{format_count(rest, 'lesser kernel or shape', 'lesser kernels and shapes')} went "
                    "unmeasured; choose with --kernel REGEX, or allow more with --hold."
                )
            self._first_set(plan, patience_s)
            while wanting := self._wanting(plan):
                metrics = max(wanting, key=lambda key: sum(c.total_ns for c in wanting[key]))
                self._round(wanting[metrics], metrics, patience_s)

    def _wanting(self, plan: MetricPlan) -> dict[MetricSet, list[KernelCandidate]]:
        wanting: dict[MetricSet, list[KernelCandidate]] = {}
        for each in self._kernels:
            if metrics := self._next_set(plan, each.launch):
                wanting.setdefault(metrics, []).append(each)
        return wanting
