"""`gputop report` with --by, and with --format folded."""

import json
from dataclasses import replace

import pytest

from gputop.cli.main import main
from gputop.cli.output import console
from gputop.formats.chrome.writer import save_trace
from gputop.model.stacks import Frame, Operator, PackedSite, Site, StackTable
from tests.support.planted_sites import launches, module_call, user_line
from tests.support.source_traces import llama_training
from tests.support.traces import in_a_row, trace

ONE_LINE = StackTable((Frame("main", "/app/serve.py", 3),), (PackedSite((0,)),))
VIEWS = [("--by", by) for by in ("line", "module", "operator", "shape")] + [("--format", "folded")]


@pytest.fixture
def report(capfd, tmp_path):
    def run(recorded, *flags, status=0):
        save_trace(recorded, path := tmp_path / "trace.json")
        try:
            assert main(["report", str(path), *flags]) == status
        except SystemExit as stop:
            assert stop.code == status
        out, err = capfd.readouterr()
        return json.loads(out) if "--json" in flags else out + err

    return run


@pytest.mark.parametrize(
    ("by", "title", "first_row"),
    [
        ("line", "Lines", "92% 66 ms 22 ms 44 ms train.py:41 in main loss = model("),
        ("module", "Modules", "36% 25.9 ms 8.64 ms 17.3 ms LlamaMLP (Linear 93%)"),
        ("operator", "GPU time by operator", "72% 51.6 ms 17.2 ms 34.4 ms 40 30.6 aten::mm"),
        (
            "shape",
            "GPU time by operator and shapes",
            "33% 24 ms 8 ms 16 ms 16 31.5 aten::mm float32 8192×1024, 1024×2816",
        ),
    ],
)
def test_by_prints_one_table(report, by, title, first_row):
    _, table = report(llama_training(), "--by", by).split("\n\n")
    lines = [" ".join(line.split()) for line in table.splitlines()]
    assert (lines[0], lines[2][: len(first_row)]) == (title, first_row)


@pytest.mark.parametrize(
    ("by", "key"),
    [("line", "lines"), ("module", "modules"), ("operator", "shapes"), ("shape", "shapes")],
)
def test_as_json_the_rows_add_up_to_the_gpu_time(report, by, key):
    result = report(llama_training(), "--by", by, "--json")
    assert sum(row["gpu_us"] for row in result[key]) == result["gpu_time_us"] == 72_000


def test_folded_prints_nothing_but_stacks(report):
    lines = report(llama_training(), "--format", "folded").splitlines()
    assert sum(int(line.rpartition(" ")[2]) for line in lines) == 72_000
    assert lines[0] == "(no stack);ncclDevKernel_AllReduce_Sum_f32 1160"


def test_folded_goes_with_neither_json_nor_by(report):
    recorded, folded = llama_training(), ("--format", "folded")
    assert report(recorded, *folded, "--json", status=2)["error"]["code"] == "wrong_usage"
    assert "neither --json nor --by" in report(recorded, *folded, "--by", "line", status=2)


@pytest.mark.parametrize(
    ("view", "expected"),
    list(
        zip(VIEWS, ["+ 1 other line", "480 us", "640 us", "8192x2816", ";LlamaMLP;"], strict=True)
    ),
)
def test_ascii_replaces_units_and_signs(report, view, expected):
    text = report(llama_training(), *view, "--ascii")
    assert (text.isascii(), expected in text) == (True, True)


def named(text):
    """Return a trace in which every name, and a line's source, is this text."""
    frames = Frame(text, f"/home/ml/{text}.py", 3, text=text), module_call(text)
    return launches((Site(frames, Operator(text, ((2, 2),), text)), 5))


@pytest.mark.parametrize("view", VIEWS, ids=" ".join)
def test_control_characters_and_markup_stay_text(report, view):
    text = report(named("\x1b[2J\n[bold]{share}"), *view)
    assert ("\x1b" in text, "\n[bold]" in text) == (False, False)
    assert "\\x1b[2J" in text
    assert "[bold]{share}" in text


@pytest.fixture
def failure_codes(monkeypatch):
    """The codes of the failures that are printed as text, which does not show them."""
    codes, print_failure = [], console.print_failure

    def record(failure):
        codes.append(failure.code)
        print_failure(failure)

    monkeypatch.setattr(console, "print_failure", record)
    return codes


@pytest.mark.parametrize("view", VIEWS, ids=" ".join)
def test_a_trace_without_stacks_says_how_to_get_them(report, failure_codes, view):
    text = report(trace(in_a_row("abc")), *view, status=1)
    assert failure_codes == ["not_in_trace"]
    assert f"This trace has no {view[1].replace('folded', 'stack')}s." in text
    assert "with_stack=True" in text


def test_as_json_a_trace_without_stacks_has_empty_lists(report):
    result = report(trace(in_a_row("abc")), "--by", "line", "--json")
    assert result["lines"] == result["modules"] == result["shapes"] == []


def test_a_capture_says_why_it_has_no_stacks(report):
    recorded = trace(in_a_row("abc"), cupti_version=130000, notes=("Its Python is too old.",))
    assert "Its Python is too old." in report(recorded, "--by", "line", status=1)


def test_operators_without_shapes_need_the_flag_only_for_shapes(report):
    recorded = launches((Site((user_line(1),), Operator("aten::mm")), 5))
    assert "aten::mm" in report(recorded, "--by", "operator")
    assert "gputop capture --shapes" in report(recorded, "--by", "shape", status=1)


def test_a_table_by_itself_still_says_what_the_trace_lacks(report):
    text = report(llama_training(warnings=("7 events were lost.",)), "--by", "line")
    assert "Warnings\n   7 events" in text


def test_a_capture_with_lines_alone_is_not_told_to_capture_again(report):
    lines_alone = replace(llama_training(cupti_version=130001), stacks=ONE_LINE)
    text = report(
        replace(lines_alone, stack=lines_alone.stack.clip(max=1)), "--by", "module", status=1
    )
    assert "replay of a CUDA graph. Try --by line." in text
