"""How the host's events nest inside one another."""

import numpy as np

from gputop.base.arrays import Array, group_by
from gputop.model.trace import PROCESS_STRIDE, Trace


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


def enclosing_scopes(host: Trace, scopes: Array, rows: Array) -> Array:
    """Return for each row the innermost of `scopes` on its thread in which it began, or -1."""
    return innermost_scopes(host, scopes, thread_keys(host, rows), host.start[rows])


def innermost_scopes(host: Trace, scopes: Array, threads: Array, times_ns: Array) -> Array:
    """Return the innermost of `scopes` that is open on each thread at each time, or -1."""
    innermost = np.full(len(threads), -1)
    scopes_by_thread = dict(group_by_thread(host, scopes))
    for thread, positions in group_positions(threads):
        candidates, times = scopes_by_thread.get(thread, scopes[:0]), times_ns[positions]
        depths = nesting_depths(host.start[candidates], host.end[candidates])
        for _, level in group_positions(depths):
            begun = np.searchsorted(host.start[candidates[level]], times, "right")
            latest = candidates[level[begun - 1]]
            inside = (begun > 0) & (times < host.end[latest])
            innermost[positions[inside]] = latest[inside]
    return innermost
