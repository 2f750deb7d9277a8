"""Why the job is slow: the rules that look for faults, and their runner.

Every `@rule` in a module of this package is run. Nothing else lists them.
"""

import dataclasses
import importlib
import pkgutil
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gputop.analysis.core.index import TraceIndex, cached_on_index
from gputop.analysis.findings.distributed import late_labels
from gputop.analysis.findings.rule import MIN_MENTION_PCT, Fault, Rule, share_of_time
from gputop.analysis.gpu.ranks import rank_waits
from gputop.model.report import Finding, MinorFinding

_MIN_EXPLAINED_FRACTION = 0.5  # of a straggler's delay, by a fault of its own


def discover_rules() -> list[Rule]:
    """Return the rules, in the order of their modules' names and then of their code."""
    rules: dict[object, Rule] = {}
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        for value in vars(importlib.import_module(module.name)).values():
            if (
                isinstance(value, Rule)
                and rules.setdefault((value.kind, value.cause), value) is not value
            ):
                raise ValueError(f"Two rules have the kind {value.kind}")
    return list(rules.values())


RULES = discover_rules()


class _Result(NamedTuple):
    rule: Rule
    finding: Finding
    is_minor: bool


def _subtract_saved(index: TraceIndex, fault: Fault, earlier: list[Fault]) -> Fault:
    """Return a fault with only what is left of its kernels once the earlier faults are cured."""
    if fault.kernels is None or not earlier:
        return fault
    events, stakes_ns = fault.kernels
    left = np.ones(len(events))
    for other_events, saved_ns in (each.kernels for each in earlier if each.kernels):
        shared, ours, theirs = np.intersect1d(events, other_events, return_indices=True)
        left[ours] -= saved_ns[theirs] / np.maximum(index.duration_ns[shared], 1)
    fraction = (stakes_ns * left.clip(0)).sum() / max(stakes_ns.sum(), 1)
    return dataclasses.replace(fault, stake_ns=fault.stake_ns * fraction)


@cached_on_index
def apply_rules(index: TraceIndex, device: int) -> list[_Result]:
    """Return what each rule finds on one GPU."""
    results = []
    reported: list[Fault] = []
    for rule in sorted(RULES, key=lambda rule: rule.is_limit):
        if not (fault := rule.find(index, device)):
            continue
        fault = _subtract_saved(index, fault, reported) if rule.is_limit else fault
        if (share := share_of_time(index, device, fault.stake_ns)) >= MIN_MENTION_PCT:
            if not (is_minor := share < (fault.min_pct or rule.min_pct)):
                reported.append(fault)
            results.append(_Result(rule, rule.describe(index, device, fault), is_minor))
    return results


def _explain_straggler(straggler: Finding, results: list[_Result]) -> Finding:
    """Give a straggler the remedy of the fault that most sets it apart from the other ranks."""
    own, theirs = [], defaultdict[Rule, float](float)
    for rule, finding, _ in results:
        if finding.label != straggler.label:
            theirs[rule] = max(theirs[rule], finding.stake_us)
        elif rule.per_gpu:
            own.append((rule, finding))
    extra = [(finding.stake_us - theirs[rule], finding) for rule, finding in own]
    extra_us, fault = max(extra, key=lambda pair: pair[0], default=(0, None))
    if not fault or extra_us < _MIN_EXPLAINED_FRACTION * straggler.stake_us:
        return straggler
    return replace(
        straggler,
        message=f"{straggler.summary} {fault.message}",
        evidence=[*straggler.evidence, f"On {fault.label} itself: {fault.summary}"],
        remedy=fault.remedy,
        numerics=fault.numerics,
        cause=fault.cause,
        where=fault.where or straggler.where,
    )


def _fold_into_straggler(index: TraceIndex, results: list[_Result]) -> list[_Result]:
    """With a straggler, keep only a typical waiting rank's faults, so that no time counts twice.

    The straggler's own faults are the same time as the others' wait for it.
    """
    whole_job = [each for each in results if not each.rule.per_gpu and not each.is_minor]
    if not whole_job:
        return results
    late = late_labels(index)
    waiting = sorted(
        (rank.waited_us, rank.label) for rank in rank_waits(index) if rank.label not in late
    )
    typical = waiting[len(waiting) // 2][1] if waiting else None
    return [
        *(each._replace(finding=_explain_straggler(each.finding, results)) for each in whole_job),
        *(each for each in results if each.rule.per_gpu and each.finding.label == typical),
    ]


def run_rules(index: TraceIndex) -> tuple[list[Finding], list[MinorFinding]]:
    """Return the findings by what they could save, and then those too small to report.

    Each rule gives one, for the GPU where its fault costs most. Of equal stakes, those about the
    whole job come first; then they go by GPU, and then by rule, with limits last.
    """
    results = [each for device in index.events_by_device for each in apply_rules(index, device)]
    gpus_by_rule = Counter(each.rule for each in results if not each.is_minor)
    results = _fold_into_straggler(index, results)
    results.sort(
        key=lambda each: (each.is_minor, -(each.finding.stake_pct or 0), each.rule.per_gpu)
    )
    worst_by_rule: dict[Rule, _Result] = {}
    for result in results:
        worst_by_rule.setdefault(result.rule, result)
    findings, minor, gpu_count = [], [], len(index.events_by_device)
    for rule, worst, is_minor in worst_by_rule.values():
        if is_minor:
            minor.append(MinorFinding(worst.kind, worst.cause, worst.stake_pct))
        elif gpu_count > 1 and rule.per_gpu:
            share = f"{gpus_by_rule[rule]} of {gpu_count} GPUs show this"
            where = f"These figures are of {worst.label}; {share}."
            findings.append(replace(worst, evidence=[*worst.evidence, where]))
        else:
            findings.append(worst)
    return findings, minor
