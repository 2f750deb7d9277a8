import json
import os
import re
import sys

import pytest

from gputop.cli.main import main
from gputop.formats.chrome.writer import save_trace
from tests.support.chrome_files import document, kernel
from tests.support.paths import DATA
from tests.support.servers import server
from tests.support.traces import in_a_row, trace

DECODE, EAGER, TRAIN = sorted(DATA.glob("captures/*.json.gz"))


@pytest.fixture
def gputop(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main(list(map(str, arguments))) == status
        out, err = capfd.readouterr()
        return json.loads(out) if "--json" in arguments else out + err

    return run


def test_the_text_leads_with_categories_and_the_finding_and_all_lists_every_node(gputop):
    text = gputop("report", EAGER)
    _, categories, finding, *_ = text.split("\n\n")
    assert categories.startswith("Time by category") and "elementwise" in categories
    assert re.match(r"1\. Launch-bound +could save about \d+% of the step\n", finding)
    short, whole = gputop("report", DECODE, "--ascii"), gputop("report", DECODE, "--all")
    nodes = len(gputop("report", DECODE, "--json")["graphs"][0]["nodes"])
    assert short.isascii()
    assert f"and {nodes - 10} more; --all" in short
    assert f"\n   {nodes}  " in whole


def test_on_a_terminal_a_long_name_is_cut_to_fit_its_line(gputop, tmp_path, monkeypatch):
    save_trace(trace(in_a_row([name := "head" + "x" * 90 + "tail"])), tmp_path / "long")
    assert name in gputop("report", "long")
    monkeypatch.setenv("COLUMNS", "90")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    (row, *_) = (line for line in gputop("report", "long").splitlines() if "head" in line)
    assert (len(row), row[-4:]) == (89, "tail")


def test_view_without_a_terminal_prints_the_report(gputop):
    assert "Time by kind" in gputop("view", TRAIN)


def test_names_stay_text(gputop, tmp_path):
    (tmp_path / "\x1b[2J").write_bytes(document([kernel("\x1b]0;x\x07{share}")]))
    text = gputop("report", "\x1b[2J")
    assert ("\x1b" in text, "\\x1b]0;x\\x07{share}" in text) == (False, True)


def test_a_folder_is_its_ranks_and_says_what_it_skipped(gputop, tmp_path):
    for rank in (10, 2):
        (tmp_path / f"host{rank}").mkdir()
        content = document([kernel(ts=10 + rank)], distributedInfo={"rank": rank})
        (tmp_path / f"host{rank}/trace.bin").write_bytes(content)
    (tmp_path / "same.json").write_bytes(content)
    (tmp_path / "notes.txt").write_text("hello")
    os.mkfifo(tmp_path / "pipe")
    report = gputop("report", tmp_path, "--json")
    assert [device["label"] for device in report["devices"]] == ["rank 2", "rank 10"]
    assert [warning.rpartition(": ")[2] for warning in report["warnings"]] == [
        "notes.txt.",
        "same.json.",
    ]


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (None, "trace_unreadable"),
        (b"", "not_a_trace"),
        (b"\x00\x01junk", "not_a_trace"),
        (b'{"schema": 1}', "not_a_trace"),
        (b"PK\3\4", "trace_needs_export"),
        (document([], gputop={"format": 99}), "bad_capture"),
    ],
)
def test_what_cannot_be_read_fails_with_the_cause(gputop, tmp_path, content, code):
    if content is not None:
        (tmp_path / "t").write_bytes(content)
    assert gputop("report", "t", "--json", status=1)["error"]["code"] == code


def test_diff(gputop, tmp_path):
    save_trace(trace(in_a_row("abc" * 9)), tmp_path / "before")
    save_trace(trace(in_a_row("abd" * 9, length=2000)), tmp_path / "after")
    result = gputop("diff", "before", "after", "--json")
    assert (result["step"]["change_us"], len(result["kernels"])) == (3, 4)
    text = gputop("diff", "before", "after")
    assert text.startswith("Step: 3 µs → 6 µs  +3 µs, +100%, slower\n")
    assert all(word in text for word in ("By category", "By kernel", " new ", " gone ", "(idle)"))
    assert "Step: 3 us -> 6 us" in gputop("diff", "before", "after", "--ascii")
    assert "(all 1, within the noise)" in gputop("diff", "before", "before")
    (tmp_path / "empty").write_bytes(document([]))
    assert (
        gputop("diff", "before", "empty", "--json", status=1)["error"]["code"]
        == "nothing_to_compare"
    )


def test_phases_are_in_the_report_and_have_a_page_of_their_own(gputop, tmp_path):
    save_trace(server(["prefill", *["decode"] * 5]), tmp_path / "server")
    save_trace(trace(in_a_row("abc" * 9)), tmp_path / "loop")
    assert "Time by phase  (inferred from graphs and kernels" in gputop("report", "server")
    assert "Decode: time by category" in gputop("report", "server", "--by", "phase")
    assert "Prefill" in gputop("report", "server", "--by", "phase", "--format", "markdown")
    assert "no phases" in gputop("report", "loop", "--by", "phase", status=1)
