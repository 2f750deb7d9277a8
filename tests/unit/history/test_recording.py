import gzip
import json
from contextlib import closing

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.errors.failure import GputopError
from gputop.history import recording
from gputop.history.recording import RecordingReader, SeekableRecordingReader
from gputop.present.monitor.snapshot_text import format_snapshot
from tests.fakes.host import START, recorded
from tests.support.paths import DATA

LINES = recorded(2, 3, 5)


def indented(indent):
    return [json.dumps(json.loads(line), indent=indent).encode() for line in LINES.splitlines()]


def test_a_recording_that_lacks_keys_opens(tmp_path):
    (tmp_path / "log").write_text(
        '{"schema":1,"time":1798171225.3,"host":"node1","gpus":[{"index":0,"utilization_pct":96}],'
        '"processes":[{"pid":711,"gpu":0}],"recording":false,"error":null}\n'
    )
    (snapshot,) = RecordingReader(tmp_path / "log")
    assert (snapshot.gpus[0].utilization_pct, snapshot.gpus[0].fan_pct) == (96, None)
    assert len(list(RecordingReader(DATA / "snapshots.jsonl.gz"))) == 40


@pytest.mark.parametrize("host", ["node1", "node\x1b"], ids=["clean", "needs sanitizing"])
def test_every_type_state_and_severity_that_was_ever_recorded_is_read(tmp_path, host):
    types = "compute", "graphics", "compute+graphics", "mps", None
    states = "running", "sleeping", "waiting for I/O", "stopped", "zombie", None
    processes = [{"pid": 7, "type": kind, "state": state} for kind in types for state in states]
    told = [{"kind": "xid", "severity": s, "message": ""} for s in ("info", "warning", "error")]
    gpus = [{"index": 0, "alerts": [alert | {"summary": ""} for alert in told]}]
    events = [event | {"time": 1} for event in told]
    line = {"time": 1, "host": host, "gpus": gpus, "processes": processes, "events": events}
    (tmp_path / "log").write_text(json.dumps(line))
    with closing(SeekableRecordingReader(tmp_path / "log")) as reader:
        read = json.loads(msgspec.json.encode(reader[0]))
    assert [{key: row[key] for key in processes[0]} for row in read["processes"]] == processes
    for rows in (read["events"], read["gpus"][0]["alerts"]):
        assert [row["severity"] for row in rows] == ["info", "warning", "error"]


@pytest.mark.parametrize(
    "content",
    [
        gzip.compress(LINES),
        LINES.replace(b"\n", b"\r\n\r\n"),
        LINES.decode().encode("utf-16"),
        b"\xef\xbb\xbfnohup: ignoring input\n" + LINES + b'{"error": {"code": "no_gpu"}}',
        gzip.compress(LINES)[:-6],
        b"\n".join(indented(2)),
        b"\r\n".join(indented("\t")),
        b"\nnohup: ignoring input\n".join(indented(0)),
    ],
    ids=["gzip", "CRLF", "UTF-16", "other lines", "cut gzip", "indented", "tabs", "no indent"],
)
def test_as_people_save_it(tmp_path, content):
    (tmp_path / "log").write_bytes(content)
    assert [snapshot.time - START for snapshot in RecordingReader(tmp_path / "log")] == [
        1,
        2,
        3,
        4,
        5,
    ]


def test_an_indented_snapshot_that_was_cut_costs_no_other(tmp_path):
    first, second, third, *_ = indented(2)
    cut = b"\n".join(second.splitlines()[:20])
    (tmp_path / "log").write_bytes(b"\n".join([first, cut, third, cut, LINES]))
    replayed = RecordingReader(tmp_path / "log")
    assert [snapshot.time - START for snapshot in replayed] == [1, 3, 1, 2, 3, 4, 5]
    assert replayed.warnings[0].startswith("Skipped 40 lines")


@pytest.mark.parametrize(
    "content",
    [b"", b'{"traceEvents": []}', b"x\n" * 5000, b"x" * 5000, b"{\n" + b"1,\n" * 600, None],
)
def test_what_is_no_recording_is_refused(tmp_path, monkeypatch, content):
    monkeypatch.setattr(recording, "MAX_LINE_BYTES", 1000)
    if content is not None:
        (tmp_path / "log").write_bytes(content)
    for read in (lambda path: list(RecordingReader(path)), SeekableRecordingReader):
        with pytest.raises(GputopError) as caught:
            read(tmp_path / "log")
        assert caught.value.failure.code == "bad_recording"


@given(
    key=st.sampled_from(
        ["time", "host", "name", "memory_used_bytes", "power_w", "command", "run_time_s"]
    ),
    value=st.sampled_from([10**400, -(10**30), 1e308, -1, "\x1b[2J", "\x9b", "\x7f", None, []]),
)
def test_any_value_in_a_recording_stays_printable(tmp_path_factory, key, value):
    line = json.loads(LINES.splitlines()[0])
    for part in (line, line["gpus"][0], line["processes"][0]):
        part.update({key: value} if key in part else {})
    path = tmp_path_factory.mktemp("odd") / "log"
    path.write_bytes(json.dumps(line, ensure_ascii=False).encode() + b"\n" + LINES)
    texts = list(map(format_snapshot, RecordingReader(path)))
    assert len(texts) >= 5
    assert "".join(texts).replace("\n", "").isprintable()


def test_a_file_of_another_shape_gets_its_cause(tmp_path):
    (tmp_path / "log").write_bytes(b"[" + LINES.splitlines()[0] + b"]")
    with pytest.raises(GputopError, match="Expected `object`, got `array`"):
        list(RecordingReader(tmp_path / "log"))
