"""Divides the idle time that the host causes among its faults, so that no gap is blamed twice.

The findings rest on this. The report's "idle time by cause" (gpu/time_split.py) is another split
of the same gaps: it says only what the GPU was waiting for, not why.
"""

from dataclasses import dataclass

import numpy as np

from gputop.analysis.core.index import TraceIndex, WorkKind, cached_on_index
from gputop.analysis.gpu.lost import follows_lost_work
from gputop.analysis.gpu.time_split import MAX_KERNEL_GAP_NS, exposed_time
from gputop.analysis.host.causes import launched_for_cause, split_by_cause, throttled_times
from gputop.analysis.host.serving import request_wait_mask
from gputop.base.arrays import Array
from gputop.base.units import MICROSECOND, MILLISECOND
from gputop.kernels.kinds import NameKind
from gputop.model.report import Cause

LONG_GAP_NS = MILLISECOND
_LONG_GRAPH_GAP_NS = 100 * MICROSECOND
_MAX_LAUNCH_GAP_NS = 500 * MICROSECOND
_MAX_SYNC_GAP_NS = 5 * MILLISECOND
_MIN_TRAILING_GAP_NS = 5 * MILLISECOND
_QUEUED_MARGIN_NS = 30 * MICROSECOND  # a launch this long before a gap is not its cause
_MIN_STALL_NS = 200 * MICROSECOND  # no launch takes this long to reach an idle GPU
_TRACING_FRACTION = 0.2  # of a launching thread's time, which the agent's stacks take
_TRACING_NODE_NS = 1500  # what CUPTI adds to a graph's launch for each node: 1 to 2 µs on an H200
_MAX_QUEUED_GAP_NS = 10 * MICROSECOND  # with no calls recorded, a longer gap shows an empty queue
_STARVED_GAP_NS = 4 * MICROSECOND  # and this one, most likely
_SYNC_ROUND_TRIP_NS = 60 * MICROSECOND  # what a sync costs even if the GPU had little left to do


@dataclass(frozen=True)
class HostGaps:
    """The times at which a GPU waited for its host: one for each event, and one after the last."""

    start: Array
    end: Array
    known_ns: dict[Cause, Array]  # the part that each cause explains, however short the gap
    unexplained_ns: Array  # the rest, if the gap is too long to be the cost of a launch or a sync


@dataclass(frozen=True)
class IdleBreakdown:
    """One GPU's idle time by fault. Each array describes the gap before each of its events."""

    span_ns: int  # to the end of a capture's window, and without the waits for requests
    request_wait_ns: int | None  # None unless the job is a server
    follows_sync: Array  # whether the host waited for the GPU, other than for a pageable copy
    host_gaps: HostGaps  # the host was doing something else
    stall_ns: Array  # the work had been launched, and did not start
    copy_gap_ns: Array  # a pageable copy held the host up
    sync_gap_ns: Array  # a sync had emptied the queue
    launch_gap_ns: Array  # the host could not launch fast enough
    untraced_launch_fraction: float  # how much of that would be left without the agent


def _graph_tracing_ns(index: TraceIndex, device: int) -> Array | int:
    """Return how much longer each graph's launch takes because the agent traces its nodes."""
    trace, events = index.trace, index.events_by_device[device]
    if not trace.process_of(device).cupti_version:
        return 0
    return np.asarray(index.launch_size[events] * (trace.graph[events] != 0) * _TRACING_NODE_NS)


def _split_at_launch(index: TraceIndex, device: int) -> tuple[Array, Array]:
    """Return the part of each gap that an earlier launch would have closed, and any long rest."""
    events = index.events_by_device[device]
    gap, start, calls = index.gap_ns[events], index.trace.start[events], index.call_row[events]
    # Work that was launched in time waited for something else: another stream, or another process.
    was_queued = (calls >= 0) & (start - index.launch_ns[events] > gap + _QUEUED_MARGIN_NS)
    queued_ns = gap * (was_queued | ~index.is_launch_start[events])
    if host := index.trace.host:
        # A thread that is throttled in the middle of a launch has not queued its work yet.
        returned = np.clip(host.end[calls], start - gap, start)
        held_ns = throttled_times(index, device).covered_between(start - gap, returned)
        queued_ns *= (calls < 0) | (2 * held_ns <= gap)
        delay_ns = (start - host.end[calls]) * (calls >= 0)
        queued_ns = np.maximum(queued_ns, np.minimum(delay_ns * (delay_ns >= _MIN_STALL_NS), gap))
    idle, stall_ns = gap - queued_ns, queued_ns * (queued_ns >= _MIN_STALL_NS)
    # Until the first kernel, the GPU may be busy with work that was launched before the trace.
    first = int(index.is_kernel[events].argmax()) + 1
    idle[:first] = stall_ns[:first] = 0
    return np.maximum(idle - _graph_tracing_ns(index, device), 0), stall_ns


