"""Chooses the lanes to draw when they do not all fit."""

from bisect import bisect_left
from itertools import pairwise

from gputop_tui.profile.timeline.lanes import TimelineLane
from gputop_tui.profile.timeline.view import TraceView


def _is_relevant(view: TraceView, lane: TimelineLane) -> bool:
    """Return whether a lane has something on screen, and is not another process's thread."""
    is_ours = not lane.on_host or lane.process_number == view.lane.process_number
    return lane is view.lane or (is_ours and lane.overlaps(view.start_ns, view.end_ns))


def _fills_screen(view: TraceView, lane: TimelineLane) -> bool:
    start, end = view.interval(lane.nearest(view.start_ns))
    return start <= view.start_ns and end >= view.end_ns


def _is_outer(view: TraceView, lane: TimelineLane, below: TimelineLane) -> bool:
    """Return whether a lane is one bar across the screen, and so is the next level inside it."""
    is_nested = (lane.kind, lane.device_and_stream) == (below.kind, below.device_and_stream)
    is_candidate = lane.on_host and is_nested and lane is not view.lane
    return is_candidate and _fills_screen(view, lane) and _fills_screen(view, below)


class LaneWindow:
    """Scrolls through the lanes with the selection, and keeps the GPU's in sight."""

    def __init__(self) -> None:
        self._top = 0

    def choose(self, view: TraceView, rows: int) -> list[int]:
        """Return the numbers of the lanes to draw. Empty ones give way first, then outer ones."""
        lanes = view.lanes
        if (excess := len(lanes) - rows) <= 0:
            return list(range(len(lanes)))
        relevant = [n for n, lane in enumerate(lanes) if _is_relevant(view, lane)]
        empty = sorted(set(range(len(lanes))).difference(relevant), reverse=True)
        outer = [n for n, pair in enumerate(pairwise(lanes)) if _is_outer(view, *pair)]
        pinned = self._pin_gpu_lanes(view, relevant, rows)
        hidden = [n for n in dict.fromkeys((*empty, *outer)) if n not in pinned][:excess]
        numbers = sorted(set(range(len(lanes))).difference(hidden, pinned))
        rows -= len(pinned)
        selected = numbers.index(view.lane_number)
        top = min(bisect_left(numbers, self._top), selected, max(0, len(numbers) - rows))
        top = max(top, selected - rows + 1)
        self._top = numbers[top] if top > 0 else 0
        return sorted((*pinned, *numbers[top : top + rows]))

    @staticmethod
    def _pin_gpu_lanes(view: TraceView, relevant: list[int], rows: int) -> list[int]:
        """Return the busiest lanes of the GPU, for up to half the rows, if the host's is chosen."""
        if not view.lane.on_host:
            return []
        on_gpu = [n for n, lane in enumerate(view.lanes) if lane.on_gpu]
        on_gpu.sort(key=lambda n: -view.lanes[n].busy_ns)
        return ([n for n in on_gpu if n in relevant] or on_gpu[:1])[: rows // 2]
