"""An event keeps its stack through all that can be done to a trace."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest

from gputop.formats.chrome.saved import load_capture
from gputop.formats.chrome.writer import save_trace
from gputop.formats.file import read_file
from gputop.model.capture import Chunk
from gputop.model.combined import combined
from gputop.model.stacks import Frame, PackedSite, Site, StackTable, StackTableBuilder
from gputop.model.trace import COLUMNS, EventKind, Trace
from gputop.service.protocol.chunks import ChunkChecker, sanitize_chunk
from tests.support.traces import EPOCH, trace

MAIN = Frame("main", "train.py", 41)
FORWARD = Frame("forward", "model.py", 7)
NATIVE = Frame("launch", "libtorch.so", None)
STACKS = {"gemm": (FORWARD, MAIN), "copy": (), "relu": (NATIVE, FORWARD, MAIN), "call": (MAIN,)}


def with_stacks(stacks):
    """Build a trace with an event for each name, 1 µs apart. The one named call is the host's."""
    kinds = {"call": {"kind": EventKind.CALL}}
    plain = trace([(name, n * 1000, 500, kinds.get(name, {})) for n, name in enumerate(stacks)])
    builder = StackTableBuilder()
    ids = np.array([builder.add(Site(stacks[name])) for name in plain.names], np.uint32)
    table = builder.build()
    host = plain.host and replace(plain.host, stack=ids[plain.host.name], stacks=table)
    return replace(plain, stack=ids[plain.name], stacks=table, host=host)


def stacks_of(whole):
    return {
        part.names[name]: part.stacks[stack].frames
        for part in filter(None, (whole, whole.host))
        for name, stack in zip(part.name, part.stack, strict=True)
    }


def test_equal_frames_and_stacks_are_held_once():
    builder = StackTableBuilder()
    assert [builder.add(Site(s)) for s in ((FORWARD, MAIN), (), (MAIN,), (MAIN,))] == [1, 0, 2, 2]
    assert builder.build() == StackTable((FORWARD, MAIN), (PackedSite((0, 1)), PackedSite((1,))))
    assert msgspec.to_builtins(MAIN) == {"file": "train.py", "line": 41, "function": "main"}


def test_part_of_a_trace_keeps_its_stacks():
    whole = with_stacks(STACKS)
    later = {name: STACKS[name] for name in ("relu", "call")}
    assert stacks_of(whole.take(np.array([2]))) == later
    assert stacks_of(whole.between(EPOCH + 2000, EPOCH + 4000)) == later


def test_combined_traces_share_one_table():
    other = {"norm": (NATIVE,), "mm": (FORWARD, MAIN)}
    whole = combined([with_stacks(other), trace([("plain", 0, 1)]), with_stacks(STACKS)])
    assert stacks_of(whole) == STACKS | other | {"plain": ()}
    assert (len(whole.stacks.frames), len(whole.stacks.sites)) == (3, 4)


@pytest.mark.parametrize("events", [1, 100])
def test_stacks_come_through_chunks_from_another_host(events):
    before = with_stacks(STACKS)
    sent = msgspec.msgpack.encode(before.to_chunks(events))
    chunks = list(map(sanitize_chunk, msgspec.msgpack.decode(sent, type=list[Chunk])))
    checker = ChunkChecker()
    for chunk in chunks:
        checker.check(chunk)
    assert stacks_of(Trace.from_chunks(before.info, chunks)) == STACKS


def test_stacks_are_saved_and_read_back(tmp_path):
    save_trace(with_stacks(STACKS), tmp_path / "t.json.gz")
    assert stacks_of(load_capture(tmp_path / "t.json.gz")) == STACKS


@pytest.mark.parametrize(
    ("old", "new"), [(b"[0,1]", b"[0,9]"), (b"[0,1]", b"[-1]"), (b'"line":7', b'"line":')]
)
def test_a_damaged_table_costs_the_stacks_and_no_event(tmp_path, old, new):
    save_trace(with_stacks(STACKS), path := tmp_path / "t.json")
    path.write_bytes(path.read_bytes().replace(old, new))
    (found,) = read_file(path)
    assert stacks_of(found) == dict.fromkeys(STACKS, ())
    assert found.info.warnings


def test_the_text_of_a_frame_from_outside_is_made_safe(tmp_path):
    hostile = with_stacks({"k": (Frame("\x1b[2J", "\n", 1),)})
    save_trace(hostile, tmp_path / "t")
    received = Trace.from_chunks(hostile.info, map(sanitize_chunk, hostile.to_chunks()))
    for found in (load_capture(tmp_path / "t"), received):
        assert stacks_of(found) == {"k": (Frame("\\x1b[2J", "\\n", 1),)}


def test_a_trace_with_no_stacks_has_no_column_for_them_anywhere(tmp_path):
    plain = trace([("k", 0, 1), ("call", 0, 1, {"kind": EventKind.CALL})])
    save_trace(plain, tmp_path / "t.json")
    assert "stack" not in (tmp_path / "t.json").read_text().lower()
    for each in (plain, load_capture(tmp_path / "t.json"), combined([plain, plain])):
        assert (each.stack, each.host.stack) == (None, None)
    chunk = plain.to_chunks()[0]
    assert (chunk.columns.keys(), chunk.stacks) == (COLUMNS.keys(), None)
