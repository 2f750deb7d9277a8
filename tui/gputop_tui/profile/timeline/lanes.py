"""A trace's events in lanes, and what each screen column of a lane holds."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gputop.analysis.core.intervals import IntervalSet
from gputop.analysis.core.nesting import nesting_depths
from gputop.model.combined import device_labels, process_labels
from gputop.model.trace import (
    PROCESS_STRIDE,
    Array,
    EventKind,
    Trace,
    group_by,
)
from gputop_tui.profile.timeline.timeline_trace import GRAPH_LAUNCH, is_agent_capture, is_host_kind

_MAX_NESTING_DEPTH = 64
_HOST_LANE_LABELS = {
    EventKind.RANGE: "ranges",
    EventKind.OPERATOR: "ops",
    EventKind.CALL: "calls",
    EventKind.FRAME: "python",
}


class LaneCell(NamedTuple):
    busy: float  # the part of the column's time that had work
    event: int | None = None  # the event that took most of it


class TimelineLane:
    """Times are nanoseconds from the trace's first event."""

    def __init__(self, label: str, events: Array, trace: Trace) -> None:
        self.label, self.events = label, events
        self.kind = int(trace.kind[events[0]])
        self.on_gpu = self.kind < EventKind.CALL
        self.on_host = is_host_kind(self.kind)  # a lane of graph launches is neither
        self.track = int(trace.device[events[0]]), int(trace.stream[events[0]])
        self.start = trace.start[events] - trace.start[0]
        self.end = trace.end[events] - trace.start[0]
        self._reach = np.maximum.accumulate(self.end)
        self._cover = IntervalSet(self.start, self.end)
        self.busy_ns = self._cover.total

    @cached_property
    def _by_length(self) -> tuple[Array, Array]:
        """Places from the shortest up, and their ranks, so that the longest is a maximum."""
        order = np.argsort(self.end - self.start).astype(np.int32)
        ranks = np.zeros(len(order) + 1, np.int32)
        ranks[order] = np.arange(len(order))
        return order, ranks

    def _busy(self, edges: Array) -> Array:
        return np.divide(np.diff(self._cover.covered_before(edges)), np.maximum(np.diff(edges), 1))

    def busy(self, edges: Array) -> list[float]:
        return list(self._busy(edges).tolist())

    def columns(self, edges: Array) -> tuple[Array, Array]:
        """For each, how busy it was, and the event that took most of it or -1."""
        begun = np.searchsorted(self.start, edges, "left")
        firsts, lasts = np.searchsorted(self._reach, edges[:-1], "right"), begun[1:]
        order, ranks = self._by_length
        longest = order[np.maximum.reduceat(ranks[: begun[-1] + 1], begun)[:-1]]
        # One that reaches in from the left, the longest that begins here, and the last but one.
        places = np.clip((firsts, longest, lasts - 2, lasts - 1), 0, len(order) - 1)
        inside = np.minimum(self.end[places], edges[1:]) - np.maximum(
            self.start[places], edges[:-1]
        )
        inside[(places < firsts) | (places >= lasts)] = -1
        best = places[inside.argmax(0), np.arange(len(lasts))]
        filled = (firsts < lasts) | (begun[:-1] < lasts)
        best = np.where(firsts < lasts, best, np.maximum(lasts - 1, 0))
        return np.maximum(self._busy(edges), 1e-9) * filled, np.where(filled, self.events[best], -1)

    def cells(self, edges: Array) -> list[LaneCell]:
        busy, events = (column.tolist() for column in self.columns(edges))
        return [LaneCell(b, None if e < 0 else e) for b, e in zip(busy, events, strict=True)]

    def has(self, start: int, end: int) -> bool:
        begun = self.start.searchsorted(end)
        return bool(begun and self._reach[begun - 1] >= start)

    def nearest(self, time: int) -> int:
        after = int(np.searchsorted(self.start, time, "right"))
        places = [place for place in (after - 1, after) if 0 <= place < len(self.events)]
        best = min(places, key=lambda p: max(self.start[p] - time, time - self.end[p], 0))
        return int(self.events[best])


def _gpu_lanes(trace: Trace, events: Array) -> Iterator[tuple[str, Array]]:
    devices = group_by(trace.device, events)
    labels = device_labels(trace, [device for device, _ in devices])
    for device, own in devices:
        prefix, kind = f"{labels[device]} " * (len(devices) > 1), trace.kind[own]
        if (kind == GRAPH_LAUNCH).any():
            yield f"{prefix}graphs", own[kind == GRAPH_LAUNCH]
        for stream, part in group_by(trace.stream, own[kind == EventKind.KERNEL]):
            yield f"{prefix}stream {stream}", part
        if (copies := (kind != EventKind.KERNEL) & (kind != GRAPH_LAUNCH)).any():
            yield f"{prefix}copies", own[copies]


def _host_lanes(
    trace: Trace, events: Array, kinds: dict[EventKind, str]
) -> Iterator[tuple[str, Array]]:
    """The threads that call the GPU most come first."""
    threads = group_by(trace.stream, events)
    for thread, own in sorted(
        threads, key=lambda t: -int((trace.kind[t[1]] == EventKind.CALL).sum())
    ):
        for kind, noun in kinds.items():
            part = own[trace.kind[own] == kind]
            levels = np.minimum(
                nesting_depths(trace.start[part], trace.end[part]), _MAX_NESTING_DEPTH
            )
            for number, (_, places) in enumerate(group_by(levels, np.arange(len(part))), 1):
                yield f"tid {thread} {noun}" + f" {number}" * (number > 1), part[places]


def split_into_lanes(trace: Trace, pids: Sequence[int] = ()) -> list[TimelineLane]:
    """For each GPU, a lane of graph launches, one for each stream's kernels and one for copies.

    Those of every GPU come first, to be compared. Then each thread has a lane for each level of
    its annotations, operators and calls; Python functions, which are many, come last. In a
    capture through PyTorch, each thread's operators stand above the kernels.
    """
    on_gpu = (trace.kind < EventKind.CALL) | (trace.kind == GRAPH_LAUNCH)
    found = list(_gpu_lanes(trace, np.flatnonzero(on_gpu)))
    labels = process_labels(trace) if trace.members else [""]
    upper: dict[EventKind, str] = {
        kind: noun for kind, noun in _HOST_LANE_LABELS.items() if kind != EventKind.FRAME
    }
    upper |= {EventKind.RANGE: "NVTX"} if is_agent_capture(trace) else {}
    processes = group_by(trace.device // PROCESS_STRIDE, np.flatnonzero(~on_gpu))
    for kinds in (upper, {EventKind.FRAME: _HOST_LANE_LABELS[EventKind.FRAME]}):
        for place, own in processes:
            found += [
                (f"{labels[place]} {text}".strip(), e) for text, e in _host_lanes(trace, own, kinds)
            ]
    if trace.info.via:  # only the outermost, so that they fit on screen together with the kernels
        found.sort(
            key=lambda lane: not lane[0].endswith(f" {_HOST_LANE_LABELS[EventKind.OPERATOR]}")
        )
    return [TimelineLane(label, events, trace) for label, events in found]
