"""How the host's events nest inside one another."""

from typing import NamedTuple

import numpy as np

from gputop.analysis.core.index import TraceIndex, cached_on_index, rows_of_kind
from gputop.base.arrays import Array, group_by
from gputop.model.trace import PROCESS_STRIDE, EventKind, Trace


class ThreadScopes(NamedTuple):
    """Some rows of one thread, and how deep each lies among them."""

    rows: Array
    depths: Array


def thread_keys(host: Trace, rows: Array) -> Array:
    """Return each row's thread as one number: the process above bit 32, the thread id below."""
    process = (host.device[rows] // PROCESS_STRIDE).astype(np.int64)
    return np.asarray(process << 32 | host.thread[rows])


def group_positions(keys: Array) -> list[tuple[int, Array]]:
    """Return each distinct key, with the positions at which it occurs."""
    return group_by(keys, np.arange(len(keys)))


def group_by_thread(host: Trace, rows: Array) -> list[tuple[int, Array]]:
    return [(key, rows[positions]) for key, positions in group_positions(thread_keys(host, rows))]


def nesting_depths(start: Array, end: Array) -> Array:
    """Return how many earlier events are still open at each of one thread's, sorted by start."""
    has_length = end > start
    ended = np.searchsorted(np.sort(end[has_length]), start, "right")
    return np.subtract(np.cumsum(has_length) - has_length, ended)


def _nest(host: Trace, scopes: Array) -> dict[int, ThreadScopes]:
    return {
        thread: ThreadScopes(rows, nesting_depths(host.start[rows], host.end[rows]).astype("i4"))
        for thread, rows in group_by_thread(host, scopes)
    }


@cached_on_index
def scopes_by_thread(index: TraceIndex, kind: EventKind) -> dict[int, ThreadScopes]:
    """Return each thread's events of this kind."""
    host = index.trace.host
    return _nest(host, rows_of_kind(host, kind)) if host else {}


def enclosing_scopes(host: Trace, scopes: Array, rows: Array) -> Array:
    """Return for each row the innermost of `scopes` on its thread in which it began, or -1."""
    return innermost_scopes(host, scopes, thread_keys(host, rows), host.start[rows])


def innermost_scopes(host: Trace, scopes: Array, threads: Array, times_ns: Array) -> Array:
    """Return the innermost of `scopes` that is open on each thread at each time, or -1."""
    return find_innermost(host, _nest(host, scopes), threads, times_ns)


def find_innermost(
    host: Trace, scopes: dict[int, ThreadScopes], threads: Array, times_ns: Array
) -> Array:
    """Do as `innermost_scopes`, for scopes that are sorted into threads already."""
    innermost = np.full(len(threads), -1)
    for thread, positions in group_positions(threads):
        if thread not in scopes:
            continue
        (candidates, depths), times = scopes[thread], times_ns[positions]
        for _, level in group_positions(depths):
            rows = candidates[level]
            begun = np.searchsorted(host.start[rows], times, "right")
            latest = rows[begun - 1]
            inside = (begun > 0) & (times < host.end[latest])
            innermost[positions[inside]] = latest[inside]
    return innermost
