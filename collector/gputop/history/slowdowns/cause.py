"""Sums up the diff of a job's two captures in a few words, and keeps its largest changes."""

from typing import Any

import msgspec

from gputop.base.units import format_ns
from gputop.model.diff import Change, ChangeVerdict, Diff, DiffBasis, FindingChange
from gputop.model.stacks import Frame
from gputop.stacks.frames import format_place

_MIN_SHARE = 0.3  # of the step's change, for one cause to be named
_MAX_CHANGES = 10  # in each list


def _measure_growth_us(change: FindingChange) -> float:
    return (change.after.stake_us if change.after else 0) - (
        change.before.stake_us if change.before else 0
    )


def _describe_times(change: Change) -> str:
    before, after = (1000 * side.mean_us if side else 0 for side in (change.before, change.after))
    return f"from {format_ns(before)} to {format_ns(after)}"


def describe_cause(diff: Diff) -> tuple[str, Frame | None] | None:
    """Return part of a sentence, and the line that it blames. None: the steps were no slower."""
    step = diff.step
    if diff.per is not DiffBasis.STEP or step.verdict is not ChangeVerdict.SLOWER:
        return None
    steps, min_us = f"steps went {_describe_times(step)}", _MIN_SHARE * step.change_us
    worst = max(diff.findings, key=_measure_growth_us, default=None)
    if worst and (finding := worst.after) and _measure_growth_us(worst) >= min_us:
        what = f"{'larger' if worst.before else 'new'} {finding.kind.replace('_', ' ')}"
        if finding.cause and finding.cause not in ("python", "unknown"):
            what += f" ({finding.cause.replace('_', ' ')})"
        if not (where := finding.where):
            return f"{steps}; {what}", None
        place = format_place(where.file, where.line, where.function)
        return f"{steps}; {what} at {place}", Frame(where.function, where.file, where.line)
    line = max(diff.lines, key=lambda change: change.change_us, default=None)
    if line and line.change_us >= min_us:
        return f"{steps}; GPU time at {line.name} went {_describe_times(line)}", None
    if diff.idle.change_us >= min_us:
        return f"{steps}; the GPU's idle time in each went {_describe_times(diff.idle)}", None
    return steps, None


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
