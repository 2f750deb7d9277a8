import numpy as np
import pytest

from gputop.model.trace import EventKind, concat_column
from gputop.profiler.agent.decode import (
    RECORD_DTYPE,
    RangeMatcher,
    RecordDecoder,
    WindowEdgeFilter,
    split_records,
)
from gputop.profiler.agent.shared_memory import RecordKind

# The first is also a value of EventKind.
NO_EVENTS = RecordKind.RANGE_END, RecordKind.NODE
UNKNOWN_KINDS = [max(RecordKind) + 1, 255]


def records_of_kinds(*rows):
    """Build records from (kind, time) pairs."""
    made = np.zeros(len(rows), RECORD_DTYPE)
    made["kind"] = [kind for kind, _ in rows]
    made["start"] = made["end"] = [time for _, time in rows]
    return made


@pytest.mark.parametrize("unknown", UNKNOWN_KINDS)
def test_only_a_range_end_ends_a_range(unknown):
    made = records_of_kinds((RecordKind.RANGE_BEGIN, 10), (unknown, 20), (RecordKind.RANGE_END, 90))
    (ranges,) = RangeMatcher().match(made)
    assert ranges[["start", "end"]].tolist() == [(10, 90)]


@pytest.mark.parametrize("unknown", UNKNOWN_KINDS)
def test_a_record_of_an_unknown_kind_is_dropped(unknown):
    made = records_of_kinds((unknown, 0), *((kind, 0) for kind in RecordKind))
    assert [part["kind"].tolist() for part in split_records(made)] == [
        [RecordKind.KERNEL, RecordKind.COPY, RecordKind.MEMSET],
        [RecordKind.CALL],
        [RecordKind.RANGE_BEGIN, RecordKind.RANGE_END],
        [RecordKind.SAMPLE],
        [RecordKind.NODE],
    ]


def test_each_record_kind_becomes_its_event_kind():
    made = records_of_kinds(*((kind, 0) for kind in RecordKind if kind not in NO_EVENTS))
    chunk = RecordDecoder(lambda _: b"name").decode(made)
    kinds = concat_column([chunk.columns, chunk.host], "kind").tolist()
    assert [EventKind(kind).name for kind in kinds] == [
        "KERNEL",
        "COPY",
        "MEMSET",
        "CALL",
        "RANGE",
        "FRAME",
    ]


@pytest.mark.parametrize("kind", [*NO_EVENTS, *UNKNOWN_KINDS])
def test_other_kinds_never_become_events(kind):
    with pytest.raises(KeyError):
        RecordDecoder(lambda _: b"name").decode(records_of_kinds((kind, 0)))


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
    edges = WindowEdgeFilter(has_stale_records=False)
    made = records((80, 85, 1, 0), (85, 90, 1, 1), (95, 99, 1, 0), (99, 9000, 1, 1))
    assert starts(edges, made) == [80, 85, 95]
    assert edges.removed == 1


def test_queued_launches_are_kept_up_to_the_last_with_no_hole_after_it():
    edges = WindowEdgeFilter(has_stale_records=False)
    earlier = [(110, 115, 1, 0), (115, 120, 1, 1), (120, 125, 0, 0)]
    last = [(130, 9000, 1, 0), (135, 9005, 1, 1), (140, 145, 0, 0)]
    assert starts(edges, records(*last, *earlier)) == [110, 115, 120]
    assert edges.removed == 3


def test_eager_kernels_that_end_after_the_window_are_kept():
    edges = WindowEdgeFilter(has_stale_records=False)
    assert starts(edges, records((10, 20, 1, 0), (90, 500, 0, 0), (500, 900, 0, 0))) == [
        10,
        90,
        500,
    ]
    assert edges.removed == 0


def test_an_earlier_captures_graph_nodes_are_not_counted():
    made = records((5, 60, 1, 0), (55, 58, 1, 0))
    assert starts(WindowEdgeFilter(has_stale_records=True), made, window_start=50) == [55]
    assert starts(WindowEdgeFilter(has_stale_records=False), made, window_start=50) == [5, 55]


def test_nor_are_those_that_cupti_hands_over_captures_later():
    made = records((5, 5_000_000_060, 1, 0), (5_000_000_055, 5_000_000_058, 1, 0))
    assert len(WindowEdgeFilter(has_stale_records=False).filter_valid(made, 5_000_000_000, 0)) == 1