def _find_syncs(index: TraceIndex, device: int) -> tuple[Array, Array]:
    """Return whether a sync ended in each gap, and how long it had blocked the host before it."""
    host, events = index.trace.host, index.events_by_device[device]
    if not host or not (index.call_row[events] >= 0).any():
        return _infer_syncs_from_copies(index, events)
    rows, start = index.sync_rows(device), index.trace.start[events]
    next_event = np.minimum(np.searchsorted(start, host.end[rows]), len(events) - 1)
    idle_since = start[next_event] - index.gap_ns[events[next_event]]
    in_gap = (idle_since <= host.end[rows]) & (host.end[rows] <= start[next_event])
    follows_sync, blocked_ns = np.zeros(len(events), bool), np.zeros(len(events), np.int64)
    follows_sync[next_event[in_gap]] = True
    np.maximum.at(blocked_ns, next_event[in_gap], (idle_since - host.start[rows])[in_gap])
    return follows_sync, blocked_ns


def _infer_syncs_from_copies(index: TraceIndex, events: Array) -> tuple[Array, Array]:
    """Find syncs without calls to go by: the GPU fell idle after a copy to the host.

    The host was blocked for as long as the GPU had then run without a pause, less the time that it
    took to launch that run. Its launch interval is the lower quartile of those that starve the GPU.
    """
    gap, start = index.gap_ns[events], index.trace.start[events]
    paused = gap > _MAX_QUEUED_GAP_NS
    follows_sync = paused & index.is_dtoh[index.previous_event[events]]
    # A copy waits a moment for its engine, even when it is queued.
    begins_run = np.where(index.is_dtoh[events], gap > MAX_KERNEL_GAP_NS, paused)
    run_start = np.roll(np.maximum.accumulate(np.arange(len(events)) * begins_run), 1)
    intervals = np.diff(start)[((gap > _STARVED_GAP_NS) & ~follows_sync)[1:]]
    interval_ns = int(np.percentile(intervals, 25)) if len(intervals) else 0
    launches = np.cumsum(index.is_launch_start[events])
    launching_ns = (launches - launches[run_start] - 1) * interval_ns
    return follows_sync, np.maximum(start - gap - start[run_start] - launching_ns, 0) * follows_sync


def _idle_caused_by_sync(idle_ns: Array, lead_ns: Array) -> Array:
    """Return the part of each gap that is caused by a sync, there or earlier.

    Without the sync the host would have had `lead_ns` of work queued, to fill the next gaps with.
    """
    wanted = np.cumsum(idle_ns)
    filled = wanted + np.minimum(np.minimum.accumulate(np.cumsum(lead_ns) - wanted), 0)
    return np.ediff1d(filled, to_begin=filled[:1])


def _trailing_idle_ns(index: TraceIndex, device: int) -> int:
    """Return the gap from the last event to the end of the window, if it is long and certain.

    A gap at the window's start proves nothing: work that was queued before it is not traced.
    """
    info = index.trace.process_of(device)
    gap_ns = info.end_ns - int(index.trace.end[index.events_by_device[device]].max())
    certain = info.cupti_attached is not None and not info.unfinished  # the job ran on; all arrived
    return gap_ns if certain and gap_ns >= _MIN_TRAILING_GAP_NS else 0


def _untraced_fraction(index: TraceIndex, device: int, gap_ns: Array) -> float:
    """Return how much of these launch gaps the job would have if the agent were not tracing it.

    A host that lets the GPU run dry has been launching since the gap before, more slowly for us.
    """
    trace, events = index.trace, index.events_by_device[device]
    if trace.stack is None or not trace.process_of(device).cupti_version or not gap_ns.any():
        return 1
    dry = np.flatnonzero(index.gap_ns[events] > _STARVED_GAP_NS)
    launching_ns = np.diff(trace.start[events[dry]], prepend=trace.start[events[0]])
    own_ns = launching_ns - index.gap_ns[events[dry]] + gap_ns[dry]
    return max(1 - _TRACING_FRACTION * float(own_ns[gap_ns[dry] > 0].sum() / gap_ns.sum()), 0)


