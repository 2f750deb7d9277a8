"""The columns that analyses derive from a trace, each computed once.

In this package `events` are row numbers of the trace, `rows` those of `trace.host`, and a
`position` indexes such a selection. -1 stands for none.
"""

import threading
from collections.abc import Callable
from enum import IntEnum
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from gputop.analysis.core.intervals import IntervalSet
from gputop.analysis.core.stats import to_us
from gputop.base.arrays import Array, group_by, occurrence_index
from gputop.kernels.distinct_names import distinct_short_names
from gputop.kernels.kinds import NameKind, name_pattern
from gputop.kernels.names import short_name
from gputop.model.combined import device_labels
from gputop.model.trace import PROCESS_STRIDE, EventKind, Trace

_MIN_BULK_COPY_BYTES = 64 << 10  # a smaller copy carries a result or a scalar
_Function = TypeVar("_Function", bound=Callable[..., Any])


class WorkKind(IntEnum):
    """What an event uses its GPU for. Compare a column with `.value`, or numpy widens it."""

    COMPUTE = 0
    COMMUNICATION = 1
    MEMORY = 2


def cached_on_index(function: _Function) -> _Function:
    """Keep the results of `function(index, *arguments)` for as long as the index lives.

    Of threads that want the same result, one computes it and the others wait.
    """

    @wraps(function)
    def cached(index: "TraceIndex", *arguments: object) -> object:
        key = function, arguments
        if key not in index.cache:
            with index.locks.setdefault(key, threading.Lock()):
                if key not in index.cache:
                    index.cache[key] = function(index, *arguments)
        return index.cache[key]

    return cast(_Function, cached)


def rows_of_kind(trace: Trace, kind: EventKind) -> Array:
    return np.flatnonzero(trace.kind == kind.value)


