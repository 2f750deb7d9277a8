"""Measures the selected kernels of a running job as it launches them again."""

import time

from gputop.base.units import format_count
from gputop.profiler.counters.control_block import LaunchKey
from gputop.profiler.counters.plan import MetricPlan, MetricSet
from gputop.profiler.counters.selection import KernelCandidate, KernelSelection, estimate_hold_ns
from gputop.profiler.counters.session import POLL_INTERVAL_S, CounterSession

_MAX_REPEATS = 3


class RepeatSampler(CounterSession):
    """Measures after the window, in one round for each set: changing sets costs six launches."""

    _kernels: list[KernelCandidate]  # the selected kernels that are still being measured

    def _sets_measured(self, launch: LaunchKey) -> int:
        return len(self._progress[launch].measured_sets) if launch in self._progress else 0

    def _round(self, kernels: list[KernelCandidate], metrics: MetricSet, timeout_s: float) -> None:
        """Measure one more launch of each kernel. Drop those that time out or are skipped."""
        waiting = {kernel.launch: kernel for kernel in kernels}
        sets_before = {launch: self._sets_measured(launch) for launch in waiting}
        requested: dict[LaunchKey, int] = {}
        dropped = set()
        seen = 0
        deadline = time.monotonic() + timeout_s
        while waiting and time.monotonic() < deadline:
            self._poll()
            if self._control.raw.draining:
                deadline = time.monotonic() + timeout_s
            for number, launch in enumerate(self._control.launches[seen:], seen):
                if launch in waiting and launch not in requested:
                    self._request(number, metrics, waiting[launch].mean_ns, waiting[launch].period)
                    requested[launch] = number
            seen = len(self._control.launches)
            for launch, number in list(requested.items()):
                measured = self._sets_measured(launch) > sets_before[launch]
                if measured or self._control.was_skipped(number):
                    if not measured:
                        dropped.add(launch)
                    del waiting[launch], requested[launch]
                    deadline = time.monotonic() + timeout_s
            time.sleep(POLL_INTERVAL_S)
        for number in requested.values():
            self._control.skip(number)
        dropped.update(waiting)
        self._kernels = [kernel for kernel in self._kernels if kernel.launch not in dropped]

    def _repeat_first_set(self, plan: MetricPlan, timeout_s: float) -> None:
        """Read the first set, and repeat it while that leaves enough hold for all the others."""
        slowness = None
        for _ in range(_MAX_REPEATS):
            self._round(self._kernels, plan.base_sets[0], timeout_s)
            count = len(self._kernels)
            # The real hold over the estimate. It is capped, since CUPTI's first call is often slow.
            slowness = slowness or self._control.raw.held_ns / estimate_hold_ns(1, count)
            slowness = max(1, min(slowness, 1.5))
            pending = self._kernels_by_next_set(plan)
            sets = max(len(pending), len(plan.base_sets) - 1) + 1
            launches = sum(map(len, pending.values())) + len(plan.base_sets) * count
            left_ns = self._counting.hold_ns - self._control.raw.held_ns
            if left_ns < slowness * estimate_hold_ns(sets, launches):
                return

    def measure(self, selection: KernelSelection, timeout_s: float) -> None:
        """Measure the kernels that the hold allows, waiting up to `timeout_s` for each launch."""
        self._notes += selection.notes
        with self._end_afterwards():
            self._poll()
            plan = self._create_plan(selection.device)
            self._kernels = selection.within_budget(len(plan.base_sets))
            if left_out := len(selection.candidates) - len(self._kernels):
                rest = format_count(left_out, "lesser kernel or shape", "lesser kernels and shapes")
                self._notes.append(
                    f"{rest} went unmeasured; "
                    "choose with --kernel REGEX, or allow more with --hold."
                )
            self._repeat_first_set(plan, timeout_s)
            while pending := self._kernels_by_next_set(plan):
                metrics = max(pending, key=lambda key: sum(c.total_ns for c in pending[key]))
                self._round(pending[metrics], metrics, timeout_s)

    def _kernels_by_next_set(self, plan: MetricPlan) -> dict[MetricSet, list[KernelCandidate]]:
        pending: dict[MetricSet, list[KernelCandidate]] = {}
        for kernel in self._kernels:
            if metrics := self._next_set(plan, kernel.launch):
                pending.setdefault(metrics, []).append(kernel)
        return pending
