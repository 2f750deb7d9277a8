"""Who waits for whom in collectives.

A collective ends at about the same time on every rank, so the rank on which it ran shortest came
last. That holds whatever the hosts' clocks say.
"""

import numpy as np

from gputop.analysis.core.index import COMMUNICATION, TraceIndex, pct, to_us
from gputop.analysis.gpu.kernels import totals_by_name
from gputop.kernels.names import short_name
from gputop.model.report import KernelTotal, RankWait
from gputop.model.trace import Array, group_by

_LATE_WAIT_FRACTION = 0.1  # of the longest wait: a rank that waited no more was late too


def _collective_names(study: TraceIndex) -> Array:
    """Names, by the type of collective where the file has it: RCCL gives all one kernel."""
    marks, names = study.trace.collective, study.trace.name
    return names if marks is None else np.where(marks, marks.astype(np.int64) - 1, names)


def collective_totals(study: TraceIndex) -> list[KernelTotal]:
    events = np.flatnonzero(study.work == COMMUNICATION)
    return totals_by_name(
        study.trace.names, _collective_names(study)[events], study.length[events], short_name
    )


def _alignment_offset(ours: Array, theirs: Array) -> int:
    """What to add to a place among our ends for theirs. A trace's edges may cut either short."""
    after = np.minimum(np.searchsorted(theirs, ours), len(theirs) - 1)
    before = np.maximum(after - 1, 0)
    nearest = np.where(abs(theirs[before] - ours) < abs(theirs[after] - ours), before, after)
    by_clock = int(np.sort(nearest - np.arange(len(ours)))[len(ours) // 2])

    def misfit(shift: int) -> float:
        places = np.arange(max(0, -shift), min(len(ours), len(theirs) - shift))
        if 2 * len(places) <= min(len(ours), len(theirs)):
            return np.inf
        apart = theirs[places + shift] - ours[places]
        return float(np.abs(apart - apart[len(apart) // 2]).mean())

    by_order = 0, len(theirs) - len(ours)
    # Unless the ends nearly meet, the two hosts' clocks disagree.
    near = 4 * np.median(abs(theirs[nearest] - ours)) * len(ours) <= ours[-1] - ours[0]
    return min((by_clock, *by_order) if near else by_order, key=misfit)


def _match_collectives(study: TraceIndex, runs: list[Array]) -> Array:
    """Events: a row for each rank, and a column for each collective that all of them recorded."""
    ends = [np.maximum.accumulate(study.trace.end[run]) for run in runs]
    shifts = [_alignment_offset(ends[0], each) for each in ends]
    last = min(len(run) - shift for run, shift in zip(runs, shifts, strict=True))
    places = np.arange(-min(shifts), last)
    return np.array([run[places + shift] for run, shift in zip(runs, shifts, strict=True)])


def rank_waits(study: TraceIndex) -> list[RankWait]:
    kinds = _collective_names(study)
    talking = {
        device: dict(group_by(kinds, own))
        for device, events in study.devices.items()
        if len(own := events[study.work[events] == COMMUNICATION])
    }
    if len(talking) < 2 or not (shared := set.intersection(*map(set, talking.values()))):
        return []
    events = np.hstack(
        [_match_collectives(study, [own[k] for own in talking.values()]) for k in shared]
    )
    if not events.size:
        return []
    lengths = study.length[events]
    waited = lengths - lengths.min(0)
    late = waited <= _LATE_WAIT_FRACTION * waited.max(0)
    # By how much sooner the usual one of the other ranks was ready.
    middle = np.minimum((late.sum(0) + len(late)) // 2, len(late) - 1)
    lead = np.sort(waited, 0)[middle, np.arange(len(middle))]
    found = []
    for place, device in enumerate(talking):
        caused = lead * late[place]
        worst = study.at_us(study.trace.start[events[place, caused.argmax()]])
        found.append(
            RankWait(
                study.labels[device],
                len(lead),
                last_count=int((caused > 0).sum()),
                waited_us=to_us(waited[place].sum()),
                delayed_us=to_us(caused.sum()),
                delay_pct=pct(caused.sum(), lead.sum()),
                at_us=worst if caused.any() else None,
            )
        )
    return found
