"""Findings about collectives: a rank that the others wait for, and time spent only on them."""

import math

import numpy as np

from gputop.analysis.core.index import TraceIndex, WorkKind, cached_on_index
from gputop.analysis.core.intervals import IntervalSet
from gputop.analysis.findings.rule import Fault, rule, share_of_time
from gputop.analysis.gpu.ranks import rank_waits
from gputop.analysis.gpu.time_split import exposed_time
from gputop.analysis.gpu.totals import costliest_name_mask
from gputop.analysis.host import activity
from gputop.analysis.host.idle import break_down_idle
from gputop.analysis.source.where import locate_gaps, locate_launches
from gputop.base.arrays import Array
from gputop.base.units import format_count, format_ns, format_pct_of
from gputop.model.report import HostActivity, Location, RankWait

_MIN_COLLECTIVES = 3
_MIN_DELAY_PCT = 60
_MIN_DELAY_TWO_RANKS_PCT = 80
_MAX_RANKS_COMPARED = 31
_MAX_KERNELS_LISTED = 3
_MIN_EVIDENCE_FRACTION = 0.2  # of the delay that the straggler caused
_MAX_SAME_CALLS_RATIO = 1.15


def _kernel_rates(index: TraceIndex, device: int, work: WorkKind) -> Array:
    """Return two rows: each name's share of this GPU's time, and its calls in a nanosecond."""
    events = index.events_doing(device, work)
    names, count = index.trace.name[events], len(index.trace.names)
    sums = [np.bincount(names, weights, count) for weights in (index.duration_ns[events], None)]
    return np.array(sums) / max(index.span_ns(device), 1)


def _describe_extra_work(
    index: TraceIndex, device: int, others: list[int], work: WorkKind, min_share: float
) -> list[str]:
    """Return evidence if a GPU does this work for `min_share` more of its time than the others."""
    time, calls = _kernel_rates(index, device, work)
    their_time, their_calls = np.median([_kernel_rates(index, other, work) for other in others], 0)
    if (extra := time - their_time).sum() < min_share:
        return []

    def compare(name: int) -> str:
        if not their_calls[name]:
            return "which the others do not run"
        if calls[name] > _MAX_SAME_CALLS_RATIO * their_calls[name]:
            return f"{calls[name] / their_calls[name]:.2g} times the calls"
        ours, theirs = time[name] / calls[name], their_time[name] / their_calls[name]
        return f"{format_ns(ours)} a call against {format_ns(theirs)}"

    top = np.argsort(-extra, kind="stable")[:_MAX_KERNELS_LISTED].tolist()
    kernels = [
        f"{index.short_name(index.trace.names[name])} ({compare(name)})"
        for name in top
        if extra[name] >= _MIN_EVIDENCE_FRACTION * extra[top[0]]
    ]
    return [
        f"Meanwhile it was {'computing' if work == WorkKind.COMPUTE else 'moving memory'}: for "
        f"{format_pct_of(time.sum(), 1)} of its time, and the others for "
        f"{format_pct_of(their_time.sum(), 1)}. The most is in {'; '.join(kernels)}."
    ]


def _locate_extra_work(
    index: TraceIndex, device: int, others: list[int], work: WorkKind
) -> Location | None:
    """Return the line of the kernels or copies that take longer on this GPU than on the others."""
    time = _kernel_rates(index, device, work)[0]
    extra = time - np.median([_kernel_rates(index, other, work)[0] for other in others], 0)
    events = index.events_doing(device, work)
    fraction = np.divide(extra.clip(0), time, out=np.zeros_like(time), where=time > 0)
    weights = index.duration_ns[events] * fraction[index.trace.name[events]]
    return locate_launches(index, events, weights)


def _describe_extra_idle(
    index: TraceIndex, device: int, others: list[int], min_share: float
) -> tuple[list[str], HostActivity | None, Location | None]:
    """Return evidence and a line if a GPU idles `min_share` more of its time than the others."""
    idle, *shares = (
        index.gap_ns[index.events_by_device[gpu]].sum() / max(index.span_ns(gpu), 1)
        for gpu in (device, *others)
    )
    if idle - (their_idle := float(np.median(shares))) < min_share:
        return [], None, None
    gaps = index.gaps_before(index.events_by_device[device])
    host = activity.host_activity_during(index.trace.process_of(device).host_samples, gaps)
    evidence = [
        f"Meanwhile its GPU was idle: for {format_pct_of(idle, 1)} of its time, and the others' "
        f"for {format_pct_of(their_idle, 1)}.",
        *activity.describe_host_event(index, device, gaps),
        *activity.describe_host_activity(host),
    ]
    return evidence, host, locate_gaps(index, device, gaps)


