"""Findings about a GPU that waits for its host."""

import numpy as np

from gputop.analysis.core.intervals import IntervalSet
from gputop.analysis.core.nesting import innermost_scopes
from gputop.analysis.findings.rule import build_finding
from gputop.analysis.host.activity import (
    describe_host_activity,
    describe_host_event,
    host_activity_during,
)
from gputop.analysis.host.idle import LONG_GAP_NS, IdleBreakdown
from gputop.analysis.host.serving import is_training
from gputop.base.units import format_count, format_ns
from gputop.model.report import Finding, HostActivity
from gputop.model.trace import Array, EventKind

_MIN_EAGER_KERNELS = 30
_CPU_BUSY_PCT, _HOST_STALL_PCT = 70, 20
_RUN_AHEAD_REMEDY = "launch each step before waiting for the one before, or do less between them"


def _gap_before(stalls: IdleBreakdown, place: int) -> tuple[int, int]:
    event = stalls.events[place]
    start = int(stalls.study.trace.start[event])
    return start - int(stalls.study.gap[event]), start


def find_launch_bound(stalls: IdleBreakdown) -> Finding | None:
    study, events, trace = stalls.study, stalls.events, stalls.study.trace
    eager = events[(trace.kind[events] == EventKind.KERNEL) & (trace.graph[events] == 0)]
    if len(eager) < _MIN_EAGER_KERNELS or not stalls.launch.any():
        return None
    typical, gaps = float(np.median(study.length[eager])), np.sort(stalls.launch[stalls.launch > 0])
    halfway = gaps[np.searchsorted(np.cumsum(gaps), gaps.sum() / 2)]
    # The 20 launches with the most waiting among those of usual pace.
    usual = np.cumsum(np.minimum(stalls.launch, np.percentile(gaps, 75)))
    first = int((usual[20:] - usual[:-20]).argmax())
    evidence = [
        f"{format_count(len(eager), 'kernel')} ran outside graphs, each launched by itself. Half of the "
        f"waiting is in gaps of up to {format_ns(int(halfway))}."
    ]
    if trace.host or trace.process_of(stalls.device).cupti_version:
        evidence.append("Tracing slows each launch, so the job loses somewhat less untraced.")
    return build_finding(
        stalls,
        "launch_bound",
        stalls.launch.sum(),
        (int(trace.start[events[first]]), int(trace.end[events[first + 20]])),
        what="The GPU waits for launches {share} of the time, "
        f"between kernels of about {format_ns(typical)}",
        remedy="fuse them, raise the batch size or use CUDA graphs",
        evidence=evidence,
    )


def _describe_sync_source(stalls: IdleBreakdown) -> str:
    """What did the waiting: operators if they were recorded, else calls."""
    host, rows = stalls.study.trace.host, stalls.study.waits(stalls.device)
    if not host or not len(rows):
        return "each seen as a copy to the host after which the GPU ran dry"
    scopes = innermost_scopes(host, np.flatnonzero(host.kind == EventKind.OPERATOR), rows)
    named = host.name[np.where(scopes < 0, rows, scopes)]
    name = host.names[np.bincount(named, host.end[rows] - host.start[rows] + 1).argmax()]
    return f"longest in {name}" + " (.item())" * (name == "aten::_local_scalar_dense")


def find_host_sync(stalls: IdleBreakdown) -> Finding | None:
    waits = np.flatnonzero(stalls.waited)
    if len(waits) < 2 or not stalls.sync.any():
        return None
    costliest = waits[np.argsort(np.add.reduceat(stalls.sync, waits))[len(waits) * 9 // 10]]
    return build_finding(
        stalls,
        "host_sync",
        stalls.sync.sum(),
        _gap_before(stalls, costliest),
        what="The GPU is idle {share} of the time because the host keeps waiting for its results",
        remedy="take .item(), .cpu(), print and synchronize out of the loop, or do them seldom",
        evidence=[
            f"The host waited {format_count(len(waits), 'time')}, {_describe_sync_source(stalls)}.",
            f"Each wait empties the GPU's queue, which costs it about "
            f"{format_ns(stalls.sync.sum() / len(waits))} until the host is ahead again.",
        ],
    )


def _host_gap_remedy(activity: HostActivity | None) -> str:
    if activity is None:
        return "load data in more workers, and take other host work out of the loop"
    if (activity.throttled_pct or 0) >= _HOST_STALL_PCT:
        return "raise the job's CPU limit, which throttles it then"
    if activity.io_wait_pct >= _HOST_STALL_PCT:
        return "move its data to faster storage or read further ahead, as it waits for I/O then"
    if activity.workers and activity.workers_cpu_pct >= _CPU_BUSY_PCT:
        return "add DataLoader workers or make each sample cheaper, as its workers are busy then"
    if activity.job_cpu_pct >= _CPU_BUSY_PCT:
        return "move the job's CPU work to DataLoader workers (num_workers) or to the GPU"
    return "fetch more at once, as the job then waits, maybe for a slow DataLoader or a network"


def _long_gaps(stalls: IdleBreakdown) -> tuple[Array, Array]:
    """Starts and ends. A capture also knows that nothing was launched after its last event."""
    trace = stalls.study.trace
    end = trace.start[stalls.events[stalls.host > 0]]
    start = end - stalls.host[stalls.host > 0]
    if stalls.tail_ns:
        last = int(trace.end[stalls.events].max())
        return np.append(start, last), np.append(end, last + stalls.tail_ns)
    return start, end


def find_host_gap(stalls: IdleBreakdown) -> Finding | None:
    study, (start, end) = stalls.study, _long_gaps(stalls)
    if not len(start):
        return None
    gaps, longest = IntervalSet(start, end), int((end - start).argmax())
    activity = host_activity_during(study.trace.process_of(stalls.device).host_samples, gaps)
    evidence = [
        f"Nothing was launched in {format_count(len(start), 'gap')} of "
        f"{format_ns(gaps.total / len(start))} on average; the longest is "
        f"{format_ns(int(end[longest] - start[longest]))}."
    ]
    evidence += [describe_host_activity(activity)] if activity else []
    if after := int((stalls.waited & (stalls.host > 0)).sum()):
        evidence.append(
            f"Before {after:,} of them the host waited for the GPU, so this work was not hidden."
        )
    evidence += describe_host_event(study, stalls.device, gaps)
    if not is_training(study, stalls.device):
        evidence.append("If this is a server that waits for requests, nothing is wrong.")
    return build_finding(
        stalls,
        "host_gap",
        gaps.total,
        (int(start[longest]), int(end[longest])),
        what="The GPU is idle {share} of the time, in long gaps while the host prepares its work",
        remedy=_host_gap_remedy(activity)
        if gaps.total >= LONG_GAP_NS * len(start)
        else _RUN_AHEAD_REMEDY,
        evidence=evidence,
        host_activity=activity,
    )
