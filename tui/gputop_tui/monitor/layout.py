"""Shares the screen's rows among the panes."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from gputop_tui.charts import MIN_CHART_HEIGHT

_MAX_CHART_HEIGHT = 16
_HOST_CHART_HEIGHTS = range(5, 8)
_MAX_EVENT_ROWS = 5


class PaneHeights(NamedTuple):
    gpus: int
    processes: int
    capture: int


def allocate_rows(rows: int, gpus: int, processes: int, capturing: bool) -> PaneHeights:
    """Lists that do not fit scroll, and rows to spare become charts under each GPU."""
    reserved = min(max(rows * 2 // 5, 13), rows - 5) if capturing else min(3, rows // 5)
    room = rows - max(reserved, 0)
    want_gpus, want_processes = 1 + max(gpus, 1), 2 + max(processes, 1)
    for_gpus = max(2, min(want_gpus, max(room - want_processes, room // 2), room - 3))
    for_processes = max(0, min(want_processes, room - for_gpus))
    most = (
        min(rows // 6, rows * 2 // 5 - for_gpus - for_processes + 1) if capturing else rows * 2 // 5
    )
    spare = min(room - for_gpus - for_processes, most)
    chart = min(_MAX_CHART_HEIGHT, spare // max(gpus, 1))
    if gpus and chart >= MIN_CHART_HEIGHT:
        for_gpus += chart * gpus
    return PaneHeights(for_gpus, for_processes, max(0, rows - for_gpus - for_processes))


class LayoutRequest(NamedTuple):
    gpus: int
    charts: Sequence[int]  # the heights that the GPUs' graphs could take, the best first
    processes: int
    events: int
    capturing: bool


def _heights_with_capture(
    rows: int, wants: LayoutRequest, shown: Collection[str]
) -> tuple[int, ...]:
    gpus, processes, _ = allocate_rows(rows, wants.gpus, wants.processes, True)
    gpus, processes = gpus * ("gpus" in shown), processes * ("processes" in shown)
    return gpus, 0, processes, 0, max(0, rows - gpus - processes)


def allocate_pane_heights(
    rows: int, wants: LayoutRequest, shown: Collection[str]
) -> tuple[int, ...]:
    """The heights of the panes, in the order of config.PANES."""
    if wants.capturing:
        return _heights_with_capture(rows, wants, shown)
    host = int("host" in shown and rows >= 16)
    events = 2 * ("events" in shown and rows >= 18 and wants.events > 0)
    want_gpus = (1 + max(wants.gpus, 1)) * ("gpus" in shown)
    want_processes = (2 + max(wants.processes, 1)) * ("processes" in shown)
    room = rows - host - events
    timeline = 2 * ("timeline" in shown and room - 2 >= want_gpus + want_processes)
    room -= timeline
    gpus = min(want_gpus, max(room - want_processes, min(room * 3 // 5, room - 3), min(room, 2)))
    # A few rows are kept for jobs to come, so that the graphs hold still.
    spare = max(0, room - gpus - max(want_processes, 7 * bool(want_processes)))
    if events:
        more = min(spare // 4, min(wants.events, _MAX_EVENT_ROWS) - 1)
        events, spare = events + more, spare - more
    for_host = min(_HOST_CHART_HEIGHTS[-1], spare // 3) if host and gpus else host * min(spare, 12)
    kept = for_host * (for_host >= _HOST_CHART_HEIGHTS[0])
    charts = next((height for height in wants.charts if height <= spare - kept), 0) * bool(gpus)
    for_host = min(max(_HOST_CHART_HEIGHTS[-1], kept), spare - charts)
    host += for_host * (host and for_host >= _HOST_CHART_HEIGHTS[0])
    rest = max(0, rows - gpus - charts - host - events - timeline)
    if want_processes:
        return gpus + charts, host, rest, events, timeline
    return gpus + charts + rest, host, 0, events, timeline
