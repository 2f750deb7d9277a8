"""Finds the line that a finding points at."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from typing import TypeVar

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.core.intervals import IntervalSet
from gputop.analysis.core.nesting import innermost_scopes, thread_keys
from gputop.analysis.core.stats import pct
from gputop.analysis.source.origins import find_origins
from gputop.base.arrays import Array, is_in
from gputop.model.report import Location
from gputop.model.trace import EventKind
from gputop.stacks.frames import find_line

Key = TypeVar("Key", bound=Hashable)

MIN_SAMPLES = 3  # fewer say too little of where a thread stood
_GAP_POINTS = 200


def _heaviest(weighted: Iterable[tuple[Key, float]]) -> tuple[Key, float]:
    sums = defaultdict[Key, float](float)
    for key, weight in weighted:
        sums[key] += weight
    return max(sums.items(), key=lambda item: item[1])


def locate_sites(index: TraceIndex, site_ids: Array, weights: Array) -> Location | None:
    """Return the line with the most weight, or None if more of the weight has no line."""
    sums = np.bincount(site_ids, weights)
    sites = [(index.trace.stacks[n], float(sums[n])) for n in np.flatnonzero(sums).tolist()]
    if not sites:
        return None
    lines = [find_line(site.frames) if site.frames else (None, None) for site, _ in sites]
    line, weight = _heaviest((a, w) for (a, _), (_, w) in zip(lines, sites, strict=True))
    if not line:
        return None
    chosen = [(b, *site) for (a, b), site in zip(lines, sites, strict=True) if a == line]
    inner, _ = _heaviest((inner, weight) for inner, _, weight in chosen)
    sites = [(site, weight) for each, site, weight in chosen if each == inner]
    operator, _ = _heaviest((s.operator.name if s.operator else None, w) for s, w in sites)
    forward_sites = {o.site for o in find_origins(index) if o.is_forward and o.line == line}
    return Location(
        file=line.file,
        line=line.line,
        function=line.function,
        text=line.text,
        inner=inner,
        operator=operator,
        in_forward=not forward_sites.isdisjoint(site for site, _ in sites),
        in_backward=any(site.is_backward for site, _ in sites),
        share_pct=pct(weight, sums.sum()),
    )


def locate_launches(index: TraceIndex, events: Array, weights: Array) -> Location | None:
    """Return the line that launched most of these events, by their weights."""
    stack = index.trace.stack
    return None if stack is None else locate_sites(index, stack[events], weights)


def locate_syncs(index: TraceIndex, device: int, resumed: Array, weights: Array) -> Location | None:
    """Return the line that waited for the GPU, given the first event after each wait."""
    trace, host = index.trace, index.trace.host
    if trace.stack is None:
        return None
    before = index.previous_event[resumed]
    site_ids = trace.stack[before] * index.is_dtoh[before]
    if host and host.stack is not None and len(rows := index.sync_rows(device)):
        last = np.searchsorted(host.end[rows], trace.start[resumed], "right") - 1
        site_ids = np.where(site_ids, site_ids, host.stack[rows[last]] * (last >= 0))
    return locate_sites(index, site_ids, weights)


def scopes_in_gaps(index: TraceIndex, device: int, rows: Array, gaps: IntervalSet) -> Array:
    """Return the innermost of these rows, or -1, at times spread over the gaps.

    They are of the thread that launched most.
    """
    host, calls = index.trace.host, index.call_row[index.events_by_device[device]]
    if not host:
        return rows[:0]
    if not len(calls := calls[(calls >= 0) & is_in(host.thread[calls], host.thread[rows])]):
        return rows[:0]
    threads, counts = np.unique(thread_keys(host, calls), return_counts=True)
    at = gaps.spread_times(_GAP_POINTS)
    next_at = np.append(at, np.iinfo(np.int64).max).take(np.searchsorted(at, host.start[rows]))
    rows = rows[next_at < host.end[rows]]
    return innermost_scopes(host, rows, np.full(len(at), threads[counts.argmax()]), at)


def locate_gaps(index: TraceIndex, device: int, gaps: IntervalSet) -> Location | None:
    """Return the line at which the host stood for most of these gaps."""
    host = index.trace.host
    if not host or host.stack is None:
        return None
    rows = index.host_rows(device, EventKind.FRAME)
    rows = rows[host.stack[rows] != 0]
    if index.trace.process_of(device).cupti_version:  # the agent's samples, each of one moment
        rows = rows[gaps.contains(host.start[rows])]
    else:
        rows = scopes_in_gaps(index, device, rows, gaps)
        rows = rows[rows >= 0]
    if len(rows) < MIN_SAMPLES:
        return None
    return locate_sites(index, host.stack[rows], np.ones(len(rows)))
