"""Splits a trace's events into lanes, and finds what each screen column of a lane holds."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from gputop.analysis.core.intervals import IntervalSet
from gputop.analysis.core.nesting import nesting_depths
from gputop.base.arrays import Array, group_by
from gputop.model.combined import device_labels, process_labels
from gputop.model.trace import PROCESS_STRIDE, EventKind, Trace
from gputop_tui.profile.timeline.timeline_trace import GRAPH_LAUNCH, is_host_kind

_MAX_NESTING_DEPTH = 64


class TimelineLane:
    """The events of one row of the timeline. Times are nanoseconds from the trace's first event."""

    def __init__(self, label: str, events: Array, trace: Trace) -> None:
        self.label = label
        self.events = events
        self.kind = int(trace.kind[events[0]])
        self.on_gpu = self.kind < EventKind.CALL
        self.on_host = is_host_kind(self.kind)  # a lane of graph launches is neither
        self.device_and_stream = int(trace.device[events[0]]), int(trace.stream[events[0]])
        self.process_number = self.device_and_stream[0] // PROCESS_STRIDE
        self.start = trace.start[events] - trace.start[0]
        self.end = trace.end[events] - trace.start[0]
        self._max_end = np.maximum.accumulate(self.end)
        self._busy = IntervalSet(self.start, self.end)
        self.busy_ns = self._busy.total

    @cached_property
    def _by_length(self) -> tuple[Array, Array]:
        """Indices from the shortest event up, and each event's rank in that order."""
        order = np.argsort(self.end - self.start).astype(np.int32)
        ranks = np.zeros(len(order) + 1, np.int32)
        ranks[order] = np.arange(len(order))
        return order, ranks

    def busy_fractions(self, edges: Array) -> Array:
        """Return how much of the time between each two edges had work."""
        return np.divide(np.diff(self._busy.covered_before(edges)), np.maximum(np.diff(edges), 1))

    def bin_events(self, edges: Array) -> tuple[Array, Array]:
        """Return how busy each bin between two edges was, and its main event, or -1."""
        begun = np.searchsorted(self.start, edges, "left")
        firsts, lasts = np.searchsorted(self._max_end, edges[:-1], "right"), begun[1:]
        order, ranks = self._by_length
        longest = order[np.maximum.reduceat(ranks[: begun[-1] + 1], begun)[:-1]]
        # One that reaches in from the left, the longest that begins here, and the last two.
        tried = np.clip((firsts, longest, lasts - 2, lasts - 1), 0, len(order) - 1)
        overlap = np.minimum(self.end[tried], edges[1:]) - np.maximum(self.start[tried], edges[:-1])
        overlap[(tried < firsts) | (tried >= lasts)] = -1
        best = tried[overlap.argmax(0), np.arange(len(lasts))]
        best = np.where(firsts < lasts, best, np.maximum(lasts - 1, 0))
        filled = (firsts < lasts) | (begun[:-1] < lasts)
        busy = np.where(filled, np.maximum(self.busy_fractions(edges), 1e-9), 0)
        return busy, np.where(filled, self.events[best], -1)

    def overlaps(self, start: int, end: int) -> bool:
        begun = self.start.searchsorted(end)
        return bool(begun and self._max_end[begun - 1] >= start)

    def nearest(self, time: int) -> int:
        """Return the event that is at `time`, or nearest to it."""
        after = int(np.searchsorted(self.start, time, "right"))
        indices = [index for index in (after - 1, after) if 0 <= index < len(self.events)]
        best = min(indices, key=lambda n: max(self.start[n] - time, time - self.end[n], 0))
        return int(self.events[best])


def _gpu_lanes(trace: Trace, events: Array) -> Iterator[tuple[str, Array]]:
    devices = group_by(trace.device, events)
    labels = device_labels(trace, [device for device, _ in devices])
    for device, rows in devices:
        prefix = f"{labels[device]} " if len(devices) > 1 else ""
        kind = trace.kind[rows]
        if (kind == GRAPH_LAUNCH).any():
            yield f"{prefix}graphs", rows[kind == GRAPH_LAUNCH]
        for stream, kernels in group_by(trace.stream, rows[kind == EventKind.KERNEL]):
            yield f"{prefix}stream {stream}", kernels
        if (is_copy := (kind != EventKind.KERNEL) & (kind != GRAPH_LAUNCH)).any():
            yield f"{prefix}copies", rows[is_copy]


def _host_lanes(
    trace: Trace, events: Array, nouns: dict[EventKind, str]
) -> Iterator[tuple[str, Array]]:
    """Yield a lane for each thread, kind and depth. Threads that call the GPU most come first."""
    threads = group_by(trace.thread, events)
    threads.sort(key=lambda thread: -int((trace.kind[thread[1]] == EventKind.CALL).sum()))
    for thread, rows in threads:
        for kind, noun in nouns.items():
            of_kind = rows[trace.kind[rows] == kind]
            depths = nesting_depths(trace.start[of_kind], trace.end[of_kind])
            levels = group_by(np.minimum(depths, _MAX_NESTING_DEPTH), np.arange(len(of_kind)))
            for number, (_, indices) in enumerate(levels, 1):
                suffix = f" {number}" if number > 1 else ""
                yield f"tid {thread} {noun}{suffix}", of_kind[indices]


def split_into_lanes(trace: Trace) -> list[TimelineLane]:
    """Make, for each GPU, a lane of graph launches, one for each stream and one for copies.

    Those of every GPU come first, to be compared. Then each thread has a lane for each level of
    its annotations, operators and calls; Python functions, which are many, come last. In a
    capture through PyTorch, each thread's operators stand above the kernels.
    """
    on_gpu = (trace.kind < EventKind.CALL) | (trace.kind == GRAPH_LAUNCH)
    lanes = list(_gpu_lanes(trace, np.flatnonzero(on_gpu)))
    labels = process_labels(trace) if trace.members else [""]
    processes = group_by(trace.device // PROCESS_STRIDE, np.flatnonzero(~on_gpu))
    upper = {EventKind.RANGE: "ranges", EventKind.OPERATOR: "ops", EventKind.CALL: "calls"}
    for nouns in (upper, {EventKind.FRAME: "python"}):
        for number, rows in processes:
            for label, events in _host_lanes(trace, rows, nouns):
                lanes.append((f"{labels[number]} {label}".strip(), events))
    if trace.info.via:  # only the outermost, so that they fit on screen together with the kernels
        lanes.sort(key=lambda lane: not lane[0].endswith(" ops"))
    return [TimelineLane(label, events, trace) for label, events in lanes]
