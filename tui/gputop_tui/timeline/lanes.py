"""A trace's events in lanes, and what each screen column of a lane holds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from gputop.analysis.busy import merge
from gputop.model.trace import CALL, KERNEL, RANGE, Array, Trace, groups
from gputop_tui.timeline.merged import PROCESS_STRIDE

_DEEPEST_RANGE = 6


@dataclass(frozen=True)
class Cell:
    busy: float  # the part of the column's time that had work
    event: int | None = None  # the event that took most of it


class Lane:
    """Times are nanoseconds from the trace's first event."""

    def __init__(self, label: str, events: Array, trace: Trace) -> None:
        self.label, self.events = label, events
        self.on_gpu = bool(trace.kind[events[0]] < CALL)
        self.start = trace.start[events] - trace.start[0]
        self.end = trace.end[events] - trace.start[0]
        self._reach = np.maximum.accumulate(self.end)
        self._busy_start, self._busy_end = merge(self.start, self.end)
        self._busy_before = np.concatenate(([0], np.cumsum(self._busy_end - self._busy_start)))

    @property
    def busy_ns(self) -> int:
        return int(self._busy_before[-1])

    def busy(self, edges: Array) -> list[float]:
        begun = np.searchsorted(self._busy_start, edges, "right")
        ahead = np.where(begun > 0, np.maximum(self._busy_end[begun - 1] - edges, 0), 0)
        busy = np.diff(self._busy_before[begun] - ahead) / np.maximum(np.diff(edges), 1)
        return list(busy.tolist())

    def cells(self, edges: Array) -> list[Cell]:
        firsts = np.searchsorted(self._reach, edges[:-1], "right").tolist()
        lasts = np.searchsorted(self.start, edges[1:], "left").tolist()
        cells = []
        for column, (busy, first, last) in enumerate(
            zip(self.busy(edges), firsts, lasts, strict=True)
        ):
            if first >= last:
                cells.append(Cell(0))
                continue
            if last - first > 1:
                ends = np.minimum(self.end[first:last], edges[column + 1])
                first += int((ends - np.maximum(self.start[first:last], edges[column])).argmax())
            cells.append(Cell(max(busy, 1e-9), int(self.events[first])))
        return cells

    def nearest(self, time: int) -> int:
        after = int(np.searchsorted(self.start, time, "right"))
        places = [place for place in (after - 1, after) if 0 <= place < len(self.events)]
        best = min(places, key=lambda p: max(self.start[p] - time, time - self.end[p], 0))
        return int(self.events[best])


def _gpu_lanes(trace: Trace, events: Array, named: bool) -> Iterator[tuple[str, Array]]:
    gpus = {device.id: device.gpu for device in trace.info.devices}
    devices = groups(trace.device, events)
    for device, own in devices:
        gpu = gpus.get(device)
        prefix = f"dev {device % PROCESS_STRIDE} " if gpu is None else f"GPU {gpu} "
        prefix *= named or len(devices) > 1
        kernels = trace.kind[own] == KERNEL
        for stream, part in groups(trace.stream, own[kernels]):
            yield f"{prefix}stream {stream}", part
        if not kernels.all():
            yield f"{prefix}copies", own[~kernels]


def _depths(trace: Trace, ranges: Array) -> Array:
    """For each range, the first level at which it overlaps no earlier one."""
    depths, ends = [], [0] * _DEEPEST_RANGE
    for start, end in zip(trace.start[ranges].tolist(), trace.end[ranges].tolist(), strict=True):
        depth = next((n for n, taken in enumerate(ends) if taken <= start), _DEEPEST_RANGE - 1)
        ends[depth] = max(ends[depth], end)
        depths.append(depth)
    return np.array(depths)


def _host_lanes(trace: Trace, events: Array) -> Iterator[tuple[str, Array]]:
    for thread, own in groups(trace.stream, events):
        ranges = own[trace.kind[own] == RANGE]
        depths = _depths(trace, ranges)
        for depth in np.unique(depths).tolist():
            yield f"tid {thread} NVTX" + f" {depth + 1}" * bool(depth), ranges[depths == depth]
        if len(ranges) < len(own):
            yield f"tid {thread} calls", own[trace.kind[own] == CALL]


def split_into_lanes(trace: Trace, pids: Sequence[int] = ()) -> list[Lane]:
    """For each process and GPU, a lane for each stream's kernels and one for copies and memsets.

    Those of every GPU come first, to be compared; then each thread's ranges and calls.
    """
    several, lanes, host_lanes = len(pids) > 1, [], []
    for place, own in groups(trace.device // PROCESS_STRIDE, np.arange(len(trace))):
        prefix, on_gpu = f"{pids[place]} " if several else "", trace.kind[own] < CALL
        for label, events in _gpu_lanes(trace, own[on_gpu], several):
            lanes.append(Lane(prefix + label, events, trace))
        for label, events in _host_lanes(trace, own[~on_gpu]):
            host_lanes.append(Lane(prefix + label, events, trace))
    return lanes + host_lanes
