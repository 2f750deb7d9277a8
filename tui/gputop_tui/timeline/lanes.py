"""A trace's events in lanes, and what each screen column of a lane holds."""

from dataclasses import dataclass

import numpy as np

from gputop.analysis.busy import merge
from gputop.model.trace import KERNEL, Array, Trace


@dataclass(frozen=True)
class Cell:
    busy: float  # the part of the column's time that had work
    event: int | None = None  # the event that took most of it


class Lane:
    """Times are nanoseconds from the trace's first event."""

    def __init__(self, label: str, events: Array, trace: Trace) -> None:
        self.label, self.events = label, events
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


def split_into_lanes(trace: Trace) -> list[Lane]:
    """For each GPU, a lane for each stream's kernels, then one for copies and memsets."""
    gpus = {device.id: device.gpu for device in trace.info.devices}
    devices = np.unique(trace.device).tolist()
    lanes = []
    for device in devices:
        gpu = gpus.get(device)
        prefix = "" if len(devices) == 1 else f"dev {device} " if gpu is None else f"GPU {gpu} "
        own = trace.device == device
        kernels = np.flatnonzero(own & (trace.kind == KERNEL))
        kernels = kernels[np.argsort(trace.stream[kernels], kind="stable")]
        streams, firsts = np.unique(trace.stream[kernels], return_index=True)
        for stream, events in zip(streams.tolist(), np.split(kernels, firsts[1:]), strict=False):
            lanes.append(Lane(f"{prefix}stream {stream}", events, trace))
        if len(copies := np.flatnonzero(own & (trace.kind != KERNEL))):
            lanes.append(Lane(f"{prefix}copies", copies, trace))
    return lanes