class TraceIndex:
    """A trace and its derived columns, which have a value for each GPU event."""

    def __init__(self, trace: Trace, start_ns: int | None = None) -> None:
        self.trace = trace
        self.whole = self  # of which this is a part
        self.start_ns = trace.first_ns if start_ns is None else start_ns
        self.duration_ns = trace.end - trace.start
        self.is_kernel = trace.kind == EventKind.KERNEL.value
        self.events_by_device = dict(group_by(trace.device, np.arange(len(trace))))
        self.labels = device_labels(trace, list(self.events_by_device))
        self.cache: dict[object, object] = {}
        self.locks: dict[object, threading.Lock] = {}

    def offset_us(self, time_ns: int | np.integer[Any]) -> float:
        """Return a time as a report's `at_us`."""
        return to_us(int(time_ns) - self.start_ns)

    def interval_ns(self, event: int) -> tuple[int, int]:
        return int(self.trace.start[event]), int(self.trace.end[event])

    def name_of(self, event: int) -> str:
        return self.trace.names[int(self.trace.name[event])]

    def short_name(self, name: str) -> str:
        """Return a name's short form, which no other kernel of the trace has."""
        return self._short_names.get(name) or short_name(name)

    @property
    @cached_on_index
    def _short_names(self) -> dict[str, str]:
        return distinct_short_names(self.trace.names[name] for name in self.trace.used_names)

    def span_ns(self, device: int) -> int:
        """Return the time from the start of a GPU's first event to the end of its last."""
        events = self.events_by_device[device]
        return int(self.trace.end[events].max() - self.trace.start[events[0]])

    def gaps_before(self, events: Array) -> IntervalSet:
        """Return the idle time that these events of one GPU ended."""
        return IntervalSet(self.trace.start[events] - self.gap_ns[events], self.trace.start[events])

    def events_doing(self, device: int, work: WorkKind) -> Array:
        events = self.events_by_device[device]
        return np.compress(self.work_kind[events] == work.value, events)

    @cached_on_index
    def has_name(self, *kinds: NameKind) -> Array:
        """Return whether each event's name is of any of these kinds."""
        first, *rest = kinds
        if rest:  # each kind is searched for once
            return np.logical_or(self.has_name(first), self.has_name(*rest))
        return self.trace.name_matches(name_pattern(first))

    @cached_on_index
    def host_rows_named(self, kind: NameKind) -> Array:
        """Return the rows of the host's events that have this kind of name."""
        host = self.trace.host
        return np.flatnonzero(host.name_matches(name_pattern(kind)) if host else [])

    def calls_named(self, kind: NameKind) -> Array:
        """Return the rows of the calls that have this kind of name."""
        host, rows = self.trace.host, self.host_rows_named(kind)
        return np.compress(host.kind[rows] == EventKind.CALL.value, rows) if host else rows

    def host_rows(self, device: int, kind: EventKind | None = None) -> Array:
        """Return the rows of the host's events in this GPU's process, or only those of a kind."""
        host = self.trace.host
        rows = self._host_rows_by_process.get(device // PROCESS_STRIDE, np.arange(0))
        return (
            np.compress(host.kind[rows] == kind.value, rows) if host and kind is not None else rows
        )

    @property
    @cached_on_index
    def _host_rows_by_process(self) -> dict[int, Array]:
        host = self.trace.host
        return dict(group_by(host.device // PROCESS_STRIDE, np.arange(len(host)))) if host else {}

    @cached_on_index
    def sync_rows(self, device: int) -> Array:
        """Return the calls in which a thread that feeds this GPU waited for it, by end time."""
        host, events = self.trace.host, self.events_by_device[device]
        events = events[self.call_row[events] >= 0]
        if not host or not len(events):
            return np.arange(0)
        launches, rows = self.call_row[events], self.calls_named(NameKind.SYNC_CALL)
        rows = rows[host.device[rows] == host.device[launches[0]]]
        rows = rows[np.isin(host.thread[rows], np.unique(host.thread[launches]))]
        blocking_copies = self.is_dtoh[events] & (host.end[launches] >= self.trace.end[events])
        rows = np.concatenate((rows, launches[blocking_copies]))
        return np.take(rows, np.argsort(host.end[rows], kind="stable"))

    @property
    @cached_on_index
    def main_device(self) -> int:
        """The first GPU with many kernels, so that two runs of one job agree on it."""
        counts = {
            device: int(self.is_kernel[events].sum())
            for device, events in self.events_by_device.items()
        }
        return next(device for device in counts if 2 * counts[device] >= max(counts.values()))

    @property
    @cached_on_index
    def work_kind(self) -> Array:
        kinds = np.full(len(self.trace), WorkKind.COMPUTE, np.uint8)
        kinds[self.has_name(NameKind.COLLECTIVE)] = WorkKind.COMMUNICATION
        if self.trace.collective is not None:
            kinds[self.trace.collective != 0] = WorkKind.COMMUNICATION
        kinds[~self.is_kernel | self.has_name(NameKind.MEMORY_KERNEL)] = WorkKind.MEMORY
        return kinds

    @property
    @cached_on_index
    def previous_event(self) -> Array:
        """Of the earlier events on its GPU, the one that ends last."""
        previous = np.full(len(self.trace), -1)
        for events in self.events_by_device.values():
            end = self.trace.end[events]
            ends_last = np.arange(len(events)) * (end == np.maximum.accumulate(end))
            previous[events[1:]] = events[np.maximum.accumulate(ends_last)[:-1]]
        return previous

    @property
    @cached_on_index
    def gap_ns(self) -> Array:
        """How long its GPU had been idle when it started."""
        idle = np.maximum(self.trace.start - self.trace.end[self.previous_event], 0)
        return np.where(self.previous_event < 0, 0, idle)

    @property
    @cached_on_index
    def call_row(self) -> Array:
        """The row of the call that launched it."""
        host, wanted = self.trace.host, self.trace.correlation
        calls = rows_of_kind(host, EventKind.CALL) if host else np.arange(0)
        if not host or not len(calls := calls[host.correlation[calls] != 0]):
            return np.full(len(wanted), -1)
        calls = calls[np.argsort(host.correlation[calls], kind="stable")]
        ids, firsts = np.unique(host.correlation[calls], return_index=True)
        # A driver call may share the id of the runtime call around it. Otherwise an id that
        # comes twice says nothing: CUPTI can repeat one for ever.
        reliable = np.maximum.reduceat(host.end[calls], firsts) == host.end[calls[firsts]]
        found = np.minimum(np.searchsorted(ids, wanted), len(ids) - 1)
        return np.where((ids[found] == wanted) & reliable[found], calls[firsts[found]], -1)

    @property
    @cached_on_index
    def launch_ns(self) -> Array:
        """When its launch began. Its start, if that is unknown or skewed clocks make it later."""
        host, start = self.trace.host, self.trace.start
        if not host:
            return start
        return np.where(self.call_row < 0, start, np.minimum(host.start[self.call_row], start))

    @property
    @cached_on_index
    def graph_key(self) -> Array:
        """An id of its graph that is unique across processes; 0 outside a graph."""
        process = (self.trace.device // PROCESS_STRIDE).astype(np.int64)
        return np.where(self.trace.graph, process << 32 | self.trace.graph, 0)

    @property
    @cached_on_index
    def launch_first_event(self) -> Array:
        """The first event of its launch: itself, unless it is a later node of a graph."""
        trace, first = self.trace, np.arange(len(self.trace))
        for _, events in group_by(self.graph_key, np.flatnonzero(trace.graph)):
            launch, nodes = trace.correlation[events].astype(np.int64), trace.node[events]
            # Normally an id is one launch. If not, a node's nth run belongs to the nth launch.
            events_per_id = np.unique(launch, return_counts=True)[1].max()
            if events_per_id == 1:
                launch = occurrence_index(nodes)
            elif events_per_id > len(np.unique(nodes)):
                launch = launch << 24 | occurrence_index(nodes, launch)
            _, firsts, inverse = np.unique(launch, return_index=True, return_inverse=True)
            first[events] = events[firsts[inverse]]
        return first

    @property
    @cached_on_index
    def launch_size(self) -> Array:
        """How many events its launch has, if it is the first of them; else 0."""
        return np.bincount(self.launch_first_event, minlength=len(self.trace))

    @property
    @cached_on_index
    def is_launch_start(self) -> Array:
        return np.equal(self.launch_first_event, np.arange(len(self.trace)))

    @property
    @cached_on_index
    def is_dtoh(self) -> Array:
        """Whether it is a copy to the host."""
        return np.asarray(~self.is_kernel & self.has_name(NameKind.DTOH, NameKind.ROCM_DTOH))

    @property
    @cached_on_index
    def is_pageable_copy(self) -> Array:
        """Whether it is a bulk copy from or to pageable memory. An unknown size counts as bulk."""
        bulk = (self.trace.bytes >= _MIN_BULK_COPY_BYTES) | (self.trace.bytes == 0)
        is_copy = self.trace.kind == EventKind.COPY.value
        return np.asarray(is_copy & bulk & self.has_name(NameKind.PAGEABLE))