@cached_on_index
def throttled_copy_ns(index: TraceIndex, device: int) -> Array:
    """Return how long each event was a pageable copy that stood still, with no other work running.

    The host's own thread moves such a copy along, so it stands still while the job is throttled.
    """
    events, throttled = index.events_by_device[device], throttled_times(index, device)
    held_ns = np.zeros(len(events), np.int64)
    if not throttled.total:
        return held_ns
    is_copy = index.is_pageable_copy[events] & ~launched_for_cause(index, device)
    copies, collectives = events[is_copy], index.events_doing(device, WorkKind.COMMUNICATION)
    start, end = index.trace.start[copies], np.maximum.accumulate(index.trace.end[copies])
    start[1:] = np.maximum(start[1:], end[:-1])  # copies that overlap count once
    exposed_ns = exposed_time(index, device, copies, collectives)[1]
    held_ns[is_copy] = np.minimum(throttled.covered_between(start, end), exposed_ns)
    return held_ns


@cached_on_index
def break_down_idle(index: TraceIndex, device: int) -> IdleBreakdown:
    """Blame each part of a GPU's gaps on one fault. Each step takes from what the last left."""
    trace, events = index.trace, index.events_by_device[device]
    in_graph, previous = trace.graph[events] != 0, index.previous_event[events]
    follows_sync, blocked_ns = _find_syncs(index, device)
    lead_ns = (blocked_ns + _SYNC_ROUND_TRIP_NS) * follows_sync

    # 1. No fault: a server's waits for requests, and holes where a trace lacks the kernels.
    idle, stall_ns = _split_at_launch(index, device)
    is_excused = follows_lost_work(index, device)
    request_ns, trailing_ns = None, 0
    if (is_request_wait := request_wait_mask(index, device)) is None:
        trailing_ns = _trailing_idle_ns(index, device)
    else:
        request_ns = int(index.gap_ns[events[is_request_wait]].sum())
        is_excused |= is_request_wait
    span_ns = index.span_ns(device) - (request_ns or 0) + trailing_ns
    if len(index.events_doing(device, WorkKind.COMMUNICATION)) == len(events):
        is_excused[:], trailing_ns = True, 0
    idle[is_excused] = stall_ns[is_excused] = 0

    # 2. What the host is known to have done has its own cure.
    start = np.append(trace.start[events] - index.gap_ns[events], trace.end[events].max())
    end = start + np.append(idle, trailing_ns)
    known_ns = split_by_cause(index, device, start, end)
    left_ns = end - start - sum(known_ns.values())

    # 3. Long gaps are the host's. A sync explains a longer one, unless it ends with new input.
    long_gap_ns = np.where(in_graph, _LONG_GRAPH_GAP_NS, LONG_GAP_NS)
    sync_explains = follows_sync & ~index.has_name(NameKind.HTOD)[events]
    is_long = idle >= np.where(sync_explains, np.maximum(blocked_ns, _MAX_SYNC_GAP_NS), long_gap_ns)
    remaining = left_ns[:-1] * ~is_long

    # 4. A pageable copy costs the gaps on either side and, as it is a sync too, the host's lead.
    after_copy = index.is_pageable_copy[previous] & (previous >= 0)
    copy_gap_ns = remaining * (after_copy | index.is_pageable_copy[events])
    copy_gap_ns += _idle_caused_by_sync(remaining - copy_gap_ns, lead_ns * after_copy)
    remaining -= copy_gap_ns

    # 5. Other syncs cost the host's lead.
    sync_gap_ns = _idle_caused_by_sync(remaining, lead_ns * ~after_copy)
    remaining -= sync_gap_ns

    # 6. The rest is the launches' own cost, unless the gap is too long for that.
    is_pause = idle >= np.minimum(long_gap_ns, _MAX_LAUNCH_GAP_NS)
    unexplained_ns = np.append(left_ns[:-1] * is_long + remaining * is_pause, left_ns[-1])
    launch_gap_ns = remaining * (~is_pause & ~in_graph)
    return IdleBreakdown(
        span_ns=span_ns,
        request_wait_ns=request_ns,
        follows_sync=follows_sync & ~after_copy,
        host_gaps=HostGaps(start, end, known_ns, unexplained_ns),
        stall_ns=stall_ns,
        copy_gap_ns=copy_gap_ns,
        sync_gap_ns=sync_gap_ns,
        launch_gap_ns=launch_gap_ns,
        untraced_launch_fraction=_untraced_fraction(index, device, launch_gap_ns),
    )
