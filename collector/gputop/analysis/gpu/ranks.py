"""Who waits for whom in collectives.

A collective ends at about the same time on every rank, so the rank on which it ran shortest came
last. That holds whatever the hosts' clocks say.
"""

from collections import defaultdict

import numpy as np

from gputop.analysis.core.index import TraceIndex, WorkKind, cached_on_index
from gputop.analysis.core.stats import pct, to_us
from gputop.analysis.gpu.totals import totals_by_name
from gputop.base.arrays import Array, group_by
from gputop.base.units import MICROSECOND
from gputop.model.capture import CaptureInfo
from gputop.model.report import KernelTotal, RankWait

_LATE_WAIT_FRACTION = 0.1  # of the longest wait: a rank that waited no more was late too
_MAX_END_FRACTION = 0.5  # of the longest wait, for the ends of one collective to lie apart
_END_SPREAD_NS = 200 * MICROSECOND  # which they always may


def _collective_names(index: TraceIndex) -> Array:
    """Return each event's name, or its type of collective if known: RCCL has one kernel for all."""
    types, names = index.trace.collective, index.trace.name
    return names if types is None else np.where(types, types.astype(np.int64) - 1, names)


def collective_totals(index: TraceIndex) -> list[KernelTotal]:
    events = np.flatnonzero(index.work_kind == WorkKind.COMMUNICATION.value)
    names = _collective_names(index)[events]
    return totals_by_name(index.trace.names, names, index.duration_ns[events], index.short_name)


