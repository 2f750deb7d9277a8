"""The flame graph's layout, cursor, zoom and search, without a screen."""

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.source.flame import build_flame
from gputop_tui.profile.tabs.flame_graph import FlameGraph
from tests.support.source_traces import llama_training


def make_graph(all_frames=False):
    return FlameGraph(build_flame(TraceIndex(llama_training()), all_frames))


def spans(row):
    return [(bar.node.label, bar.start, bar.end) for bar in row]


def test_bars_are_as_wide_as_their_time_and_stand_under_their_callers():
    rows = make_graph().lay_out(180)  # a column for each 100 µs of a step
    assert spans(rows[1]) == [("train.py:58 in <module>", 0, 177), ("(no stack)", 177, 180)]
    assert spans(rows[4])[:2] == [("LlamaModel", 0, 120), ("Linear", 120, 165)]


def test_the_cursor_starts_on_the_costliest_line_and_comes_back_down_the_way_it_went_up():
    graph = make_graph()
    assert graph.chosen.label == "train.py:41 in main"
    graph.move_down(4)
    graph.move_across(1)
    graph.move_down(-99)
    assert graph.chosen is graph.root
    graph.move_down(6)
    assert graph.chosen.label == "LlamaAttention"


def test_a_zoom_gives_a_bar_the_width_and_ends_when_the_cursor_leaves_it():
    graph = make_graph()
    graph.move_down(4)
    graph.zoom_in()
    rows = graph.lay_out(108)
    assert spans(rows[6]) == [("LlamaMLP", 0, 108)]
    assert spans(rows[7]) == [("Linear", 0, 100), ("backward", 100, 105), ("aten::silu", 105, 108)]
    graph.move_down(-1)
    assert (graph.zoomed, graph.zoom_out()) == (graph.root, False)


def test_the_choice_and_the_zoom_outlast_folding():
    folded, unfolded = make_graph(), make_graph(all_frames=True)
    folded.search("llamaattention")
    folded.zoom_in()
    unfolded.take_place_of(folded)
    assert (unfolded.zoomed.label, unfolded.chosen.label) == ("LlamaAttention",) * 2
    unfolded.search("Q_PROJ")  # it is in the source alone
    assert unfolded.chosen.label == "modeling_llama.py:236 in LlamaAttention.forward"
    (again := make_graph()).take_place_of(unfolded)
    assert again.chosen.label == "LlamaAttention"
