"""Findings about a GPU that waits for its host."""

import numpy as np

from gputop.analysis.core.index import TraceIndex, rows_of_kind
from gputop.analysis.core.intervals import IntervalSet
from gputop.analysis.core.nesting import enclosing_scopes
from gputop.analysis.findings.rule import Fault, rule
from gputop.analysis.host import activity
from gputop.analysis.host.idle import LONG_GAP_NS, break_down_idle
from gputop.analysis.host.serving import is_training
from gputop.analysis.source.where import locate_gaps, locate_launches, locate_syncs
from gputop.base.units import format_count, format_ns
from gputop.kernels.kinds import NameKind, has_kind
from gputop.model.report import HostActivity
from gputop.model.trace import EventKind

_EXAMPLE_LAUNCHES = 20
_MIN_EAGER_KERNELS = 30  # must be more than _EXAMPLE_LAUNCHES
_CPU_BUSY_PCT = 70
_HOST_STALL_PCT = 20


@rule("launch_bound", "Launch-bound", min_pct=15)
def find_launch_bound(index: TraceIndex, device: int) -> Fault | None:
    trace, events = index.trace, index.events_by_device[device]
    gap_ns = break_down_idle(index, device).launch_gap_ns
    eager = events[index.is_kernel[events] & (trace.graph[events] == 0)]
    if len(eager) < _MIN_EAGER_KERNELS or not gap_ns.any():
        return None
    gaps = np.sort(gap_ns[gap_ns > 0])
    halfway_ns = int(gaps[np.searchsorted(np.cumsum(gaps), gaps.sum() / 2)])
    # Show the run of launches with the most waiting. The cap keeps one odd gap from deciding.
    waiting = np.cumsum(np.minimum(gap_ns, np.percentile(gaps, 75)))
    first = int((waiting[_EXAMPLE_LAUNCHES:] - waiting[:-_EXAMPLE_LAUNCHES]).argmax())
    start_ns, end_ns = trace.start[events[first]], trace.end[events[first + _EXAMPLE_LAUNCHES]]
    evidence = [
        f"{format_count(len(eager), 'kernel')} ran outside graphs, each launched by itself. "
        f"Half of the waiting is in gaps of up to {format_ns(halfway_ns)}."
    ]
    if trace.host or trace.process_of(device).cupti_version:
        evidence.append("Tracing slows each launch, so the job loses somewhat less untraced.")
    return Fault(
        stake_ns=gap_ns.sum(),
        example_ns=(int(start_ns), int(end_ns)),
        summary="The GPU waits for launches {share} of the time, between kernels of about "
        + format_ns(float(np.median(index.duration_ns[eager]))),
        remedy="fuse them, raise the batch size or use CUDA graphs",
        evidence=evidence,
        where=locate_launches(index, events, gap_ns),
    )


def _describe_sync_source(index: TraceIndex, device: int) -> str:
    """Name what did the waiting: an operator if those were recorded, else a call."""
    host, rows = index.trace.host, index.sync_rows(device)
    if not host or not len(rows):
        return "each seen as a copy to the host after which the GPU ran dry"
    operators = enclosing_scopes(host, rows_of_kind(host, EventKind.OPERATOR), rows)
    names = host.name[np.where(operators < 0, rows, operators)]
    name = host.names[np.bincount(names, host.end[rows] - host.start[rows] + 1).argmax()]
    return f"longest in {name}" + (" (.item())" if has_kind(name, NameKind.TENSOR_ITEM) else "")


@rule("host_sync", "Host synchronisation", min_pct=5)
def find_host_sync(index: TraceIndex, device: int) -> Fault | None:
    idle = break_down_idle(index, device)
    syncs, stake_ns = np.flatnonzero(idle.follows_sync), idle.sync_gap_ns.sum()
    if len(syncs) < 2 or not stake_ns:
        return None
    resumed, costs = index.events_by_device[device][syncs], np.add.reduceat(idle.sync_gap_ns, syncs)
    example = resumed[np.argsort(costs)[len(syncs) * 9 // 10]]  # costly, but not odd
    resumed_ns = int(index.trace.start[example])
    source = _describe_sync_source(index, device)
    return Fault(
        stake_ns=stake_ns,
        example_ns=(resumed_ns - int(index.gap_ns[example]), resumed_ns),
        summary="The GPU is idle {share} of the time because the host keeps waiting "
        "for its results",
        remedy="take .item(), .cpu(), print and synchronize out of the loop, or do them seldom",
        evidence=[
            f"The host waited {format_count(len(syncs), 'time')}, {source}.",
            "Each wait empties the GPU's queue, which costs it about "
            f"{format_ns(stake_ns / len(syncs))} until the host is ahead again.",
        ],
        where=locate_syncs(index, device, resumed, costs),
    )


def _host_gap_remedy(mean_gap_ns: float, host: HostActivity | None) -> str:
    if mean_gap_ns < LONG_GAP_NS:
        return "launch each step before waiting for the one before, or do less between them"
    if host is None:
        return "load data in more workers, and take other host work out of the loop"
    if (host.throttled_pct or 0) >= _HOST_STALL_PCT:
        return "raise the job's CPU limit, which throttles it then"
    if host.io_wait_pct >= _HOST_STALL_PCT:
        return "move its data to faster storage or read further ahead, as it waits for I/O then"
    if host.workers and host.workers_cpu_pct >= _CPU_BUSY_PCT:
        return "add DataLoader workers or make each sample cheaper, as its workers are busy then"
    if host.job_cpu_pct >= _CPU_BUSY_PCT:
        return "move the job's CPU work to DataLoader workers (num_workers) or to the GPU"
    return "fetch more at once, as the job then waits, maybe for a slow DataLoader or a network"


@rule("host_gap", "Long host gaps", min_pct=10)
def find_host_gap(index: TraceIndex, device: int) -> Fault | None:
    events, idle = index.events_by_device[device], break_down_idle(index, device)
    has_gap = idle.host_gap_ns > 0
    end = index.trace.start[events[has_gap]]
    start = end - idle.host_gap_ns[has_gap]
    if idle.trailing_gap_ns:
        last_ns = int(index.trace.end[events].max())
        start, end = np.append(start, last_ns), np.append(end, last_ns + idle.trailing_gap_ns)
    if not len(start):
        return None
    gaps, longest = IntervalSet(start, end), int((end - start).argmax())
    mean_ns, longest_ns = gaps.total / len(start), int(end[longest] - start[longest])
    host = activity.host_activity_during(index.trace.process_of(device).host_samples, gaps)
    evidence = [
        f"Nothing was launched in {format_count(len(start), 'gap')} of {format_ns(mean_ns)} "
        f"on average; the longest is {format_ns(longest_ns)}.",
        *activity.describe_host_activity(host),
    ]
    if synced := int((idle.follows_sync & has_gap).sum()):
        evidence.append(
            f"Before {synced:,} of them the host waited for the GPU, so this work was not hidden."
        )
    evidence += activity.describe_host_event(index, device, gaps)
    if not is_training(index, device):
        evidence.append("If this is a server that waits for requests, nothing is wrong.")
    return Fault(
        stake_ns=gaps.total,
        example_ns=(int(start[longest]), int(end[longest])),
        summary="The GPU is idle {share} of the time, in long gaps while the host "
        "prepares its work",
        remedy=_host_gap_remedy(mean_ns, host),
        evidence=evidence,
        where=locate_gaps(index, device, gaps),
        host_activity=host,
    )
