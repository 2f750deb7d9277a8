"""What changed between two traces, beyond the noise between their own steps."""

import math
from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.core.stats import to_us
from gputop.analysis.gpu.totals import kernel_totals
from gputop.analysis.steps.detect import find_steps
from gputop.analysis.steps.series import StepSeries
from gputop.base.arrays import Array
from gputop.kernels.names import normalise_name, short_name
from gputop.model.diff import Change, ChangeVerdict, Diff, DiffBasis, DurationStats
from gputop.model.trace import Trace

_StatsByName = dict[str, DurationStats]

_MAX_STEPS = 1000
_RUN_TO_RUN_DRIFT = 0.03  # between two runs of the same job, which neither trace can show by itself
_MIN_NOISE_US = 0.1
_MIN_CALL_COUNT_RATIO = 2.5  # the edges of a trace of one or two steps can double a count


def _measure(ns: Array, calls: float | None = None) -> DurationStats:
    stddev_us = to_us(ns.std(ddof=1)) if len(ns) > 1 else None
    return DurationStats(to_us(ns.mean()), stddev_us, len(ns), calls)


def _measure_per_step(steps: StepSeries) -> _StatsByName:
    names = steps.index.trace.names
    times, calls = steps.totals_by_name(steps.sample(_MAX_STEPS))
    return {
        names[name]: _measure(times[:, name], round(float(calls[:, name].mean()), 3))
        for name in np.flatnonzero(calls.any(0)).tolist()
    }


def _measure_per_call(trace: Trace) -> _StatsByName:
    return {
        total.raw_name: DurationStats(total.mean_us, total.stddev_us, total.calls, total.calls)
        for total in kernel_totals(trace)
    }


def _noise_threshold_us(before: DurationStats, after: DurationStats) -> float | None:
    """Return Welch's interval at about 99.7%, but no less than the spread or the drift."""
    if before.stddev_us is None or after.stddev_us is None:
        return None
    error = math.hypot(
        before.stddev_us / math.sqrt(before.samples), after.stddev_us / math.sqrt(after.samples)
    )
    interval = (3 + 10 / (min(before.samples, after.samples) - 1)) * error
    spread = math.hypot(before.stddev_us, after.stddev_us) / 2
    return round(max(interval, spread, _RUN_TO_RUN_DRIFT * before.mean_us, _MIN_NOISE_US), 3)


def _compare(name: str, before: DurationStats | None, after: DurationStats | None) -> Change:
    change_us = round((after.mean_us if after else 0) - (before.mean_us if before else 0), 3)
    noise_us = _noise_threshold_us(before, after) if before and after else None
    if not (before and after):
        verdict = ChangeVerdict.MISSING if before else ChangeVerdict.NEW
    elif abs(change_us) <= (noise_us or 0):
        verdict = ChangeVerdict.SAME
    elif noise_us is None:
        verdict = ChangeVerdict.UNSURE
    else:
        verdict = ChangeVerdict.SLOWER if change_us > 0 else ChangeVerdict.FASTER
    return Change(short_name(name), name, verdict, before, after, change_us, noise_us)


def _match_spellings(stats: _StatsByName, like: _StatsByName) -> _StatsByName:
    """Rename each kernel that the other trace has under another demangler's spelling."""
    unmatched = {normalise_name(name): name for name in like if name not in stats}
    return {
        name if name in like else unmatched.pop(normalise_name(name), name): value
        for name, value in stats.items()
    }


def _kernels_outside_steps(steps: StepSeries, wanted: _StatsByName) -> _StatsByName:
    """Return zeros for the wanted kernels that ran at all, if only at an edge or on another GPU."""
    trace, zero = steps.index.trace, DurationStats(0, 0, len(steps.bounds) - 1, 0)
    names = (trace.names[name] for name in np.unique(trace.name).tolist())
    return {name: zero for name in names if name in wanted}


def _compare_per_step(before: StepSeries, after: StepSeries) -> list[Change]:
    old = _measure_per_step(before)
    new = _match_spellings(_measure_per_step(after), like=old)
    old, new = _kernels_outside_steps(before, new) | old, _kernels_outside_steps(after, old) | new
    return [_compare(name, old.get(name), new.get(name)) for name in old | new]


def _compare_per_call(before: Trace, after: Trace) -> Iterator[Change]:
    """Compare mean calls, and call counts against the median kernel's: lengths may differ."""
    old = _measure_per_call(before)
    new = _match_spellings(_measure_per_call(after), like=old)
    ratios = {name: new[name].samples / old[name].samples for name in old if name in new}
    median = float(np.median(list(ratios.values()) or [1]))
    for name in old | new:
        change = _compare(name, old.get(name), new.get(name))
        ratio = ratios.get(name, median) / median
        in_line = 1 / _MIN_CALL_COUNT_RATIO < ratio < _MIN_CALL_COUNT_RATIO
        if change.verdict in (ChangeVerdict.SAME, ChangeVerdict.UNSURE) and not in_line:
            verdict = ChangeVerdict.MORE_CALLS if ratio > 1 else ChangeVerdict.FEWER_CALLS
            change = replace(change, verdict=verdict)
        yield change


def _main_steps(trace: Trace) -> StepSeries | None:
    index = TraceIndex(trace)
    return find_steps(index, index.main_device) if len(trace) else None


def _warnings(traces: tuple[Trace, Trace], series: list[StepSeries | None]) -> Iterator[str]:
    sides = "Before", "After"
    for side, trace in zip(sides, traces, strict=True):
        yield from (f"{side}: {text}" for text in trace.info.warnings)
    for side, steps in zip(sides, series, strict=True):
        if not steps:
            yield f"{side}: no step was found, so the mean of each kernel's calls was compared."
        elif all(series) and len(labels := steps.index.labels) > 1:
            main = labels[steps.index.main_device]
            yield f"{side}: of its {len(labels)} GPUs, {main} was compared."
    old, new = (sorted({gpu.name for gpu in t.info.devices if gpu.name}) for t in traces)
    if old and new and old != new:
        yield f"The traces are of different GPUs: {', '.join(old)} and {', '.join(new)}."


def diff(before: Trace, after: Trace) -> Diff:
    """Compare two traces: step by step if both have steps, else call by call."""
    old, new = _main_steps(before), _main_steps(after)
    step = idle = None
    if old and new:
        step = _compare("step", _measure(old.durations_ns), _measure(new.durations_ns))
        idle = _compare("idle", _measure(old.idle_ns), _measure(new.idle_ns))
        changes = _compare_per_step(old, new)
    else:
        changes = list(_compare_per_call(before, after))
    changes.sort(key=lambda c: (c.verdict == ChangeVerdict.SAME, -abs(c.change_us), c.raw_name))
    per = DiffBasis.STEP if step else DiffBasis.CALL
    warnings = list(_warnings((before, after), [old, new]))
    return Diff(per=per, step=step, idle=idle, kernels=changes, warnings=warnings)
