"""Shares the screen's rows among the panes."""

from typing import NamedTuple

_TALLEST_CHART = 16
_SHORTEST_CHART = 4


class Heights(NamedTuple):
    gpus: int
    processes: int
    capture: int


def share_rows(rows: int, gpus: int, processes: int, capturing: bool) -> Heights:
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
    chart = min(_TALLEST_CHART, spare // max(gpus, 1))
    if gpus and chart >= _SHORTEST_CHART:
        for_gpus += chart * gpus
    return Heights(for_gpus, for_processes, max(0, rows - for_gpus - for_processes))
