import gzip
import json
import os
import tempfile
from decimal import Decimal
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.analysis.report import analyse
from gputop.base.text import safe_text
from gputop.errors.failure import GputopError
from gputop.formats.chrome.saved import load_capture
from gputop.formats.chrome.writer import save_trace
from gputop.model.trace import COLUMNS, EventKind
from tests.support.paths import DATA
from tests.support.traces import EPOCH, trace

WORD = st.integers(0, 2**32 - 1)
SHAPE = st.tuples(WORD, WORD, WORD)
NO_SHAPE = st.just((0, 0, 0))
DETAILS = st.one_of(
    st.fixed_dictionaries({"grid": SHAPE, "block": SHAPE, "shared": WORD, "stream": WORD}),
    st.fixed_dictionaries({"graph": st.integers(1, 9), "node": st.integers(0, 2**63)}),
    st.fixed_dictionaries(
        {
            "kind": st.sampled_from([EventKind.COPY, EventKind.MEMSET]),
            "bytes": WORD,
            "grid": NO_SHAPE,
            "block": NO_SHAPE,
        }
    ),
)
NANOSECONDS = st.integers(0, 63 * 10**9)


@given(st.lists(st.tuples(st.text().map(safe_text), NANOSECONDS, NANOSECONDS, DETAILS), min_size=1))
def test_a_saved_trace_comes_back_to_the_nanosecond(events):
    before = trace(events)
    with tempfile.TemporaryDirectory() as folder:
        save_trace(before, Path(folder, "t.json.gz"))
        after = load_capture(Path(folder, "t.json.gz"))
    assert after.info == before.info
    assert [after.names[n] for n in after.name] == [before.names[n] for n in before.name]
    for column in COLUMNS.keys() - {"name"}:
        assert getattr(after, column).tolist() == getattr(before, column).tolist()


def test_the_file_is_in_kinetos_dialect(tmp_path):
    save_trace(
        trace([("k", 1234, 567, {"graph": 2, "node": 9, "correlation": 4})]), tmp_path / "t.gz"
    )
    saved = json.loads(gzip.decompress((tmp_path / "t.gz").read_bytes()), parse_float=Decimal)
    event = saved["traceEvents"][-1]
    assert saved["baseTimeNanoseconds"] + event.pop("ts") * 1000 == EPOCH + 1234
    assert event == {
        "ph": "X",
        "cat": "kernel",
        "name": "k",
        "pid": 0,
        "tid": 7,
        "dur": Decimal("0.567"),
        "args": {"device": 0, "context": 0, "stream": 7, "correlation": 4}
        | {"grid": [1, 1, 1], "block": [1, 1, 1], "registers per thread": 0, "shared memory": 0}
        | {"graph id": 2, "graph node id": 9},
    }


def test_a_capture_of_format_1_opens_whole():
    report = analyse(load_capture(DATA / "format-1.json"))
    assert (report.kernel_count, report.copy_count, report.memset_count) == (7, 1, 1)
    assert (report.kernel_time_us, report.graphs[0].launches) == (12.05, 2)


def test_a_failed_write_keeps_the_earlier_file_and_leaves_nothing(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (tmp_path / "t.json.gz").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(GputopError, match="No space left"):
        save_trace(trace([("k", 0, 1)]), tmp_path / "t.json.gz")
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("t.json.gz", "earlier")]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: b"",
        lambda text: text[:500],
        lambda text: gzip.compress(text)[:200],
        lambda text: text.replace(b'"format":1', b'"format":99'),
        lambda text: text.replace(b'"stream":7', b'"stream":"x"'),
    ],
)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, damage):
    (tmp_path / "t").write_bytes(damage((DATA / "format-1.json").read_bytes()))
    with pytest.raises(GputopError) as raised:
        load_capture(tmp_path / "t")
    assert raised.value.failure.code == "bad_capture"


def test_calls_and_ranges_are_saved_on_the_process_with_arrows_to_their_kernels(tmp_path):
    before = trace(
        [
            ("step", 0, 9000, {"kind": EventKind.RANGE, "stream": 712}),
            ("cuLaunchKernel", 100, 50, {"kind": EventKind.CALL, "stream": 712, "correlation": 4}),
            ("gemm", 2000, 500, {"correlation": 4}),
            (
                "cuCtxSynchronize",
                300,
                2500,
                {"kind": EventKind.CALL, "stream": 713, "correlation": 5},
            ),
        ]
    )
    save_trace(before, tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert [(e["cat"], e["pid"], e["tid"]) for e in events if e["ph"] == "X"] == [
        ("kernel", 0, 7),
        ("user_annotation", 711, 712),
        ("cuda_driver", 711, 712),
        ("cuda_driver", 711, 713),
    ]
    assert [(e["ph"], e["id"], e["tid"]) for e in events if e.get("cat") == "ac2g"] == [
        ("f", 4, 7),
        ("s", 4, 712),
    ]
    after = load_capture(tmp_path / "t.json")
    assert analyse(after) == analyse(before)
    for column in ("start", "end", "kind", "stream", "correlation"):
        assert getattr(after.host, column).tolist() == getattr(before.host, column).tolist()
