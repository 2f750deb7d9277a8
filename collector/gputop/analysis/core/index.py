"""What several analyses need to know of a trace, worked out once."""

from __future__ import annotations

import re
from functools import cached_property
from typing import Any

import numpy as np

from gputop.kernels.kinds import NameKind, name_pattern
from gputop.model.combined import device_labels
from gputop.model.trace import (
    PROCESS_STRIDE,
    Array,
    EventKind,
    Trace,
    group_by,
    occurrence_index,
)

COMPUTE, COMMUNICATION, MEMORY = 0, 1, 2
_MEMORY_KERNEL_RE = re.compile(r"__amd_rocclr_(copy|fill)|memcpy\d+_post|memset\d+$")
_DTOH_RE = re.compile("DtoH|DeviceToHost")
_HTOD_RE = re.compile("HtoD")
_PAGEABLE_RE = re.compile("Pageable")
_MIN_BULK_COPY_BYTES = 64 << 10  # a smaller copy carries a result or a scalar
_SYNC_CALL_RE = re.compile(r"(cuda|cu|hip)(\w*Synchronize|(Mem)?Free(_v\d)?$)")


def to_us(ns: float | np.number[Any]) -> float:
    return round(float(ns) / 1000, 3)


def pct(part: float, whole: float) -> float | None:
    return round(100 * float(part) / float(whole), 3) if whole else None