def _alignment_offset(ours: Array, theirs: Array) -> int:
    """Return what to add to a position among one rank's end times to get that among another's.

    The trace's edges may have cut either short.
    """
    after = np.minimum(np.searchsorted(theirs, ours), len(theirs) - 1)
    before = np.maximum(after - 1, 0)
    nearest = np.where(abs(theirs[before] - ours) < abs(theirs[after] - ours), before, after)
    by_clock = int(np.sort(nearest - np.arange(len(ours)))[len(ours) // 2])

    def alignment_error(offset: int) -> float:
        positions = np.arange(max(0, -offset), min(len(ours), len(theirs) - offset))
        if 2 * len(positions) <= min(len(ours), len(theirs)):
            return np.inf
        apart = theirs[positions + offset] - ours[positions]
        return float(np.abs(apart - apart[len(apart) // 2]).mean())

    by_order = 0, len(theirs) - len(ours)
    clocks_agree = 4 * np.median(abs(theirs[nearest] - ours)) * len(ours) <= ours[-1] - ours[0]
    return min((by_clock, *by_order) if clocks_agree else by_order, key=alignment_error)


def _match_collectives(index: TraceIndex, runs: list[Array]) -> Array:
    """Return events, with a row for each rank and a column for each collective that all ran."""
    ends = [np.maximum.accumulate(index.trace.end[run]) for run in runs]
    offsets = [_alignment_offset(ends[0], theirs) for theirs in ends]
    last = min(len(run) - offset for run, offset in zip(runs, offsets, strict=True))
    positions = np.arange(-min(offsets), last)
    return np.array([run[positions + offset] for run, offset in zip(runs, offsets, strict=True)])


def _runs_by_collective(index: TraceIndex) -> list[dict[int, Array]]:
    """Return, for each kind of collective in each process group, its events on each GPU.

    Where a trace does not name the group, only what every rank ran can be matched.
    """
    keys = _collective_names(index).astype(np.int64)
    if index.trace.group is not None:
        keys |= index.trace.group.astype(np.int64) << 32
    runs = defaultdict[int, dict[int, Array]](dict)
    for device in index.events_by_device:
        for key, events in group_by(keys, index.events_doing(device, WorkKind.COMMUNICATION)):
            runs[key][device] = events
    rank_count = len({device for run in runs.values() for device in run})
    return [
        run for key, run in runs.items() if len(run) > 1 and (key >> 32 or len(run) == rank_count)
    ]


def _has_group(index: TraceIndex, event: int) -> bool:
    return index.trace.group is not None and bool(index.trace.group[event])


def _find_waits(index: TraceIndex, events: Array) -> tuple[Array, Array]:
    """Return how long each rank waited in each collective, and whether it was late for it."""
    waited = index.duration_ns[events] - index.duration_ns[events].min(0)
    return waited, waited <= _LATE_WAIT_FRACTION * waited.max(0)


def _keep_step(ends: Array, processes: list[CaptureInfo], within_ns: Array) -> Array:
    """Return the columns whose ends agree, but for what a host's clock may always be off by."""
    ends = ends - ends[0]
    # Clocks that were measured have been aligned.
    clocks = np.array(["" if p.clock else p.host or f" {n}" for n, p in enumerate(processes)])
    for clock in np.unique(clocks):
        ends[clocks == clock] -= int(np.median(ends[clocks == clock]))
    return np.asarray(np.ptp(ends, 0) <= within_ns)


def _end_with_a_late_rank(ends: Array, is_late: Array, within_ns: Array) -> Array:
    """Return the columns in which a rank that waited ends together with one that was late."""
    order = np.argsort(ends, 0)
    is_close = np.diff(np.take_along_axis(ends, order, 0), axis=0) <= within_ns
    is_mixed = np.diff(np.take_along_axis(is_late, order, 0), axis=0)
    return np.asarray((is_close & is_mixed).any(0))


def _has_every_rank(processes: list[CaptureInfo]) -> bool:
    """Return whether neither the ranks' numbers nor their job's size show that one is missing."""
    numbers = {info.rank for info in processes if info.rank is not None}
    count = len({(info.host, info.pid, info.rank) for info in processes})
    world_size = max(info.world_size or 0 for info in processes)
    return numbers == set(range(len(numbers))) and count >= world_size


def _drop_unrelated(index: TraceIndex, events: Array) -> Array:
    """Drop the columns that may hold the collectives of different, unnamed process groups.

    The groups of one job keep step, so one with shorter collectives looks late on a clock that is
    off. Ranks that could be such a group count as late only if they are seen to end with another.
    """
    trace = index.trace
    processes = [trace.process_of(device) for device in trace.device[events[:, 0]].tolist()]
    has_every_rank = _has_every_rank(processes)
    if len(events) == 2 and has_every_rank:
        return events
    ends, (waited, is_late) = trace.end[events], _find_waits(index, events)
    error_ns = 2 * max(info.clock.error_ns if info.clock else 0 for info in processes)
    loose_ns = np.maximum(_MAX_END_FRACTION * waited.max(0), _END_SPREAD_NS) + 2 * error_ns
    tight_ns = np.maximum(_LATE_WAIT_FRACTION * waited.max(0), _END_SPREAD_NS) + error_ns
    # A group has two ranks at least, though not all need be here.
    is_one_group = is_late.all(0) | (has_every_rank & (is_late.sum(0) == 1))
    is_one_group |= _end_with_a_late_rank(ends, is_late, tight_ns)
    return np.compress(is_one_group & _keep_step(ends, processes, loose_ns), events, 1)


def _measure_waits(index: TraceIndex, events: Array) -> Array:
    """Return for each rank four rows: its events, its waits, the delays, and those it caused."""
    waited, is_late = _find_waits(index, events)
    # A collective's delay is the median wait of the ranks that were on time.
    middle = np.minimum((is_late.sum(0) + len(events)) // 2, len(events) - 1)
    delay = np.broadcast_to(np.sort(waited, 0)[middle, np.arange(len(middle))], events.shape)
    return np.stack((events, waited, delay, delay * is_late), 1)


@cached_on_index
def rank_waits(index: TraceIndex) -> list[RankWait]:
    """Return each rank's waits, over the collectives that all ranks of a group recorded."""
    parts = defaultdict(list)
    for run in _runs_by_collective(index):
        events = _match_collectives(index, list(run.values()))
        if events.size and not _has_group(index, events[0, 0]):
            events = _drop_unrelated(index, events)
        if events.size:
            for device, rows in zip(run, _measure_waits(index, events), strict=True):
                parts[device].append(rows)
    waits = []
    for device in sorted(parts):
        events, waited, delay, caused = np.hstack(parts[device])
        worst_us = index.offset_us(index.trace.start[events[caused.argmax()]])
        waits.append(
            RankWait(
                label=index.labels[device],
                collective_count=len(delay),
                last_count=int((caused > 0).sum()),
                waited_us=to_us(waited.sum()),
                delayed_us=to_us(caused.sum()),
                delay_pct=pct(caused.sum(), delay.sum()),
                at_us=worst_us if caused.any() else None,
            )
        )
    return waits
