from itertools import product

import pytest

from gputop.model.config import PANES
from gputop_tui.monitor.layout import LayoutRequest, allocate_pane_heights


@pytest.mark.parametrize("has_capture", [False, True])
def test_the_panes_fill_the_screen_and_both_lists_keep_a_row(has_capture):
    cases = product(range(8, 80), range(17), (0, 1, 9, 2000), (0, 1, 1000))
    for rows, gpus, processes, events in cases:
        charts = [gpus * height for height in range(18, 3, -1) if gpus]
        request = LayoutRequest(gpus, charts, processes, events, has_capture)
        heights = allocate_pane_heights(rows, request, PANES)
        assert sum(heights) == rows
        assert heights.gpus >= 2
        assert heights.processes >= 3
        assert not has_capture or heights.timeline >= min(12, rows - 5)
