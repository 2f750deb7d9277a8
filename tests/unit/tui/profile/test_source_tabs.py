"""The Lines and Flame tabs, their marks in the timeline, and lines of source elsewhere."""

from contextlib import asynccontextmanager
from dataclasses import replace

import pytest

from gputop.formats.chrome.writer import save_trace
from gputop.model.trace import EventKind
from gputop_tui.profile.tabs.source_pane import explain_no_stacks
from gputop_tui.profile.timeline import paint
from gputop_tui.profile.timeline.selection import selection_details, selection_summary
from gputop_tui.profile.timeline.view import TraceView
from tests.integration.tui.driver import open_app
from tests.support.source_traces import GEMM, GEMM_BACKWARD, LOSS_TEXT, llama_training

LOADER_LINE = "train.py:17 in Corpus.__getitem__  return tokenizer(self.texts[index])"
MLP_LINE = "modeling_llama.py:176 in LlamaMLP.forward"


@pytest.fixture
def open_viewer(tmp_path):
    @asynccontextmanager
    async def opened(trace=None, size=(80, 24), **settings):
        save_trace(trace or llama_training(), tmp_path / "train.json")
        async with open_app(size, files=(tmp_path / "train.json",), **settings) as user:
            await user.sees(" 4 Findings" if size[0] < 80 else "Timeline")
            await user.pilot.pause()
            yield user, user.app.screen.traces.view

    return opened


def marked_us(view):
    return int((view.trace.end - view.trace.start)[view.marks.events].sum()) / 1000


def test_a_kernel_gives_its_line_operator_module_pass_and_stack():
    view = TraceView([llama_training()], {}, 80)
    view.select(int(view.calls_of(GEMM_BACKWARD)[1]))
    assert selection_summary(view)[:4] == ["2 ms", "train.py:41 in main", "aten::mm", "backward"]
    fields = dict(selection_details(view).fields)
    assert fields["Line"] == f"train.py:41 in main\n{LOSS_TEXT}"
    assert fields["Operator"] == "aten::mm  float32  8192×1024, 1024×2816"
    assert (fields["Module"], fields["Pass"]) == ("Linear in LlamaMLP", "backward")
    assert [line for line in fields["Stack"].splitlines() if not line.startswith("    ")][-3:] == [
        "  … 2 framework frames, calling LlamaMLP",
        MLP_LINE,
        "  … 3 framework frames, calling Linear",
    ]
    view.select(int(view.calls_of(GEMM)[0]))
    assert dict(selection_details(view).fields)["Pass"] == "forward"
    view.select(int(view.calls_of("multi_tensor_apply_kernel")[0]))
    assert not {"Pass", "Module"} & dict(selection_details(view).fields).keys()


def test_a_sample_gives_its_stack():
    view = TraceView([llama_training()], {}, 80)
    view.select(int((view.trace.kind == EventKind.FRAME).argmax()))
    assert dict(selection_details(view).fields)["Stack"].splitlines()[2:] == [
        "train.py:39 in main",
        "    for batch in loader:",
        "  … 1 framework frame",
        "train.py:17 in Corpus.__getitem__",
        "    return tokenizer(self.texts[index])",
    ]


def test_marks_show_without_colour_even_beside_longer_kernels():
    view = TraceView([llama_training(load_us=0)], {}, 80)
    view.mark("nccl", [origin for origin in view.origins if not origin.line])
    view.fit()
    (row,) = paint.lane_rows(view, view.lanes[0], 16, 1)
    assert "".join(glyph for glyph, _ in row) == "░░░▁" * 4


def test_a_trace_without_stacks_says_why():
    trace = replace(llama_training(notes=("Python 3.99 is unknown.",)), stack=None)
    text = explain_no_stacks(TraceView([trace], {}, 80))
    assert text == "This capture has no stacks.\nPython 3.99 is unknown."


async def test_every_row_marks_exactly_the_time_that_it_counts(open_viewer):
    async with open_viewer() as (user, view):
        await user.type("8")
        stops = user.app.screen.traces.panes[1]._page.stops
        folded = next(n for n, stop in enumerate(stops) if "other line" in stop.name)
        await user.type(*["down"] * folded, "enter")
        assert view.marks  # of the first line that was folded
        await user.type("home")
        marked = []
        for stop in user.app.screen.traces.panes[1]._page.stops:
            assert marked_us(view) == stop.source.gpu_us
            assert len(view.marks.events) == stop.source.launch_count
            assert view.selected in view.marks.events
            marked.append((view.marks.label, marked_us(view)))
            await user.type("down")
        assert marked[:2] == [("train.py:41 in main", 66000), (MLP_LINE, 25920)]
        others = ("(no stack)", 1160), ("(in no module)", 6000), ("aten::mm", 24000)
        assert set(others) < set(marked)


