from itertools import product

import pytest

from gputop.model.config import PANES
from gputop_tui.monitor.layout import CaptureState, LayoutRequest, allocate_pane_heights


@pytest.mark.parametrize("capture", [CaptureState.NONE, CaptureState.OPEN, CaptureState.UNDER_WAY])
def test_the_panes_fill_the_screen_and_both_lists_keep_a_row(capture):
    cases = product(range(8, 80), range(17), (0, 1, 9, 2000), (0, 1, 1000))
    for rows, gpus, processes, events in cases:
        charts = [gpus * height for height in range(18, 3, -1) if gpus]
        request = LayoutRequest(gpus, charts, processes, events, capture)
        heights = allocate_pane_heights(rows, request, PANES)
        assert sum(heights) == rows
        assert heights.gpus >= 2
        assert heights.processes >= 3
        if capture is CaptureState.UNDER_WAY or (capture is CaptureState.OPEN and rows >= 32):
            assert heights.timeline >= min(12, rows - 5)


def test_on_a_small_screen_what_has_the_keys_gets_the_room():
    def allocate(gpus, capture):
        return allocate_pane_heights(22, LayoutRequest(gpus, [], gpus, 0, capture), PANES)

    assert allocate(8, CaptureState.BEING_READ) == (0, 0, 3, 0, 19)
    many, few = allocate(8, CaptureState.OPEN), allocate(2, CaptureState.OPEN)
    assert (many.gpus, many.timeline, few.gpus, few.timeline) == (9, 0, 3, 15)
