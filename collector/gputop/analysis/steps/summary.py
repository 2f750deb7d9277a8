"""The job's step: its period, and what made the slowest one slow."""

from dataclasses import dataclass

import numpy as np

from gputop.analysis.core.index import TraceIndex, to_us
from gputop.analysis.steps.detect import find_step_boundaries
from gputop.kernels.names import short_name
from gputop.model.report import KernelDifference, SlowestStep, StepSummary
from gputop.model.trace import Array, EventKind, Trace

_MAX_DIFFERENCES = 5
_MAX_STEPS_COMPARED = 201


@dataclass(frozen=True)
class StepSeries:
    """The whole steps of one GPU. `bounds` are places in `events`."""

    study: TraceIndex
    events: Array
    bounds: Array
    count: int

    @classmethod
    def find(cls, study: TraceIndex, device: int | None = None) -> "StepSeries | None":
        """By default, of the main GPU."""
        if not study.devices:
            return None
        events = study.devices[device := study.main_device if device is None else device]
        if EventKind.KERNEL not in study.trace.kind[events] or not (
            found := find_step_boundaries(study, device)
        ):
            return None
        bounds = np.searchsorted(events, found.starts)
        return cls(
            study,
            events,
            np.append(bounds, [len(events)] * found.ends_whole).astype(int),
            found.steps,
        )

    def _differences(self, running: Array, last: int) -> Array:
        """A step that ends with the trace is given the usual gap before the next."""
        usual = int(np.median(self.study.gap[self.events[self.bounds[1:-1]]]))
        return np.diff(np.append(running, last + usual)[self.bounds])

    @property
    def lengths(self) -> Array:
        trace = self.study.trace
        return self._differences(trace.start[self.events], int(trace.end[self.events].max()))

    @property
    def idle(self) -> Array:
        running = np.cumsum(self.study.gap[self.events])
        return self._differences(running, int(running[-1]))

    def contents(self, numbers: Array) -> tuple[Array, Array]:
        """For each of these steps and each name, the time and the calls."""
        trace, times, calls = self.study.trace, [], []
        names = int(trace.name.max()) + 1
        for number in numbers.tolist():
            events = self.events[self.bounds[number] : self.bounds[number + 1]]
            times.append(np.bincount(trace.name[events], self.study.length[events], names))
            calls.append(np.bincount(trace.name[events], minlength=names))
        return np.array(times), np.array(calls)

    def spread_out(self, most: int) -> Array:
        return np.unique(np.linspace(0, len(self.bounds) - 2, most).astype(int))

    def _slowest(self) -> SlowestStep:
        """Beside the median of the other steps."""
        trace, lengths, idle = self.study.trace, self.lengths, self.idle
        number = int(lengths.argmax())
        others = np.setdiff1d(self.spread_out(_MAX_STEPS_COMPARED), [number])
        time, calls = (
            table[0] - np.median(table[1:], 0) for table in self.contents(np.append(number, others))
        )
        # Of a step that is hardly slower, no difference is worth telling.
        least = max(0.05 * (lengths[number] - np.median(lengths[others])), 0.002 * lengths[number])
        names = np.flatnonzero((abs(time) > least) | (abs(calls) >= 1))
        names = names[np.argsort(-abs(time[names]), kind="stable")][:_MAX_DIFFERENCES]
        return SlowestStep(
            number + 1,
            self.study.at_us(trace.start[self.events[self.bounds[number]]]),
            to_us(lengths[number]),
            to_us(idle[number] - np.median(idle[others])),
            [
                KernelDifference(short_name(trace.names[n]), to_us(time[n]), float(calls[n]))
                for n in names
            ],
        )

    def summary(self) -> StepSummary:
        lengths = self.lengths
        return StepSummary(
            to_us(lengths.mean()), self.count, to_us(np.median(lengths)), self._slowest()
        )


def find_step(trace: Trace) -> StepSummary | None:
    steps = StepSeries.find(TraceIndex(trace))
    return steps.summary() if steps else None
