"""Divides the idle time that the host causes among its faults, so that no gap is blamed twice.

The findings rest on this. The report's "idle time by cause" (gpu/time_split.py) is another split
of the same gaps: it says only what the GPU was waiting for, not why.
"""

from dataclasses import dataclass

import numpy as np

from gputop.analysis.core.index import TraceIndex, WorkKind, cached_on_index
from gputop.analysis.gpu.time_split import MAX_KERNEL_GAP_NS
from gputop.analysis.host.serving import request_wait_mask
from gputop.base.arrays import Array
from gputop.base.units import MICROSECOND, MILLISECOND
from gputop.kernels.kinds import NameKind

LONG_GAP_NS = MILLISECOND
_LONG_GRAPH_GAP_NS = 100 * MICROSECOND
_MAX_LAUNCH_GAP_NS = 500 * MICROSECOND
_MAX_SYNC_GAP_NS = 5 * MILLISECOND
_MIN_TRAILING_GAP_NS = 5 * MILLISECOND
_QUEUED_MARGIN_NS = 30 * MICROSECOND  # a launch this long before a gap is not its cause
_MAX_QUEUED_GAP_NS = 10 * MICROSECOND  # with no calls recorded, a longer gap shows an empty queue
_STARVED_GAP_NS = 4 * MICROSECOND  # and this one, most likely
_SYNC_ROUND_TRIP_NS = 60 * MICROSECOND  # what a sync costs even if the GPU had little left to do


@dataclass(frozen=True)
class IdleBreakdown:
    """One GPU's idle time by fault. Each array describes the gap before each of its events."""

    span_ns: int  # with the trailing gap, and without the waits for requests
    trailing_gap_ns: int  # from the last event to the end of a capture's window, if that is long
    request_wait_ns: int | None  # None unless the job is a server
    follows_sync: Array  # whether the host waited for the GPU, other than for a pageable copy
    host_gap_ns: Array  # the host was doing something else
    copy_gap_ns: Array  # a pageable copy held the host up
    sync_gap_ns: Array  # a sync had emptied the queue
    launch_gap_ns: Array  # the host could not launch fast enough


def _host_caused_idle(index: TraceIndex, events: Array) -> Array:
    """Return each gap, or 0 if an earlier launch would not have closed it."""
    gap = index.gap_ns[events]
    # Work that was launched in time waited for something else: another stream, or another process.
    since_launch = index.trace.start[events] - index.launch_ns[events]
    was_queued = (index.call_row[events] >= 0) & (since_launch > gap + _QUEUED_MARGIN_NS)
    idle = np.where(index.is_launch_start[events] & ~was_queued, gap, 0)
    # Until the first kernel, the GPU may be busy with work that was launched before the trace.
    idle[: int(index.is_kernel[events].argmax()) + 1] = 0
    return idle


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


@cached_on_index
def break_down_idle(index: TraceIndex, device: int) -> IdleBreakdown:
    """Blame each part of a GPU's gaps on one fault. Each step takes from what the last left."""
    events = index.events_by_device[device]
    in_graph, previous = index.trace.graph[events] != 0, index.previous_event[events]
    follows_sync, blocked_ns = _find_syncs(index, device)
    lead_ns = (blocked_ns + _SYNC_ROUND_TRIP_NS) * follows_sync

    # 1. No fault: a server's waits for requests, and the holes in a trace of collectives alone.
    idle = _host_caused_idle(index, events)
    request_ns, trailing_ns = None, 0
    if (is_request_wait := request_wait_mask(index, device)) is None:
        trailing_ns = _trailing_idle_ns(index, device)
    else:
        request_ns = int(index.gap_ns[events[is_request_wait]].sum())
        idle[is_request_wait] = 0
    if only_collectives := len(index.events_doing(device, WorkKind.COMMUNICATION)) == len(events):
        idle[:] = 0

    # 2. Long gaps are the host's. A sync explains a longer one, unless it ends with new input.
    long_gap_ns = np.where(in_graph, _LONG_GRAPH_GAP_NS, LONG_GAP_NS)
    sync_explains = follows_sync & ~index.has_name(NameKind.HTOD)[events]
    is_long = idle >= np.where(sync_explains, np.maximum(blocked_ns, _MAX_SYNC_GAP_NS), long_gap_ns)
    remaining = idle * ~is_long

    # 3. A pageable copy costs the gaps on either side and, as it is a sync too, the host's lead.
    after_copy = index.is_pageable_copy[previous] & (previous >= 0)
    copy_gap_ns = remaining * (after_copy | index.is_pageable_copy[events])
    copy_gap_ns += _idle_caused_by_sync(remaining - copy_gap_ns, lead_ns * after_copy)
    remaining -= copy_gap_ns

    # 4. Other syncs cost the host's lead.
    sync_gap_ns = _idle_caused_by_sync(remaining, lead_ns * ~after_copy)
    remaining -= sync_gap_ns

    # 5. The rest is the launches' own cost, unless the gap is too long for that.
    is_pause = idle >= np.minimum(long_gap_ns, _MAX_LAUNCH_GAP_NS)
    return IdleBreakdown(
        span_ns=index.span_ns(device) - (request_ns or 0) + trailing_ns,
        trailing_gap_ns=0 if only_collectives else trailing_ns,
        request_wait_ns=request_ns,
        follows_sync=follows_sync & ~after_copy,
        host_gap_ns=idle * is_long + remaining * is_pause,
        copy_gap_ns=copy_gap_ns,
        sync_gap_ns=sync_gap_ns,
        launch_gap_ns=remaining * (~is_pause & ~in_graph),
    )
