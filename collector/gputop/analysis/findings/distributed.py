"""The rank that the others wait for, and what it was doing meanwhile."""

import numpy as np

from gputop.analysis.core.index import COMPUTE, MEMORY, TraceIndex
from gputop.analysis.core.intervals import IntervalSet
from gputop.analysis.findings.rule import build_finding
from gputop.analysis.host.activity import (
    describe_host_activity,
    describe_host_event,
    host_activity_during,
)
from gputop.analysis.host.idle import IdleBreakdown
from gputop.base.units import format_ns, format_pct_of
from gputop.kernels.names import short_name
from gputop.model.report import Finding, HostActivity, RankWait
from gputop.model.trace import Array

_MIN_COLLECTIVES = 3
_MIN_DELAY_PCT, _MIN_DELAY_TWO_RANKS_PCT = 60, 80
_MAX_RANKS_COMPARED, _MAX_KERNELS_LISTED = 31, 3
_MIN_EVIDENCE_FRACTION = 0.2  # of the delay that it caused
_MAX_SAME_CALLS_RATIO = 1.15


def _kernel_rates(study: TraceIndex, device: int, work: int) -> Array:
    """For each name, the share of this GPU's time and the calls in a nanosecond."""
    events = study.devices[device]
    events, names = events[study.work[events] == work], len(study.trace.names)
    sums = [np.bincount(study.trace.name[events], w, names) for w in (study.length[events], None)]
    return np.array(sums) / max(study.span(device), 1)


def _describe_extra_work(
    study: TraceIndex, own: int, others: list[int], work: int, least: float
) -> list[str]:
    time, calls = _kernel_rates(study, own, work)
    usual, usual_calls = np.median([_kernel_rates(study, other, work) for other in others], 0)
    if (extra := time - usual).sum() < least:
        return []

    def how(name: int) -> str:
        if not usual_calls[name]:
            return "which the others do not run"
        if calls[name] > _MAX_SAME_CALLS_RATIO * usual_calls[name]:
            return f"{calls[name] / usual_calls[name]:.2g} times the calls"
        each, usually = time[name] / calls[name], usual[name] / usual_calls[name]
        return f"{format_ns(each)} a call against {format_ns(usually)}"

    first = np.argsort(-extra, kind="stable")[:_MAX_KERNELS_LISTED].tolist()
    named = [
        f"{short_name(study.trace.names[name])} ({how(name)})"
        for name in first
        if extra[name] >= _MIN_EVIDENCE_FRACTION * extra[first[0]]
    ]
    return [
        f"Meanwhile it was {'computing' if work == COMPUTE else 'moving memory'}: for "
        f"{format_pct_of(time.sum(), 1)} of its time, and the others for {format_pct_of(usual.sum(), 1)}. "
        f"The most is in {'; '.join(named)}."
    ]


def _describe_extra_idle(
    study: TraceIndex, own: int, others: list[int], least: float
) -> tuple[list[str], HostActivity | None]:
    idle, *theirs = (
        study.gap[study.devices[device]].sum() / max(study.span(device), 1)
        for device in (own, *others)
    )
    if idle - (usual := float(np.median(theirs))) < least:
        return [], None
    events = study.devices[own]
    gaps = IntervalSet(study.trace.start[events] - study.gap[events], study.trace.start[events])
    activity = host_activity_during(study.trace.process_of(own).host_samples, gaps)
    lines = [
        f"Meanwhile its GPU was idle: for {format_pct_of(idle, 1)} of its time, and the others' for "
        f"{format_pct_of(usual, 1)}."
    ]
    lines += describe_host_event(study, own, gaps)
    return lines + ([describe_host_activity(activity)] if activity else []), activity


def _explain_delay(
    stalls: IdleBreakdown, prompt: set[str], stake: float
) -> tuple[list[str], HostActivity | None]:
    """Set beside the ranks that were on time."""
    study, own, least = stalls.study, stalls.device, _MIN_EVIDENCE_FRACTION * stake
    others = [device for device, label in study.labels.items() if label in prompt]
    others = others[:: -(-len(others) // _MAX_RANKS_COMPARED)]
    idle, activity = _describe_extra_idle(study, own, others, least)
    lines = [
        line
        for w in (COMPUTE, MEMORY)
        for line in _describe_extra_work(study, own, others, w, least)
    ]
    info = study.trace.process_of(own)
    where = [f"It is process {info.pid} on {info.host}."] * bool(info.pid and info.host)
    return [*lines, *idle, *where], activity


def find_straggler(stalls: IdleBreakdown, ranks: list[RankWait]) -> Finding | None:
    """A rank that causes most of the waiting. If all take turns, none is to blame."""
    study = stalls.study
    own = next((rank for rank in ranks if rank.label == study.labels[stalls.device]), None)
    if not own or own.at_us is None or own.collective_count < _MIN_COLLECTIVES:
        return None
    least = _MIN_DELAY_PCT if len(ranks) > 2 else _MIN_DELAY_TWO_RANKS_PCT
    late = [rank.label for rank in ranks if (rank.delay_pct or 0) >= least]
    if own.label not in late or 2 * len(late) > len(ranks):
        return None
    others = [rank.waited_us for rank in ranks if rank.label not in late]
    at = study.start_ns + round(own.at_us * 1000)
    stake_ns = min(own.delayed_us * 1000, stalls.span_ns)
    prompt = {rank.label for rank in ranks}.difference(late)
    doing, activity = _explain_delay(stalls, prompt, max(stake_ns, 1) / max(stalls.span_ns, 1))
    return build_finding(
        stalls,
        "straggler",
        stake_ns,
        (at - round(own.delayed_us * 1000 / own.last_count), at),
        what=f"The others wait {{share}} of the time for {' and '.join(late)} in collectives",
        remedy="check its share of the data, its host and its GPU's clocks",
        evidence=[
            f"In {own.last_count:,} of {own.collective_count:,} collectives {own.label} came last, "
            f"and had a part in {format_pct_of(own.delay_pct or 0, 100)} of all the delay.",
            f"It waited {format_ns(own.waited_us * 1000)} in them; the others "
            f"{format_ns(1000 * sum(others) / len(others))} on average.",
            *doing,
        ],
        host_activity=activity,
    )
