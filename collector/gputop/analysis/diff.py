"""What changed between two traces, beyond what their steps differ by among themselves."""

import math
import re

import numpy as np
from msgspec.structs import replace

from gputop.analysis.core.index import TraceIndex, to_us
from gputop.analysis.gpu.kernels import kernel_totals
from gputop.analysis.steps.summary import StepSeries
from gputop.kernels.mangling import demangle_name
from gputop.kernels.names import short_name
from gputop.model.diff import (
    Change,
    Diff,
    DiffBasis,
    DurationStats,
    Verdict,
)
from gputop.model.trace import Array, Trace

Measures = dict[str, DurationStats]

_MAX_STEPS = 1000
_RUN_TO_RUN_DRIFT = 0.03  # between two runs of the same job, which neither trace can show by itself
_MIN_NOISE_US = 0.1
_MIN_CALL_COUNT_RATIO = 2.5  # the edges of a trace of one or two steps can double a count


def _measure(ns: Array, calls: float | None = None) -> DurationStats:
    return DurationStats(
        to_us(ns.mean()), to_us(ns.std(ddof=1)) if len(ns) > 1 else None, len(ns), calls
    )


def _measure_per_step(steps: StepSeries) -> Measures:
    trace = steps.study.trace
    times, calls = steps.contents(steps.spread_out(_MAX_STEPS))
    return {
        trace.names[name]: _measure(times[:, name], round(float(calls[:, name].mean()), 3))
        for name in np.flatnonzero(calls.any(0)).tolist()
    }


def _measure_per_call(trace: Trace) -> Measures:
    return {
        total.raw_name: DurationStats(total.mean_us, total.stddev_us, total.calls, total.calls)
        for total in kernel_totals(trace)
    }


def _noise_threshold_us(before: DurationStats, after: DurationStats) -> float | None:
    """Welch's interval at about 99.7%, but no less than the usual spread, or than drift."""
    if before.stddev_us is None or after.stddev_us is None:
        return None
    error = math.hypot(
        *(
            s / math.sqrt(m.samples)
            for s, m in ((before.stddev_us, before), (after.stddev_us, after))
        )
    )
    freedom = min(before.samples, after.samples) - 1
    spread = math.hypot(before.stddev_us, after.stddev_us) / 2
    return round(
        max((3 + 10 / freedom) * error, spread, _RUN_TO_RUN_DRIFT * before.mean_us, _MIN_NOISE_US),
        3,
    )


def _compare(name: str, before: DurationStats | None, after: DurationStats | None) -> Change:
    change = round((after.mean_us if after else 0) - (before.mean_us if before else 0), 3)
    noise, verdict = None, Verdict.MISSING if before else Verdict.NEW
    if before and after:
        noise = _noise_threshold_us(before, after)
        moved = Verdict.SLOWER if change > 0 else Verdict.FASTER
        verdict = (
            Verdict.SAME
            if abs(change) <= (noise or 0)
            else Verdict.UNSURE
            if noise is None
            else moved
        )
    return Change(short_name(name), name, verdict, before, after, change, noise)


def _add_kernels_outside_steps(own: Measures, other: Measures, steps: StepSeries) -> Measures:
    """A kernel that ran only outside the whole steps, or on another GPU, is not missing."""
    trace, none = steps.study.trace, DurationStats(0, 0, len(steps.bounds) - 1, 0)
    names = (trace.names[name] for name in np.unique(trace.name).tolist())
    return {name: none for name in names if name in other} | own


def _normalise_name(name: str) -> str:
    """The words on which demanglers agree, which those of the parameters are not."""
    name = re.sub(
        r"'lambda(\d{0,4})'", lambda m: f"lambda#{int(m[1] or -1) + 2}", demangle_name(name)
    )
    name = re.sub(r"lambda#(\d+)(\([^()]*\))", r"lambda\2#\1", name)
    depth = 0
    for place in reversed(range(len(name) * (name.endswith(")") and name[:6] != "Memcpy"))):
        depth += (name[place] == ")") - (name[place] == "(")
        if not depth:
            name = name[:place]
            break
    return " ".join(word for word in re.findall(r"\w+", name) if word != "void")


def _match_names(before: Measures, after: Measures) -> tuple[Measures, Measures]:
    """Profilers demangle differently, so a name that only one has may be the other's too."""
    missing = {_normalise_name(name): name for name in before if name not in after}
    spelled = {
        name: name if name in before else missing.pop(_normalise_name(name), name) for name in after
    }
    return before, {spelled[name]: measure for name, measure in after.items()}


def _flag_call_count_changes(changes: list[Change]) -> list[Change]:
    """The traces may differ in length, so a count is judged against the usual kernel's."""
    ratios = {
        c.raw_name: c.after.samples / c.before.samples for c in changes if c.before and c.after
    }
    usual = float(np.median(list(ratios.values()) or [1]))

    def judged(change: Change) -> Change:
        ratio = ratios.get(change.raw_name, usual) / usual
        if (
            change.verdict not in (Verdict.SAME, Verdict.UNSURE)
            or 1 / _MIN_CALL_COUNT_RATIO < ratio < _MIN_CALL_COUNT_RATIO
        ):
            return change
        return replace(change, verdict=Verdict.MORE_CALLS if ratio > 1 else Verdict.FEWER_CALLS)

    return list(map(judged, changes))


def diff(before: Trace, after: Trace) -> Diff:
    old, new = StepSeries.find(TraceIndex(before)), StepSeries.find(TraceIndex(after))
    sides = ("Before", before, old), ("After", after, new)
    warnings = [f"{side}: {text}" for side, trace, _ in sides for text in trace.info.warnings]
    step = idle = None
    if old and new:
        first, second = _match_names(_measure_per_step(old), _measure_per_step(new))
        first, second = (
            _add_kernels_outside_steps(first, second, old),
            _add_kernels_outside_steps(second, first, new),
        )
        step = _compare("step", _measure(old.lengths), _measure(new.lengths))
        idle = _compare("idle", _measure(old.idle), _measure(new.idle))
        warnings += [
            f"{side}: of its {len(steps.study.devices)} GPUs, "
            f"{steps.study.labels[steps.study.main_device]} was compared."
            for side, _, steps in sides
            if steps and len(steps.study.devices) > 1
        ]
    else:
        first, second = _match_names(_measure_per_call(before), _measure_per_call(after))
        warnings += [
            f"{side}: no step was found, so the mean of each kernel's calls was compared."
            for side, _, steps in sides
            if not steps
        ]
    models = [{device.name for device in t.info.devices if device.name} for t in (before, after)]
    if all(models) and models[0] != models[1]:
        names = (", ".join(sorted(each)) for each in models)
        warnings.append(f"The traces are of different GPUs: {' and '.join(names)}.")
    changes = [_compare(name, first.get(name), second.get(name)) for name in first | second]
    changes = changes if step else _flag_call_count_changes(changes)
    changes.sort(
        key=lambda change: (change.verdict == Verdict.SAME, -abs(change.change_us), change.raw_name)
    )
    return Diff(
        per=DiffBasis.STEP if step else DiffBasis.CALL, step=step, idle=idle, kernels=changes, warnings=warnings
    )
