"""Divides the screen's rows among the monitor's panes."""

from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import NamedTuple

from gputop_tui.monitor.charts import MIN_CHART_HEIGHT

_MAX_CHART_HEIGHT = 16
_MIN_HOST_CHART_HEIGHT = 5
_MAX_HOST_CHART_HEIGHT = 7
_MAX_EVENT_ROWS = 5
_MIN_CAPTURE_HEIGHT = 13
_MIN_ROWS_FOR_BOTH = 32  # the GPUs, and a whole finding under its timeline
_MIN_ROWS_WITH_CHOSEN_PROCESS = 19
_MIN_PROCESSES_HEIGHT = 3  # the header and one row
_STEADY_PROCESSES_HEIGHT = 7  # kept free for jobs to come, so that the charts hold still


class CaptureState(Enum):
    """What the lower part of the screen holds."""

    NONE = auto()
    OPEN = auto()  # a trace, while a list has the keys
    UNDER_WAY = auto()  # a capture's progress or failure, or live kernels
    BEING_READ = auto()  # a trace or live kernels, which have the keys


class LayoutRequest(NamedTuple):
    """How many rows each list has, and what else asks for space."""

    gpus: int
    chart_heights: Sequence[int]  # that the GPUs' charts could take, the best first
    processes: int
    events: int
    capture: CaptureState


class PaneHeights(NamedTuple):
    """The height of each pane, from the top down. 0 hides it."""

    gpus: int
    host: int
    processes: int
    events: int
    timeline: int


def allocate_pane_heights(rows: int, request: LayoutRequest, shown: Collection[str]) -> PaneHeights:
    """Divide `rows` among the panes named in `shown`. Lists scroll; free rows become charts."""
    if request.capture is CaptureState.NONE:
        return _allocate_without_capture(rows, request, shown)
    if rows < _MIN_ROWS_FOR_BOTH:  # then what has the keys gets the room
        if request.capture is CaptureState.BEING_READ:
            has_room = "processes" in shown and rows >= _MIN_ROWS_WITH_CHOSEN_PROCESS
            processes = _MIN_PROCESSES_HEIGHT if has_room else 0
            return PaneHeights(0, 0, processes, events=0, timeline=rows - processes)
        lists = 1 + request.gpus + 2 + request.processes
        if request.capture is CaptureState.OPEN and lists > rows - _MIN_CAPTURE_HEIGHT:
            return _allocate_without_capture(rows, request, set(shown) - {"timeline"})
    return _allocate_with_capture(rows, request, shown)


def _allocate_with_capture(
    rows: int, request: LayoutRequest, shown: Collection[str]
) -> PaneHeights:
    lists = rows - max(0, min(max(rows * 2 // 5, _MIN_CAPTURE_HEIGHT), rows - 5))
    wanted_processes = 2 + max(request.processes, 1)
    max_gpus = min(max(lists - wanted_processes, lists // 2), lists - _MIN_PROCESSES_HEIGHT)
    gpus = max(2, min(1 + max(request.gpus, 1), max_gpus))
    processes = max(0, min(wanted_processes, lists - gpus))
    free = min(min(lists, rows * 2 // 5 + 1) - gpus - processes, rows // 6)
    if (chart := min(_MAX_CHART_HEIGHT, free // max(request.gpus, 1))) >= MIN_CHART_HEIGHT:
        gpus += chart * request.gpus
    gpus = gpus if "gpus" in shown else 0
    processes = processes if "processes" in shown else 0
    return PaneHeights(gpus, 0, processes, events=0, timeline=max(0, rows - gpus - processes))


def _allocate_without_capture(
    rows: int, request: LayoutRequest, shown: Collection[str]
) -> PaneHeights:
    # First each pane gets what its text needs.
    host = 1 if "host" in shown and rows >= 16 else 0
    events = 2 if "events" in shown and rows >= 18 and request.events else 0
    wanted_gpus = 1 + max(request.gpus, 1) if "gpus" in shown else 0
    wanted_processes = 2 + max(request.processes, 1) if "processes" in shown else 0
    lists = rows - host - events
    timeline = 2 if "timeline" in shown and lists - 2 >= wanted_gpus + wanted_processes else 0
    lists -= timeline
    gpu_share = min(lists * 3 // 5, lists - _MIN_PROCESSES_HEIGHT)
    gpus = min(wanted_gpus, max(lists - wanted_processes, gpu_share, min(lists, 2)))
    reserved = max(wanted_processes, _STEADY_PROCESSES_HEIGHT) if wanted_processes else 0
    free = max(0, lists - gpus - reserved)

    # The free rows go to more events, the GPUs' charts and the host's charts.
    if events:
        more = min(free // 4, min(request.events, _MAX_EVENT_ROWS) - 1)
        events += more
        free -= more
    host_share = min(free // 3, _MAX_HOST_CHART_HEIGHT) if gpus else min(free, 12)
    if not host or host_share < _MIN_HOST_CHART_HEIGHT:
        host_share = 0
    fitting = (height for height in request.chart_heights if height <= free - host_share)
    charts = next(fitting, 0) if gpus else 0
    host_charts = min(max(_MAX_HOST_CHART_HEIGHT, host_share), free - charts)
    if host and host_charts >= _MIN_HOST_CHART_HEIGHT:
        host += host_charts

    rest = max(0, rows - gpus - charts - host - events - timeline)
    if wanted_processes:
        return PaneHeights(gpus + charts, host, rest, events, timeline)
    return PaneHeights(gpus + charts + rest, host, 0, events, timeline)
