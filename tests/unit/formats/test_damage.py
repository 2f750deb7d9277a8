import gzip
import json
import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.analysis.report import analyse
from gputop.errors.failure import GputopError
from gputop.formats import source
from gputop.formats.chrome import stream
from gputop.formats.file import read_file
from gputop.model.combined import combined
from tests.support.chrome_files import document, kernel, names, on_host, opened

T = 1_700_000_000_000_000
THREE = [kernel(name, T + 10 * n, stream=7, note="x") for n, name in enumerate(["a", "odd", "c"])]


def damaged(old, new, index, indent):
    """Return a file with one replacement in the event named odd, which stands at this index."""
    events = [THREE[0], THREE[2]]
    events.insert(index, "@")
    odd = json.dumps(THREE[1], indent=indent).encode()
    assert old in odd
    return document(events, indent).replace(b'"@"', odd.replace(old, new))[:-1] + b', "id": 1}'


@pytest.mark.parametrize(("index", "indent"), [(0, None), (1, 2), (2, None), (2, 2)])
@pytest.mark.parametrize(
    ("old", "new", "name", "expected"),
    [
        (b'"x"', b"inf", "odd", "bare inf or nan"),
        (b'"x"', b"-nan", "odd", "bare inf or nan"),
        (b'"x"', b"NaN", "odd", "bare inf or nan"),
        (b"odd", b"o\xff", "o\\xff", "not UTF-8"),
        (b'"x"', b'"\xc3"', "odd", "not UTF-8"),
        (b"odd", b"o\x1b[2J", "o\\x1b[2J", "control characters"),
        (b"odd", b'say "hi"\nthere', 'say "hi"\\nthere', "Unescaped quotes"),
        (b"odd", b'5" disk', '5" disk', "Unescaped quotes"),
        (b"odd", b"C:\\Users\\tom", "C:\\Users\\tom", "backslashes"),
        (b'"x"', b"", "odd", "Broken arguments"),
        (b'"x"', b"default pg", "odd", "Broken arguments"),
        (b'"dur": 5', b'"dur": "5.000"', "odd", "written as strings"),
        (b'"stream": 7', b'"stream": "7"', "odd", "written as strings"),
        (b'"dur": 5', b'"dur": -5', None, "negative duration"),
        (b'"dur": 5', b'"dur": null', None, "no readable time"),
        (b'"dur": 5', b'"dur": 1e300', None, "no readable time"),
        (b"%d" % (T + 10), b"0", None, "start time of zero"),
        (b"%d" % (T + 10), b"-3", None, "start time of zero"),
        (b'"pid": 0,', b"?!", None, "Skipped as unreadable"),
    ],
)
def test_one_odd_event(tmp_path, old, new, name, expected, index, indent):
    trace = opened(tmp_path, damaged(old, new, index, indent))
    assert names(trace) == list(filter(None, ["a", name, "c"]))
    assert (set(trace.stream), set(trace.end - trace.start)) == ({7}, {5000})
    assert any(expected in warning and "1 event" in warning for warning in trace.info.warnings)