class TraceIndex:
    """Arrays have a value for each GPU event, unless they say otherwise. -1 is no event."""

    def __init__(self, trace: Trace, start_ns: int | None = None) -> None:
        self.trace = trace
        self.start_ns = trace.first_ns if start_ns is None else start_ns
        self.length = trace.end - trace.start
        self.devices = dict(group_by(trace.device, np.arange(len(trace))))
        self.labels = device_labels(trace, list(self.devices))

    def at_us(self, time_ns: int | np.integer[Any]) -> float:
        return to_us(int(time_ns) - self.start_ns)

    def name_matches(self, pattern: re.Pattern[str], part: Trace | None = None) -> Array:
        """Whether each event's name has this in it."""
        return (self.trace if part is None else part).name_matches(pattern)

    def span(self, device: int) -> int:
        events = self.devices[device]
        return int(self.trace.end[events].max() - self.trace.start[events[0]])

    @cached_property
    def main_device(self) -> int:
        """The first with much work, so that two runs of one job agree on it."""
        most = max(map(len, self.devices.values()))
        return next(device for device, events in self.devices.items() if 2 * len(events) >= most)

    @cached_property
    def work(self) -> Array:
        """COMPUTE, COMMUNICATION or MEMORY."""
        talks = self.name_matches(name_pattern(NameKind.COLLECTIVE))
        if self.trace.collective is not None:
            talks |= self.trace.collective != 0
        moves = (self.trace.kind != EventKind.KERNEL) | self.name_matches(_MEMORY_KERNEL_RE)
        return np.where(moves, MEMORY, np.where(talks, COMMUNICATION, COMPUTE)).astype(np.uint8)

    @cached_property
    def previous(self) -> Array:
        """Of the earlier events on its GPU, the one that ends last."""
        previous = np.full(len(self.trace), -1)
        for events in self.devices.values():
            end = self.trace.end[events]
            leads = np.arange(len(events)) * (end == np.maximum.accumulate(end))
            previous[events[1:]] = events[np.maximum.accumulate(leads)[:-1]]
        return previous

    @cached_property
    def gap(self) -> Array:
        """How long its GPU had been idle."""
        idle = np.maximum(self.trace.start - self.trace.end[self.previous], 0)
        return np.where(self.previous < 0, 0, idle)

    @cached_property
    def call_row(self) -> Array:
        """The row of `trace.host` that launched it."""
        host, wanted = self.trace.host, self.trace.correlation
        calls = (
            np.flatnonzero((host.kind == EventKind.CALL) & (host.correlation != 0)) if host else ()
        )
        if not host or not len(calls):
            return np.full(len(wanted), -1)
        calls = np.take(calls, np.argsort(host.correlation[calls], kind="stable"))
        ids, firsts = np.unique(host.correlation[calls], return_index=True)
        # A driver call may share the id of the runtime call around it. Otherwise an id that
        # comes twice says nothing: CUPTI can repeat one for ever.
        sure = np.maximum.reduceat(host.end[calls], firsts) == host.end[calls[firsts]]
        place = np.minimum(np.searchsorted(ids, wanted), len(ids) - 1)
        return np.where((ids[place] == wanted) & sure[place], calls[firsts[place]], -1)

    @cached_property
    def called(self) -> Array:
        """When its launch began, which skewed clocks must not put after its start; else that."""
        host, start = self.trace.host, self.trace.start
        if not host:
            return start
        return np.where(self.call_row < 0, start, np.minimum(host.start[self.call_row], start))

    @cached_property
    def graph_key(self) -> Array:
        """Tells graphs apart across processes; 0 outside one."""
        process = (self.trace.device // PROCESS_STRIDE).astype(np.int64)
        return np.where(self.trace.graph, process << 32 | self.trace.graph, 0)

    @cached_property
    def first(self) -> Array:
        """The first event of its launch: itself, unless it is a later node of a graph."""
        trace, first = self.trace, np.arange(len(self.trace))
        for _, events in group_by(self.graph_key, np.flatnonzero(trace.graph)):
            ids, nodes = trace.correlation[events].astype(np.int64), trace.node[events]
            # Where launches share an id, or each node has its own, a node's second run belongs to
            # the second launch.
            most = np.unique(ids, return_counts=True)[1].max()
            repeats, ids = not 1 < most <= len(np.unique(nodes)), ids * (most > 1)
            launch = ids << 24 | occurrence_index(nodes, ids) if repeats else ids
            _, firsts, which = np.unique(launch, return_index=True, return_inverse=True)
            first[events] = events[firsts[which]]
        return first

    @cached_property
    def is_launch_start(self) -> Array:
        """Whether it is the first event of its launch."""
        return np.equal(self.first, np.arange(len(self.trace)))

    def waits(self, device: int) -> Array:
        """The rows of `trace.host`, by end, in which a thread that feeds this GPU waited."""
        host, events = self.trace.host, self.devices[device]
        events = events[self.call_row[events] >= 0]
        if not host or not len(events):
            return np.arange(0)
        calls = self.call_row[events]
        rows = np.flatnonzero(self._waiting & (host.device == host.device[calls[0]]))
        rows = rows[np.isin(host.stream[rows], np.unique(host.stream[calls]))]
        copies = (self.trace.kind[events] != EventKind.KERNEL) & (
            host.end[calls] >= self.trace.end[events]
        )
        rows = np.concatenate((rows, calls[copies & self.reads_back[events]]))
        return np.take(rows, np.argsort(host.end[rows], kind="stable"))

    @cached_property
    def _waiting(self) -> Array:
        host = self.trace.host
        return (
            self.name_matches(_SYNC_CALL_RE, host) & (host.kind == EventKind.CALL)
            if host
            else np.zeros(0, bool)
        )

    @cached_property
    def reads_back(self) -> Array:
        return np.where(self.trace.kind == EventKind.KERNEL, False, self.name_matches(_DTOH_RE))

    @cached_property
    def uploads(self) -> Array:
        return self.name_matches(_HTOD_RE)

    @cached_property
    def pageable(self) -> Array:
        """Whether it is a bulk copy from or to pageable memory."""
        trace = self.trace
        bulk = (trace.kind == EventKind.COPY) & (
            (trace.bytes >= _MIN_BULK_COPY_BYTES) | (trace.bytes == 0)
        )
        return np.asarray(bulk & self.name_matches(_PAGEABLE_RE))