def _explain_delay(
    index: TraceIndex, device: int, on_time: set[str], stake_share: float
) -> tuple[list[str], HostActivity | None, Location | None]:
    """Return what a straggler did that the ranks with these labels did not, and where."""
    others = [gpu for gpu, label in index.labels.items() if label in on_time]
    others = others[:: math.ceil(len(others) / _MAX_RANKS_COMPARED)]
    min_share = _MIN_EVIDENCE_FRACTION * stake_share
    idle, host, where = _describe_extra_idle(index, device, others, min_share)
    computing = _describe_extra_work(index, device, others, WorkKind.COMPUTE, min_share)
    copying = _describe_extra_work(index, device, others, WorkKind.MEMORY, min_share)
    evidence = computing + copying + idle
    if (info := index.trace.process_of(device)).pid and info.host:
        evidence.append(f"It is process {info.pid} on {info.host}.")
    if not where and (computing or copying):
        work = WorkKind.COMPUTE if computing else WorkKind.MEMORY
        where = _locate_extra_work(index, device, others, work)
    return evidence, host, where


def _rank_of(index: TraceIndex, device: int) -> RankWait | None:
    return next((rank for rank in rank_waits(index) if rank.label == index.labels[device]), None)


def late_labels(index: TraceIndex) -> list[str]:
    """Return the ranks that cause most of the waiting. If all take turns, none is to blame."""
    ranks = rank_waits(index)
    min_pct = _MIN_DELAY_PCT if len(ranks) > 2 else _MIN_DELAY_TWO_RANKS_PCT
    late = [rank.label for rank in ranks if (rank.delay_pct or 0) >= min_pct]
    return late if 2 * len(late) <= len(ranks) else []


@rule("straggler", "Straggler", min_pct=5, per_gpu=False, is_limit=True)
@cached_on_index  # `_has_straggler` asks again
def find_straggler(index: TraceIndex, device: int) -> Fault | None:
    ranks, rank = rank_waits(index), _rank_of(index, device)
    if not rank or rank.at_us is None or rank.collective_count < _MIN_COLLECTIVES:
        return None
    if rank.label not in (late := late_labels(index)):
        return None
    on_time = [other for other in ranks if other.label not in late]
    span_ns = break_down_idle(index, device).span_ns
    stake_ns = min(rank.delayed_us * 1000, span_ns)
    stake_share = max(stake_ns, 1) / max(span_ns, 1)
    causes, host, where = _explain_delay(
        index, device, {other.label for other in on_time}, stake_share
    )
    arrival_ns = index.start_ns + round(rank.at_us * 1000)
    their_wait_ns = 1000 * sum(other.waited_us for other in on_time) / len(on_time)
    return Fault(
        stake_ns=stake_ns,
        example_ns=(arrival_ns - round(rank.delayed_us * 1000 / rank.last_count), arrival_ns),
        summary=f"The others wait {{share}} of the time for {' and '.join(late)} in collectives",
        remedy="check its share of the data, its host and its GPU's clocks",
        evidence=[
            f"In {rank.last_count:,} of {rank.collective_count:,} collectives {rank.label} came "
            f"last, and had a part in {format_pct_of(rank.delay_pct or 0, 100)} of all the delay.",
            f"It waited {format_ns(rank.waited_us * 1000)} in them; the others "
            f"{format_ns(their_wait_ns)} on average.",
            *causes,
        ],
        where=where,
        host_activity=host,
    )


@cached_on_index
def _has_straggler(index: TraceIndex) -> bool:
    return any(
        share_of_time(index, device, fault.stake_ns) >= find_straggler.min_pct
        for device in index.events_by_device
        if (fault := find_straggler.find(index, device))
    )


@rule("exposed_communication", "Exposed communication", is_limit=True)
def find_exposed_communication(index: TraceIndex, device: int) -> Fault | None:
    """Find collectives that no compute hides. The wait for a straggler has its own finding."""
    events = index.events_doing(device, WorkKind.COMMUNICATION)
    if not len(events) or not len(index.events_doing(device, WorkKind.COMPUTE)):
        return None
    exposed_ns, exposed_each = exposed_time(index, device, events)
    total_ns = IntervalSet.from_events(index.trace, events).total
    is_top = costliest_name_mask(index, events, exposed_each)
    top_ns = int(exposed_each[is_top].sum())
    worst = int(events[(exposed_each * is_top).argmax()])
    evidence = [
        f"Collectives ran for {format_ns(total_ns)}, and compute hid "
        f"{format_pct_of(total_ns - exposed_ns, total_ns)}.",
        f"The most exposed is {index.short_name(index.name_of(worst))}: "
        f"{format_ns(top_ns)} in {format_count(int(is_top.sum()), 'call')}.",
    ]
    rank = _rank_of(index, device)
    waited_ns = round(rank.waited_us * 1000) if rank and _has_straggler(index) else 0
    if waited_ns:
        waited = format_ns(waited_ns)
        evidence.append(f"The estimate leaves out {waited} of waiting for the straggler.")
    if len(index.events_by_device) == 1:
        evidence.append("Some may be a wait for a slower rank: open all ranks' traces together.")
    elif not rank or 2 * rank.collective_count < len(events):
        evidence.append(
            "Some may be a wait for slower ranks: the traces do not show which ranks share "
            "these collectives."
        )
    return Fault(
        stake_ns=max(exposed_ns - waited_ns, 0),
        example_ns=index.interval_ns(worst),
        summary="The GPU communicates, and does not compute, for {share} of the time",
        remedy="overlap collectives with compute, send less, or do more work for each exchange",
        evidence=evidence,
        where=locate_launches(index, events, exposed_each),
    )
