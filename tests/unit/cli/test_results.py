"""The files that `capture` and `run --capture` save, and what they say of them."""

import pytest

from gputop.cli.commands.run.saver import RunCaptureSaver
from gputop.cli.output.capture_results import CaptureResults
from gputop.formats.chrome.writer import save_trace
from tests.support.folders import contents
from tests.support.traces import captured, in_a_row, trace

SCRIPT = b"import torch\n"


def test_the_results_say_where_each_file_went(tmp_path):
    save_trace(trace(in_a_row("k")), tmp_path / "a")
    (tmp_path / "b").write_bytes(SCRIPT)
    outcomes = dict.fromkeys((1, 2), captured(in_a_row("kk")))
    results = CaptureResults.save_and_analyse(outcomes, {1: tmp_path / "a", 2: tmp_path / "b"})
    first, second = results.entries
    assert (first["earlier_file"], "error" in first) == (f"{tmp_path}/a.1", False)
    assert f"Moved the earlier capture to {tmp_path}/a.1" in results.texts[0]
    assert (second["file"], second["error"].code) == (f"{tmp_path}/b.1", "output_diverted")
    assert contents(tmp_path) == {"a": 2, "a.1": 1, "b": SCRIPT, "b.1": 2}


@pytest.mark.parametrize("before", [{}, {"t.json": b""}, {"t.json": 9}])
def test_a_runs_first_trace_gives_up_its_name_for_a_second(tmp_path, before):
    if before:
        (tmp_path / "t.json").touch()
    if before.get("t.json"):
        save_trace(trace(in_a_row("k" * 9)), tmp_path / "t.json")
    run = RunCaptureSaver(tmp_path / "t.json", False)
    run.save(7, captured(in_a_row("k")))
    assert contents(tmp_path)["t.json"] == 1
    for pid, names in ((7, "kkkk"), (8, "kk"), (9, "kkk")):
        run.save(pid, captured(in_a_row(names)))
    assert contents(tmp_path) == before | {"t.7.json": 1, "t.8.json": 2, "t.9.json": 3}
    assert [result.file.earlier for result in run.results.values()] == [None] * 3


def test_a_run_does_not_take_back_a_name_that_another_file_has_by_now(tmp_path):
    run = RunCaptureSaver(tmp_path / "t.json", False)
    run.save(7, captured(in_a_row("k")))
    (tmp_path / "t.json").rename(tmp_path / "mine")
    (tmp_path / "t.json").write_bytes(SCRIPT)
    run.save(8, captured(in_a_row("kk")))
    assert contents(tmp_path) == {"mine": 1, "t.json": SCRIPT, "t.7.json": 1, "t.8.json": 2}
