"""Sums up the diff of a job's two captures in a few words, and keeps its largest changes."""

from typing import Any, NamedTuple

import msgspec

from gputop.base.units import format_ns
from gputop.model.diff import Change, ChangeVerdict, Diff, DiffBasis, FindingChange
from gputop.model.report import Cause, Finding
from gputop.model.stacks import Frame
from gputop.stacks.frames import format_place

_MIN_CHANGE = 0.08  # in the captured steps, for them to show the slowdown at all
_MIN_SHARE = 0.3  # of the step's change, for one cause to be named
_MAX_CHANGES = 10  # in each list


class Explanation(NamedTuple):
    """Each text is part of a sentence."""

    steps: str | None = None  # if the captures alone prove them slower
    cause: str | None = None
    where: Frame | None = None


def _measure_growth_us(change: FindingChange, before_us: float, after_us: float) -> float:
    """Return how much more of a step a finding takes than it did."""
    before, after = ((each and each.stake_pct) or 0 for each in (change.before, change.after))
    return (after * after_us - before * before_us) / 100


def _describe_times(change: Change) -> str:
    before, after = (1000 * side.mean_us if side else 0 for side in (change.before, change.after))
    return f"from {format_ns(before)} to {format_ns(after)}"


def _describe_finding(finding: Finding, is_new: bool) -> tuple[str, Frame | None]:
    what = f"{'new' if is_new else 'larger'} {finding.kind.replace('_', ' ')}"
    if finding.cause not in (None, Cause.PYTHON, Cause.UNKNOWN):
        what += f" ({str(finding.cause).replace('_', ' ')})"
    if not (where := finding.where):
        return what, None
    place = format_place(where.file, where.line, where.function)
    return f"{what} at {place}", Frame(where.function, where.file, where.line)


def explain(diff: Diff) -> Explanation:
    """Explain a slowdown that the samples have shown. The captured steps may be few, and vary."""
    step = diff.step
    if diff.per is not DiffBasis.STEP or not (step.before and step.after):
        return Explanation()
    times_us = step.before.mean_us, step.after.mean_us
    if step.change_us < _MIN_CHANGE * step.before.mean_us:
        return Explanation()
    is_certain = step.verdict is ChangeVerdict.SLOWER
    steps = f"steps went {_describe_times(step)}" if is_certain else None
    min_us = _MIN_SHARE * step.change_us
    worst = max(diff.findings, key=lambda each: _measure_growth_us(each, *times_us), default=None)
    if worst and worst.after and _measure_growth_us(worst, *times_us) >= min_us:
        return Explanation(steps, *_describe_finding(worst.after, is_new=not worst.before))
    line = max(diff.lines, key=lambda change: change.change_us, default=None)
    if line and line.change_us >= min_us:
        return Explanation(steps, f"GPU time at {line.name} went {_describe_times(line)}")
    if diff.idle.change_us >= min_us:
        return Explanation(
            steps, f"the GPU's idle time in a step went {_describe_times(diff.idle)}"
        )
    return Explanation(steps)


def trim_diff(diff: Diff) -> dict[str, Any]:
    """Return a diff as JSON's values, with only the largest of the changes that are not noise."""
    lists = {
        key: [each for each in getattr(diff, key) if each.verdict is not ChangeVerdict.SAME]
        for key in ("categories", "lines", "operators", "kernels", "outside_steps")
    }
    trimmed = {key: changes[:_MAX_CHANGES] for key, changes in lists.items()}
    values: dict[str, Any] = msgspec.json.decode(
        msgspec.json.encode(msgspec.structs.replace(diff, **trimmed))
    )
    return values
