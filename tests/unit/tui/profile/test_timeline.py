"""The timeline's lanes, links and drawing, without a screen."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from gputop.model.trace import EventKind
from gputop_tui.profile.kernel_format import format_kernel_name
from gputop_tui.profile.tabs import Tab
from gputop_tui.profile.tabs.report_pane import tab_blocks
from gputop_tui.profile.timeline import paint
from gputop_tui.profile.timeline.view import TraceView
from tests.support.traces import EPOCH, captured, in_a_row, launched


def text(row):
    return "".join(part for part, _ in row)


def make_view(events, colours=None):
    view = TraceView([captured(events)], {} if colours is None else colours, 80)
    view.fit()
    return view


def test_wide_kernels_are_named_and_gaps_are_blank():
    view = make_view([("gemm", 0, 10000), ("softmax", 30000, 10000)])
    (row,) = paint.lane_rows(view, view.lanes[0], 40, 1)
    assert text(row) == "▏gemm" + " " * 25 + "▏softmax  "
    assert [bool(style.reverse) for _, style in row] == [True] * 10 + [False] * 20 + [True] * 10


def test_where_many_share_a_cell_its_height_is_how_busy_it_was():
    events = [("k", n * 100, 25 if n < 200 else 75) for n in range(400)] + [("k", 39999, 1)]
    view = make_view(events)
    assert text(paint.lane_rows(view, view.lanes[0], 4, 1)[0]) == "▂▂▆▆"


def test_the_overview_of_one_burst_of_work_spans_the_whole_window():
    def overview(**info):
        burst = in_a_row(["k"] * 100, 10**6)
        view = TraceView([captured(burst, start_ns=EPOCH - 10**8, **info)], {}, 80)
        view.zoom(1000)
        view.centre_on(0)
        return text(paint.overview_row(view, 24))

    assert overview(cupti_attached=True) == "····[]██" + " " * 16
    assert overview(cupti_attached=True, unfinished=True) == "·" * 12 + "[]" + "█" * 10
    assert overview() == "[]" + "█" * 22  # another profiler's window says nothing of the GPU


def test_a_long_graph_leads_with_its_costliest_nodes():
    def titles_and_numbers(nodes):
        events = [(f"k{n}", n * 1000, 100 + n * 7 % 20, {"graph": 2, "node": n}) for n in nodes]
        view = make_view([(*e[:3], e[3] | {"correlation": 1}) for e in events])
        tables = tab_blocks(view, Tab.GRAPHS)
        return {table.title: [row.cells[0] for row in table.rows] for table in tables[1:]}

    assert titles_and_numbers(range(1, 21)) == {
        "Costliest nodes of graph 2": ["17", "14", "11", "8", "5"],
        "Graph 2": [str(n) for n in range(1, 21)],
    }
    assert list(titles_and_numbers(range(1, 11))) == ["Graph 2"]


def test_a_kernel_keeps_its_colour_between_captures():
    colours = {}
    first = make_view([("a", 0, 9), ("b", 10, 1)], colours)
    before = paint.event_styles(first, "a"), paint.event_styles(first, "b")
    second = make_view([("b", 0, 9), ("a", 10, 1)], colours)
    assert (paint.event_styles(second, "a"), paint.event_styles(second, "b")) == before
    assert before[0] != before[1]


def test_names_wrap_between_words():
    view = make_view([("add_source", 0, 10000)])
    rows = paint.lane_rows(view, view.lanes[0], 10, 2)
    assert [text(row).strip("▏ ") for row in rows] == ["add_", "source"]


def test_names_that_differ_only_in_the_middle_can_be_told_apart():
    names = [f"sm90_xmma_gemm_f32_{way}_tilesize128_execute_segment_cublas" for way in ("nn", "tn")]
    totals = make_view([(name, 0, 1) for name in names]).report.kernels
    cells = [format_kernel_name(total, totals, 32)[0] for total in totals]
    assert [cell[:12] for cell in cells] == ["sm90_xmm…nn_", "sm90_xmm…tn_"]


def test_lanes_are_streams_then_copies_for_each_gpu():
    view = make_view(
        [
            ("a", 0, 1, {"stream": 9}),
            ("a", 1, 1),
            ("c", 2, 1, {"kind": EventKind.COPY}),
            ("a", 3, 1, {"device": 1}),
        ]
    )
    labels = ["GPU 3 stream 7", "GPU 3 stream 9", "GPU 3 copies", "dev 1 stream 7"]
    assert [lane.label for lane in view.lanes] == labels


MOVES = st.sampled_from(
    [("zoom", 8), ("zoom", 0.3), ("pan", 0.9), ("pan", -2), ("step", 1), ("step", -1),
     ("change_lane", 1), ("change_lane", -1), ("search", "a"), ("search", "none")]
)  # fmt: skip
EVENT = st.tuples(
    st.sampled_from(["a", "b" * 50, "模型"]),
    st.integers(0, 10**7),
    st.integers(0, 10**6),
    st.fixed_dictionaries({"stream": st.integers(0, 2)}),
)


@given(st.lists(EVENT, min_size=1), st.lists(MOVES), st.integers(2, 200), st.integers(1, 4))
def test_any_walk_stays_inside_the_capture_and_draws_every_visible_event(
    events, moves, width, height
):
    view = make_view(events)
    for method, argument in moves:
        getattr(view, method)(argument)
    assert 0 <= view.start_ns < view.end_ns <= view.length_ns
    assert len(text(paint.overview_row(view, width))) == width
    assert len(text(paint.ruler_row(view, width))) <= width
    assert len(paint.marker_text(view, width)) <= width
    for lane in view.lanes:
        assert {len(row) for row in paint.lane_rows(view, lane, width, height)} == {width}
        inside = (lane.end > view.start_ns) & (lane.start < view.end_ns)
        _, drawn = lane.bin_events(view.column_edges(width))
        assert np.any(drawn >= 0) or not np.any(inside & (lane.end > lane.start))


def test_nested_ranges_get_a_lane_each_and_keep_their_names():
    ranges = [("epoch 3 (train)", 0, 9000), ("aten::mm, seq = 1", 100, 4000), ("loss", 5000, 3000)]
    view = make_view(
        [("gemm", 50, 500), *((*r, {"kind": EventKind.RANGE, "stream": 12}) for r in ranges)]
    )
    assert [lane.label for lane in view.lanes] == ["stream 7", "tid 12 ranges", "tid 12 ranges 2"]
    assert "aten::mm, seq = 1" in text(paint.lane_rows(view, view.lanes[2], 80, 1)[0])
    assert view.report.kernel_count == 1


def test_a_call_is_linked_only_within_its_process():
    def process(pid, kernel):
        call = "cuLaunchKernel", pid, 10, {"kind": EventKind.CALL, "correlation": 1, "stream": pid}
        return captured([call, (kernel, 500 + pid, 100, {"correlation": 1})], pid=pid)

    view = TraceView([process(1, "gemm"), process(2, "softmax")], {}, 80)
    assert [[view.name_of(e) for e in view.links.linked_events(call)] for call in (0, 1)] == [
        ["gemm"],
        ["softmax"],
    ]
    assert [lane.label for lane in view.lanes][:2] == ["1 GPU 3 stream 7", "2 GPU 3 stream 7"]


def test_operators_nest_and_link_to_their_kernels():
    scopes = [("aten::linear", 0, 30_000), ("aten::mm", 4000, 9000)]
    operators = [(*scope, {"kind": EventKind.OPERATOR, "stream": 1}) for scope in scopes]
    view = make_view(operators + launched("gemm", 5, 20, 10))
    labels = [lane.label for lane in view.lanes]
    assert labels == ["stream 7", "tid 1 ops", "tid 1 ops 2", "tid 1 calls"]
    (call,) = view.links.linked_events(view.selected)
    assert view.trace.kind[call] == EventKind.CALL
    enclosing = view.links.enclosing_scopes(call)
    assert list(map(view.name_of, enclosing)) == ["aten::linear", "aten::mm"]
    assert view.links.linked_events(0).tolist() == [view.selected]
    assert paint.marker_text(view, 30, call) == "     ◆" + "·" * 14 + "└────────┘"
