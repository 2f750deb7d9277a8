"""The table of stacks in a saved capture or a chunk, which anybody may have written."""

import json

import pytest

from gputop.analysis.report import analyse
from gputop.formats import untrusted
from gputop.formats.chrome import header
from gputop.formats.chrome.saved import load_capture
from gputop.formats.chrome.writer import STACKS_KEY, save_trace
from gputop.formats.untrusted import MAX_STACK_DEPTH, sanitize_stacks
from gputop.model.stacks import Frame, Operator, PackedSite, StackTable
from tests.support.chrome_files import document, kernel, launch, on_host, opened, python_call
from tests.support.traces import trace

FRAME = {"function": "f", "file": "a.py", "line": 1}


@pytest.fixture
def with_table(tmp_path):
    save_trace(trace([("k", 0, 10, {})]), tmp_path / "t.json")
    saved = json.loads((tmp_path / "t.json").read_text())
    next(e for e in saved["traceEvents"] if e["ph"] == "X")["args"]["gputop stack"] = 1
    return lambda **table: opened(tmp_path, json.dumps(saved | {STACKS_KEY: table}).encode())


def test_source_text_is_masked_again(with_table):
    frame = FRAME | {"text": 'login(password="hunter2hunter2")', "function": "f\x1b\ud800"}
    found = with_table(frames=[frame], sites=[{"frames": [0]}]).stacks
    from_chunk = sanitize_stacks(StackTable((Frame(**frame),), (PackedSite((0,)),)))
    assert found == from_chunk == sanitize_stacks(found)
    assert found.frames[0].function == "f\\x1b\\ud800"
    assert found.frames[0].text.startswith("login(password=")
    assert "hunter2" not in found.frames[0].text


def test_numbers_as_strings_are_read_as_meant(with_table):
    found = with_table(frames=[FRAME | {"line": "1"}], sites=[{"frames": ["0"]}])
    assert found.stacks[1].frames == (Frame(**FRAME),)


def test_source_beyond_the_limit_is_dropped(monkeypatch):
    monkeypatch.setattr(untrusted, "_MAX_SOURCE_CHARS", 5)
    table = sanitize_stacks(StackTable((Frame(**FRAME, text="f(x)"),) * 2))
    assert [frame.text for frame in table.frames] == ["f(x)", None]


def test_a_huge_site_is_cut(with_table):
    operator = {"name": "o" * 10**5, "shapes": [[2] * 10**5], "flops": 1.5}
    frame = FRAME | {"file": "d/" * 5000 + "a.py"}
    found = with_table(frames=[frame], sites=[{"frames": [0] * 10**5, "operator": operator}])
    site = found.stacks[1]
    assert (len(site.frames), site.operator) == (MAX_STACK_DEPTH, Operator("o" * 512, flops=1.5))
    assert analyse(found).lines[0].file == frame["file"][-512:]


def test_sites_beyond_the_total_depth_lose_their_frames_and_keep_their_ids(monkeypatch):
    monkeypatch.setattr(untrusted, "MAX_TOTAL_DEPTH", 2)
    sites = PackedSite((0, 0)), PackedSite((0,), Operator("o"))
    assert sanitize_stacks(StackTable((), sites)).sites == (sites[0], PackedSite((), Operator("o")))


@pytest.mark.parametrize(
    "site",
    [
        {"frames": [1]},
        {"frames": [-1]},
        {"frames": [10**30]},
        {"operator": {"name": "o", "flops": 1e300}},
        {"operator": {"name": "o", "shapes": [[10**30]]}},
        None,
    ],
)
def test_a_damaged_table_costs_no_event(with_table, site):
    found = with_table(frames=[FRAME], sites=[site])
    assert (found.stack.tolist(), found.stacks) == ([0], StackTable())
    assert "is damaged" in found.info.warnings[0]


def test_a_table_with_too_many_entries_is_skipped(with_table, monkeypatch):
    monkeypatch.setattr(header, "_MAX_TABLE_ENTRIES", 3)
    assert with_table(frames=[FRAME] * 2, sites=[{}] * 2).stacks == StackTable()


def test_saved_stacks_come_back_and_add_little(tmp_path):
    events = [on_host("step", 1, 9000, "user_annotation"), kernel()]
    events += [python_call(f"a.py({n}): f", n, 8000 - 2 * n) for n in range(2, 50)]
    events += [event for ts in range(100, 4000, 2) for event in launch(ts)]
    before = opened(tmp_path, document(events))
    bare = opened(tmp_path, document([e for e in events if e["cat"] != "python_function"]))
    paths = tmp_path / "stacks.json.gz", tmp_path / "bare.json.gz"
    for each, path in zip((before, bare), paths, strict=True):
        save_trace(each, path)
    after = load_capture(paths[0])
    assert (after.stacks, after.stack.tolist()) == (before.stacks, before.stack.tolist())
    assert after.host.stack.tolist() == before.host.stack.tolist()
    assert paths[0].stat().st_size < 1.1 * paths[1].stat().st_size
