"""The rank that the others wait for, and what it was doing meanwhile."""

import numpy as np

from gputop.analysis.core.index import COMPUTE, MEMORY, Study
from gputop.analysis.core.intervals import Cover
from gputop.analysis.findings.rule import finding
from gputop.analysis.host.activity import activity_in, in_words, whereabouts
from gputop.analysis.host.idle import Stalls
from gputop.base.units import duration, share
from gputop.kernels.names import short_name
from gputop.model.report import Finding, HostActivity, RankWait
from gputop.model.trace import Array

_FEWEST_COLLECTIVES = 3
_MOST_OF_THE_DELAY_PCT, _MOST_OF_TWO_PCT = 60, 80
_RANKS_COMPARED, _NAMES_GIVEN = 31, 3
_WORTH_TELLING = 0.2  # of the delay that it caused
_AS_OFTEN = 1.15


def _rates(study: Study, device: int, work: int) -> Array:
    """For each name, the share of this GPU's time and the calls in a nanosecond."""
    events = study.devices[device]
    events, names = events[study.work[events] == work], len(study.trace.names)
    sums = [np.bincount(study.trace.name[events], w, names) for w in (study.length[events], None)]
    return np.array(sums) / max(study.span(device), 1)


def _more_work(study: Study, own: int, others: list[int], work: int, least: float) -> list[str]:
    time, calls = _rates(study, own, work)
    usual, usual_calls = np.median([_rates(study, other, work) for other in others], 0)
    if (extra := time - usual).sum() < least:
        return []

    def how(name: int) -> str:
        if not usual_calls[name]:
            return "which the others do not run"
        if calls[name] > _AS_OFTEN * usual_calls[name]:
            return f"{calls[name] / usual_calls[name]:.2g} times the calls"
        each, usually = time[name] / calls[name], usual[name] / usual_calls[name]
        return f"{duration(each)} a call against {duration(usually)}"

    first = np.argsort(-extra, kind="stable")[:_NAMES_GIVEN].tolist()
    named = [
        f"{short_name(study.trace.names[name])} ({how(name)})"
        for name in first
        if extra[name] >= _WORTH_TELLING * extra[first[0]]
    ]
    return [
        f"Meanwhile it was {'computing' if work == COMPUTE else 'moving memory'}: for "
        f"{share(time.sum(), 1)} of its time, and the others for {share(usual.sum(), 1)}. "
        f"The most is in {'; '.join(named)}."
    ]


def _more_idle(
    study: Study, own: int, others: list[int], least: float
) -> tuple[list[str], HostActivity | None]:
    idle, *theirs = (
        study.gap[study.devices[device]].sum() / max(study.span(device), 1)
        for device in (own, *others)
    )
    if idle - (usual := float(np.median(theirs))) < least:
        return [], None
    events = study.devices[own]
    gaps = Cover(study.trace.start[events] - study.gap[events], study.trace.start[events])
    activity = activity_in(study.trace.process_of(own).host_samples, gaps)
    lines = [
        f"Meanwhile its GPU was idle: for {share(idle, 1)} of its time, and the others' for "
        f"{share(usual, 1)}."
    ]
    lines += whereabouts(study, own, gaps)
    return lines + ([in_words(activity)] if activity else []), activity


def _doing(stalls: Stalls, prompt: set[str], stake: float) -> tuple[list[str], HostActivity | None]:
    """Set beside the ranks that were on time."""
    study, own, least = stalls.study, stalls.device, _WORTH_TELLING * stake
    others = [device for device, label in study.labels.items() if label in prompt]
    others = others[:: -(-len(others) // _RANKS_COMPARED)]
    idle, activity = _more_idle(study, own, others, least)
    lines = [line for w in (COMPUTE, MEMORY) for line in _more_work(study, own, others, w, least)]
    info = study.trace.process_of(own)
    where = [f"It is process {info.pid} on {info.host}."] * bool(info.pid and info.host)
    return [*lines, *idle, *where], activity


def straggler(stalls: Stalls, ranks: list[RankWait]) -> Finding | None:
    """A rank that causes most of the waiting. If all take turns, none is to blame."""
    study = stalls.study
    own = next((rank for rank in ranks if rank.label == study.labels[stalls.device]), None)
    if not own or own.at_us is None or own.collective_count < _FEWEST_COLLECTIVES:
        return None
    least = _MOST_OF_THE_DELAY_PCT if len(ranks) > 2 else _MOST_OF_TWO_PCT
    late = [rank.label for rank in ranks if (rank.delay_pct or 0) >= least]
    if own.label not in late or 2 * len(late) > len(ranks):
        return None
    others = [rank.waited_us for rank in ranks if rank.label not in late]
    at = study.start_ns + round(own.at_us * 1000)
    stake_ns = min(own.delayed_us * 1000, stalls.span_ns)
    prompt = {rank.label for rank in ranks}.difference(late)
    doing, activity = _doing(stalls, prompt, max(stake_ns, 1) / max(stalls.span_ns, 1))
    return finding(
        stalls,
        "straggler",
        stake_ns,
        (at - round(own.delayed_us * 1000 / own.last_count), at),
        what=f"The others wait {{share}} of the time for {' and '.join(late)} in collectives",
        remedy="check its share of the data, its host and its GPU's clocks",
        evidence=[
            f"In {own.last_count:,} of {own.collective_count:,} collectives {own.label} came last, "
            f"and had a part in {share(own.delay_pct or 0, 100)} of all the delay.",
            f"It waited {duration(own.waited_us * 1000)} in them; the others "
            f"{duration(1000 * sum(others) / len(others))} on average.",
            *doing,
        ],
        host_activity=activity,
    )