WHOLE = document(THREE, 1, distributedInfo={"rank": 3})


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"\xef\xbb\xbf" + WHOLE, "byte-order mark"),
        (WHOLE.decode().encode("utf-16"), "UTF-16"),
        (WHOLE.replace(b"\n", b"\r\n"), "CRLF"),
        (json.dumps(THREE).encode(), "bare list"),
        (json.dumps(THREE).encode()[:-1] + b",\n", "cut off"),
        (WHOLE.removesuffix(b"]\n}") + b', {"ph": "X", "na', "cut off"),
        (gzip.compress(WHOLE)[:-6], "gzip stream"),
        (WHOLE[:-1] + b', "INFO": ["said "no" twice"]}', "metadata"),
        (b'{"INFO": "a "b" c", ' + WHOLE[1:], "metadata"),
        (WHOLE + WHOLE, "second trace"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_odd_file(tmp_path, content, expected):
    trace = opened(tmp_path, content)
    assert names(trace) == ["a", "odd", "c"]
    assert trace.info.rank == (None if content.startswith(b"[") else 3)
    assert any(expected in warning for warning in trace.info.warnings)


def test_a_stray_bracket_and_unusual_first_keys_cost_no_event(tmp_path):
    content = document([{"External id": n} | kernel(note=n) for n in range(9)])
    content = content.replace(b'"note": 2', b'"note": ').replace(b'"note": 5}}', b'"note": 5}}]')
    assert len(opened(tmp_path, content)) == 9


def test_untimed_kernels_are_counted_apart(tmp_path):
    report = analyse(opened(tmp_path, document([kernel(ts=0, dur=0), kernel(ts=0), kernel(ts=9)])))
    assert (report.kernel_count, report.untimed_count, report.devices[0].span_us) == (2, 1, 14)


def test_begin_and_end_marks_in_any_order(tmp_path):
    def mark(phase, name, ts, cat="cpu_op", tid=1):
        return {"ph": phase, "cat": cat, "name": name, "pid": "CPU functions", "tid": tid, "ts": ts}

    events = [mark("E", "", 9), mark("B", "outer", 1), mark("B", "inner", 1), mark("E", "", 4)]
    events += [mark("B", "open", 6, tid=2), mark("E", "", 2, tid=3)]
    events += [
        mark("B", "k", 2, "kernel", 7),
        mark("E", "", 3, "", 7),
        mark("B", "j", 5, "kernel", 7),
    ]
    trace = opened(tmp_path, document(events))
    lengths = zip(names(trace.host), (trace.host.end - trace.host.start).tolist(), strict=True)
    assert list(lengths) == [("outer", 8000), ("inner", 3000), ("open (unfinished)", 3000)]
    assert (names(trace), len(trace.info.warnings)) == (["k"], 4)


def refusal(folder, content):
    with pytest.raises(GputopError) as raised:
        opened(folder, content)
    return raised.value.failure


def test_nesting_has_a_limit_that_brackets_in_names_do_not_count_towards(tmp_path):
    def nested(depth):
        return document([kernel("[" * 999, note="@")]).replace(b'"@"', b"[" * depth + b"]" * depth)

    assert len(opened(tmp_path, nested(250))) == 1
    assert "nested more than 256" in refusal(tmp_path, nested(100_000)).message


def test_size_has_limits(tmp_path, monkeypatch):
    endless = gzip.compress(b'{"traceEvents": [{"name": "' + b"a" * (4 << 20))
    monkeypatch.setattr(stream, "MAX_VALUE_BYTES", 1 << 20)
    assert "without a whole event" in refusal(tmp_path, endless).message
    monkeypatch.setattr(source, "MAX_UNPACKED_BYTES", 1 << 19)
    assert refusal(tmp_path, document([kernel()] * 9000)).code == "trace_too_large"


SAMPLE = [
    *(
        kernel("k", T + 9 * n, correlation=n, grid=[1, 2, 3], bytes=5, rank=n % 2)
        for n in range(1, 7)
    ),
    *(on_host("cudaGraphLaunch", T + 9 * n - 2, 1, correlation=n) for n in range(1, 4)),
    on_host("aten::mm", T, 30, "cpu_op"),
    on_host("k", T, 30, "cuda_profiler_range", flops=3),
]
HEAD = {"deviceProperties": [{"id": 0, "numSms": 9, "name": "G"}], "baseTimeNanoseconds": 5}


def survives(content):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "t").write_bytes(content)
        try:
            report = analyse(combined(read_file(Path(folder, "t"))))
        except GputopError as error:
            assert error.failure.code == "not_a_trace"
            return 0
    assert msgspec.json.encode(report).decode().isprintable()
    return report.kernel_count


@given(st.integers(0, len(document(SAMPLE, **HEAD))))
def test_any_cut_keeps_every_complete_event(length):
    content = document(SAMPLE, **HEAD)[:length]
    assert survives(content) == content.count(b'"rank": 0}}') + content.count(b'"rank": 1}}')


@given(
    st.integers(120, len(document(SAMPLE, **HEAD))),
    st.binary(max_size=3) | st.sampled_from([b'"', b"]", b"}", b"{"]),
)
def test_any_garbled_byte_costs_two_events_at_most(index, noise):
    content = document(SAMPLE, **HEAD)
    assert survives(content[:index] + noise + content[index + 1 :]) >= 4


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**70), 2**70) | st.floats() | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=2)
    ),
    max_leaves=3,
)
KEYS = st.sampled_from([*SAMPLE[0], *SAMPLE[0]["args"], "stream", "graph id", "Collective name"])


@given(st.integers(0, len(SAMPLE) - 1), st.dictionaries(KEYS, ANYTHING, max_size=3), ANYTHING)
def test_any_value_anywhere_costs_one_event_at_most(index, changes, properties):
    events = list(SAMPLE)
    events[index] = SAMPLE[index] | {"args": SAMPLE[index]["args"] | changes} | changes
    head = dict.fromkeys(("deviceProperties", "gputop", "baseTimeNanoseconds"), properties)
    assert survives(document(events, **head)) >= 5
