"""Measures the steps that were found: their length, and what made the slowest one slow."""

from dataclasses import dataclass

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.core.stats import to_us
from gputop.base.arrays import Array
from gputop.kernels.names import short_name
from gputop.model.report import KernelDifference, SlowestStep, StepSummary

_MAX_DIFFERENCES = 5
_MAX_STEPS_COMPARED = 201


@dataclass(frozen=True)
class StepSeries:
    """The complete steps of one GPU."""

    index: TraceIndex
    events: Array
    bounds: Array  # positions in `events`: the start of each step, and the end of the last
    count: int  # of all steps, with those that the trace's edges cut

    def _per_step(self, running: Array, final: int) -> Array:
        """Return how much a running value grows in each step.

        A step that ends with the trace is given the median gap before the next.
        """
        gap_ns = int(np.median(self.index.gap_ns[self.events[self.bounds[1:-1]]]))
        return np.diff(np.append(running, final + gap_ns)[self.bounds])

    @property
    def durations_ns(self) -> Array:
        trace = self.index.trace
        return self._per_step(trace.start[self.events], int(trace.end[self.events].max()))

    @property
    def idle_ns(self) -> Array:
        running = np.cumsum(self.index.gap_ns[self.events])
        return self._per_step(running, int(running[-1]))

    def totals_by_name(self, steps: Array) -> tuple[Array, Array]:
        """Return the time and the calls, with a row for each step and a column for each name."""
        names, times, calls = self.index.trace.name, [], []
        name_count = int(names.max()) + 1
        for step in steps.tolist():
            events = self.events[self.bounds[step] : self.bounds[step + 1]]
            times.append(np.bincount(names[events], self.index.duration_ns[events], name_count))
            calls.append(np.bincount(names[events], minlength=name_count))
        return np.array(times), np.array(calls)

    def sample(self, max_steps: int) -> Array:
        """Return the numbers, from 0, of up to `max_steps` evenly spread steps."""
        return np.unique(np.linspace(0, len(self.bounds) - 2, max_steps).astype(int))

    def _describe_slowest(self) -> SlowestStep:
        trace, durations, idle = self.index.trace, self.durations_ns, self.idle_ns
        slowest = int(durations.argmax())
        others = np.setdiff1d(self.sample(_MAX_STEPS_COMPARED), [slowest])
        totals = self.totals_by_name(np.append(slowest, others))
        ns, calls = (table[0] - np.median(table[1:], 0) for table in totals)  # beyond the median
        # The second bound leaves out all differences of a step that is hardly slower.
        slower_ns = durations[slowest] - np.median(durations[others])
        min_ns = max(0.05 * slower_ns, 0.002 * durations[slowest])
        names = np.flatnonzero((abs(ns) > min_ns) | (abs(calls) >= 1))
        names = names[np.argsort(-abs(ns[names]), kind="stable")][:_MAX_DIFFERENCES]
        return SlowestStep(
            number=slowest + 1,
            at_us=self.index.offset_us(trace.start[self.events[self.bounds[slowest]]]),
            duration_us=to_us(durations[slowest]),
            extra_idle_us=to_us(idle[slowest] - np.median(idle[others])),
            differences=[
                KernelDifference(short_name(trace.names[n]), to_us(ns[n]), float(calls[n]))
                for n in names
            ],
        )

    def summarise(self) -> StepSummary:
        durations = self.durations_ns
        mean_us, median_us = to_us(durations.mean()), to_us(np.median(durations))
        return StepSummary(mean_us, self.count, median_us, self._describe_slowest())