async def test_marks_are_stepped_through_and_end_with_esc_or_another_tab(open_viewer):
    async with open_viewer() as (user, view):
        await user.type("8", "down")
        await user.sees(f"32 marked: {MLP_LINE}", "░", 'main  loss = model(input_ids=batch["inp')
        events = view.marks.events.tolist()
        at = events.index(view.selected)
        await user.type("n", "1", "n", "n", "N")
        assert view.selected == events[(at + 2) % 32]
        await user.type("escape")
        await user.sees(LOADER_LINE, without=["marked", "░"])
        await user.type("8", "enter")
        await user.sees("self.up_proj(x))", "Backward  17.3 ms")
        await user.type("escape", "4")
        await user.sees("1. Waiting for data", LOADER_LINE, without=["marked"])


async def test_the_marked_row_follows_a_range_and_a_search(open_viewer):
    async with open_viewer() as (user, view):
        await user.type("8", "down", "1", "r")
        await user.sees(", busy ", f" 4 marked: {MLP_LINE}")
        assert marked_us(view) == 4320
        await user.type("8", "slash", *"q_proj", "enter")
        await user.sees("marked: modeling_llama.py:236", without=["optimizer", "MODULE"])
        assert "train.py:41" in user.screen.partition("SHARE")[2]


async def test_the_viewer_opens_on_the_lines_if_there_is_no_finding(open_viewer):
    async with open_viewer(llama_training(load_us=0), size=(200, 60)) as (user, view):
        assert not view.report.findings
        await user.sees(f"92%    66 ms    22 ms     44 ms  train.py:41 in main  {LOSS_TEXT}")


async def test_the_flame_graph_zooms_unfolds_and_reaches_narrow_bars(open_viewer):
    async with open_viewer(size=(80, 20)) as (user, view):
        await user.type("9", "right", "right")
        await user.sees("<0.1%  40 µs  train.py:40 in main  batch = batch.to(device)", "4 marked")
        await user.type("enter")
        await user.sees("▸train.py:40 in main", "Memcpy HtoD", without=["LlamaModel"])
        await user.type("escape", "left", "left", "end")
        await user.sees(f"22%  16 ms  {GEMM_BACKWARD}", "▸ampere", without=["all GPU time"])
        assert marked_us(view) == 16000
        await user.type("f")
        await user.sees("linear.py:134", "▸ampere")
        await user.type("f", "slash", *"addmm")
        await user.sees("0 matches")
        await user.type("ctrl+u", *"aten::mm", "enter", "n")
        await user.sees("6 matches", "17%  12 ms  aten::mm")


@pytest.mark.parametrize("size", [(80, 24), (200, 60)])
async def test_a_click_chooses_a_bar(open_viewer, size):
    async with open_viewer(size=size) as (user, view):
        await user.type("9")
        lines = (await user.sees("▏LlamaAttention")).splitlines()
        y = next(y for y, line in enumerate(lines) if "▏LlamaAttention" in line)
        await user.pilot.click(offset=(lines[y].index("▏LlamaAttention"), y))
        await user.sees("32 marked: LlamaAttention")
        assert marked_us(view) == 21600


@pytest.mark.parametrize("size", [(80, 24), (30, 8)])
async def test_both_tabs_draw_in_ascii_at_any_size(open_viewer, size):
    async with open_viewer(size=size, ascii_only=True) as (user, _):
        for key in ("8", "end", "z", "9", "end", "f", "right", "enter", "z", "escape", "1"):
            await user.type(key)
            assert user.screen.isascii()
            assert "?" not in user.screen.replace("? help", "")


async def test_a_capture_keeps_its_finding_in_sight_beside_its_lines():
    async with open_app((80, 24), demo=True) as user:
        await user.sees("slowing.py")
        await user.app.monitor.captures._add_and_show(TraceView([llama_training()], {}, 80))
        await user.sees("▸ 1. Waiting for data", LOADER_LINE)
        await user.type("8", "1")
        await user.sees("could save", LOADER_LINE, "66 ms  train.py:41 in main  loss = model(")
        await user.type("8", "tab")
        await user.until(lambda: user.app.monitor.gpus.active and not user.view.marks)
