"""Shares out one GPU's idle time among its causes, so that no gap is blamed twice."""

from dataclasses import dataclass

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.gpu.time_split import MAX_KERNEL_GAP_NS
from gputop.analysis.host.serving import request_wait_mask
from gputop.base.units import MICROSECOND, MILLISECOND
from gputop.model.trace import Array, EventKind

LONG_GAP_NS = MILLISECOND
_LONG_GRAPH_GAP_NS = 100 * MICROSECOND
_MAX_LAUNCH_GAP_NS = 500 * MICROSECOND
_QUEUED_MARGIN_NS = 30 * MICROSECOND  # a launch this long before a gap is not its cause
_MAX_SYNC_GAP_NS = 5 * MILLISECOND
_MAX_QUEUED_GAP_NS = 10 * MICROSECOND  # with no calls recorded, a longer gap shows an empty queue
_STARVED_GAP_NS = 4 * MICROSECOND  # and this one, most likely
_SYNC_ROUND_TRIP_NS = 60 * MICROSECOND  # what a wait costs even if the GPU had little left to do


@dataclass(frozen=True)
class IdleBreakdown:
    """Arrays have a value for each of `events`; times are parts of the gap before it."""

    study: TraceIndex
    device: int
    events: Array
    span_ns: int  # without the waits for requests
    tail_ns: int  # from the last event to the end of a capture's window, if that is a long gap
    request_ns: int | None  # None unless it is a server
    pageable: Array  # whether it is a bulk copy from or to pageable memory
    waited: Array  # whether the host waited for the GPU in the gap before it
    around_copies: Array
    host: Array
    sync: Array
    launch: Array


def _syncs_from_calls(study: TraceIndex, device: int, events: Array) -> tuple[Array, Array]:
    """Whether a wait ended in each gap, and how long it had held the host before the gap."""
    host, rows = study.trace.host, study.waits(device)
    start = study.trace.start[events]
    waited, blocked = np.zeros(len(events), bool), np.zeros(len(events), np.int64)
    if host and len(rows):
        place = np.minimum(np.searchsorted(start, host.end[rows]), len(events) - 1)
        idle_since = start[place] - study.gap[events[place]]
        inside = (idle_since <= host.end[rows]) & (host.end[rows] <= start[place])
        waited[place[inside]] = True
        np.maximum.at(blocked, place[inside], (idle_since - host.start[rows])[inside])
    return waited, blocked


def _syncs_from_copies(study: TraceIndex, events: Array) -> tuple[Array, Array]:
    """The same, with no calls to go by: the GPU fell idle after a copy to the host.

    The host waited for as long as the GPU had then run without a pause, less the time that it
    took to launch that run, at the brisk end of the pace that it shows when the GPU waits for it.
    """
    gap, start = study.gap[events], study.trace.start[events]
    paused = gap > _MAX_QUEUED_GAP_NS
    # A copy waits a moment for its engine, even when it is queued.
    resumes = np.where(study.reads_back[events], gap > MAX_KERNEL_GAP_NS, paused)
    since = np.roll(np.maximum.accumulate(np.arange(len(events)) * resumes), 1)
    waited = paused & study.reads_back[study.previous[events]]
    paces = np.diff(start)[((gap > _STARVED_GAP_NS) & ~waited)[1:]]
    launches = np.cumsum(study.is_launch_start[events])
    launching = (launches - launches[since] - 1) * int(
        np.percentile(paces, 25) if len(paces) else 0
    )
    return waited, np.maximum(start - gap - start[since] - launching, 0) * waited


def _idle_caused_by_sync(idle: Array, lead: Array) -> Array:
    """The part of each gap that a host would have covered, had it kept the lead that it lost."""
    wanted = np.cumsum(idle)
    covered = wanted + np.minimum(np.minimum.accumulate(np.cumsum(lead) - wanted), 0)
    return np.ediff1d(covered, to_begin=covered[:1])


def _trailing_idle_ns(study: TraceIndex, device: int) -> int:
    """The window's start proves nothing like it: work that was queued before it is not traced."""
    info = study.trace.process_of(device)
    tail = info.end_ns - int(study.trace.end[study.devices[device]].max())
    sure = info.cupti_attached is not None and not info.unfinished  # the job ran on, all arrived
    return tail if sure and tail >= _MAX_SYNC_GAP_NS else 0


def break_down_idle(study: TraceIndex, device: int) -> IdleBreakdown:
    trace, events = study.trace, study.devices[device]
    gap, previous, known = study.gap[events], study.previous[events], study.call_row[events] >= 0
    waiting = request_wait_mask(study, device)
    requests = gap * (waiting if waiting is not None else 0)
    # Work that was launched in time waited for something else: another stream, or another process.
    queued = known & (trace.start[events] - study.called[events] > gap + _QUEUED_MARGIN_NS)
    idle = (gap - requests) * (study.is_launch_start[events] & ~queued)
    # Until the first kernel, the GPU may be busy with work that was launched before the trace.
    idle[: int((trace.kind[events] == EventKind.KERNEL).argmax()) + 1] = 0

    waited, blocked = (
        _syncs_from_calls(study, device, events)
        if known.any()
        else _syncs_from_copies(study, events)
    )
    after_copy = study.pageable[previous] & (previous >= 0)
    # A gap that ends with new input is the loader's, even if a wait came before it.
    excused = waited & ~study.uploads[events]
    least = np.where(trace.graph[events], _LONG_GRAPH_GAP_NS, LONG_GAP_NS)
    long = idle >= np.where(excused, np.maximum(blocked, _MAX_SYNC_GAP_NS), least)
    short = idle * ~long
    around_copies = short * (after_copy | study.pageable[events])
    lead = (blocked + _SYNC_ROUND_TRIP_NS) * waited
    # Such a copy is a wait too, and the lead that it costs is its own.
    for_copies = _idle_caused_by_sync(short - around_copies, lead * after_copy)
    sync = _idle_caused_by_sync(short - around_copies - for_copies, lead * ~after_copy)
    rest = short - around_copies - for_copies - sync
    pauses = idle >= np.minimum(least, _MAX_LAUNCH_GAP_NS)
    tail_ns = _trailing_idle_ns(study, device) if waiting is None else 0
    return IdleBreakdown(
        study,
        device,
        events,
        span_ns=study.span(device) - int(requests.sum()) + tail_ns,
        tail_ns=tail_ns,
        request_ns=None if waiting is None else int(requests.sum()),
        pageable=study.pageable[events],
        waited=waited & ~after_copy,
        around_copies=around_copies + for_copies,
        host=idle * long + rest * pauses,
        sync=sync,
        launch=rest * (~pauses & (trace.graph[events] == 0)),
    )
