"""save_all, with no client and no terminal."""

import json

import pytest

from gputop.base.units import SECOND
from gputop.errors.failure import make_failure
from gputop.formats.chrome.saved import load_capture
from gputop.store import captures
from gputop.store.captures import SaveResult, save_all
from gputop.store.paths import captures_folder
from tests.support.traces import EPOCH, captured

BASE_NS = EPOCH // SECOND * SECOND


@pytest.fixture(autouse=True)
def empty_captures_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "data"))
    monkeypatch.delenv("SUDO_UID", raising=False)


def test_outcomes_are_named_and_saved_and_failures_pass_through():
    failure = make_failure("no_such_process", pid=8)
    results = save_all({7: captured([("k", 0, 1)], pid=7), 8: failure}, host="ssh://n1")
    assert results[8] == SaveResult(error=failure)
    (path,) = captures_folder().iterdir()
    assert (results[7].file.path, results[7].error) == (path, None)
    assert path.name.endswith("-n1-7.json.gz")
    assert load_capture(path).info == results[7].trace.info


@pytest.mark.parametrize("max_base_ns", [None, BASE_NS - SECOND])
def test_the_files_share_a_time_axis(tmp_path, max_base_ns):
    later = captured([("k", 5 * SECOND, 1)], start_ns=EPOCH + 5 * SECOND)
    paths = {1: tmp_path / "a.json", 2: tmp_path / "b.json"}
    save_all({1: later, 2: captured([("k", 0, 1)])}, paths, max_base_ns=max_base_ns)
    bases = {json.loads(path.read_text())["baseTimeNanoseconds"] for path in paths.values()}
    assert bases == {max_base_ns or BASE_NS}


def test_a_trace_that_cannot_be_saved_is_still_returned(tmp_path):
    (tmp_path / "data").touch()
    result = save_all({1: captured([("k", 0, 1)])}, {1: tmp_path / "gone/t"})[1]
    assert (len(result.trace), result.file, result.error.code) == (1, None, "output_unwritable")


def test_a_capture_too_large_to_parse_costs_no_other(monkeypatch):
    def parse(capture, parse=captures.parse_capture):
        if capture.info.pid == 1:
            raise MemoryError
        return parse(capture)

    monkeypatch.setattr(captures, "parse_capture", parse)
    results = save_all({pid: captured([("k", 0, 1)], pid=pid) for pid in (1, 2)})
    assert (results[1].error.code, results[2].file.path.exists()) == ("out_of_memory", True)
