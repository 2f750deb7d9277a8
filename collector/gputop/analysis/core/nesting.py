"""How the host's events lie inside one another."""

import numpy as np

from gputop.model.trace import PROCESS_STRIDE, Array, Trace, group_by


def thread_keys(host: Trace, rows: Array) -> Array:
    process = (host.device[rows] // PROCESS_STRIDE).astype(np.int64)
    return np.asarray(process << 32 | host.stream[rows])


def group_by_thread(host: Trace, rows: Array) -> list[tuple[int, Array]]:
    return [
        (key, rows[own]) for key, own in group_by(thread_keys(host, rows), np.arange(len(rows)))
    ]


def nesting_depths(start: Array, end: Array) -> Array:
    """For one thread's events in order of start, how many earlier ones are still open."""
    lasting = end > start
    ended = np.searchsorted(np.sort(end[lasting]), start, "right")
    return np.subtract(np.cumsum(lasting) - lasting, ended)


def innermost_scopes(host: Trace, scopes: Array, rows: Array) -> Array:
    """For each of these rows, the innermost of the scopes on its thread that it began in, or -1."""
    found, threads = np.full(len(rows), -1), dict(group_by_thread(host, scopes))
    for thread, places in group_by(thread_keys(host, rows), np.arange(len(rows))):
        own, times = threads.get(thread, scopes[:0]), host.start[rows[places]]
        for _, level in group_by(
            nesting_depths(host.start[own], host.end[own]), np.arange(len(own))
        ):
            begun = np.searchsorted(host.start[own[level]], times, "right")
            latest = own[level[begun - 1]]
            inside = (begun > 0) & (times < host.end[latest])
            found[places[inside]] = latest[inside]
    return found
