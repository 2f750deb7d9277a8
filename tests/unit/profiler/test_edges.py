import numpy as np

from gputop.profiler.agent.edges import WindowEdgeFilter
from gputop.profiler.agent.records import RECORD_DTYPE


def records(*rows):
    made = np.zeros(len(rows), RECORD_DTYPE)
    for field, values in zip(
        ("start", "end", "graph", "node"), zip(*rows, strict=True), strict=True
    ):
        made[field] = values
    return made


def starts(edges, made, window_start=0, window_end=100):
    batches = [edges.filter_valid(made, window_start, window_end), *edges.flush()]
    return sorted(np.concatenate(batches)["start"].tolist())


def test_overwritten_ends_of_a_graphs_last_launch_are_removed():
    edges = WindowEdgeFilter(leftovers=False)
    made = records((80, 85, 1, 0), (85, 90, 1, 1), (95, 99, 1, 0), (99, 9000, 1, 1))
    assert starts(edges, made) == [80, 85, 95]
    assert edges.removed == 1


def test_queued_launches_are_kept_up_to_the_last_with_no_hole_after_it():
    edges = WindowEdgeFilter(leftovers=False)
    earlier = [(110, 115, 1, 0), (115, 120, 1, 1), (120, 125, 0, 0)]
    last = [(130, 9000, 1, 0), (135, 9005, 1, 1), (140, 145, 0, 0)]
    assert starts(edges, records(*last, *earlier)) == [110, 115, 120]
    assert edges.removed == 3


def test_eager_kernels_that_end_after_the_window_are_kept():
    edges = WindowEdgeFilter(leftovers=False)
    assert starts(edges, records((10, 20, 1, 0), (90, 500, 0, 0), (500, 900, 0, 0))) == [
        10,
        90,
        500,
    ]
    assert edges.removed == 0


def test_an_earlier_captures_graph_nodes_are_not_counted():
    made = records((5, 60, 1, 0), (55, 58, 1, 0))
    assert starts(WindowEdgeFilter(leftovers=True), made, window_start=50) == [55]
    assert starts(WindowEdgeFilter(leftovers=False), made, window_start=50) == [5, 55]


def test_nor_are_those_that_cupti_hands_over_captures_later():
    made = records((5, 5_000_000_060, 1, 0), (5_000_000_055, 5_000_000_058, 1, 0))
    assert len(WindowEdgeFilter(leftovers=False).filter_valid(made, 5_000_000_000, 0)) == 1
