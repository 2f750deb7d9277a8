"""Chunks that a collector of ours would, and would not, send."""

import numpy as np
import pytest

from gputop.model.capture import CaptureInfo, Chunk
from gputop.model.stacks import PackedSite, StackTable
from gputop.model.trace import ALL_COLUMNS, COLUMNS, PROCESS_STRIDE, EventKind, Trace
from gputop.service.protocol.chunks import ChunkChecker, InvalidCaptureError, sanitize_chunk


def columns(**values):
    """Pack one event. A value of None leaves its column out."""
    zeros = {key: [0] * column.width for key, column in COLUMNS.items()}
    return {
        key: np.array(value, ALL_COLUMNS[key].dtype).tobytes()
        for key, value in (zeros | {"start": 1, "end": 2} | values).items()
        if value is not None
    }


def test_an_optional_column_that_a_chunk_lacks_is_zero_and_an_unknown_one_is_dropped():
    chunks = [Chunk(["k"], columns() | {"later": b"?"}), Chunk([], columns(collective=1))]
    chunks = list(map(sanitize_chunk, chunks))
    trace = Trace.from_chunks(CaptureInfo(pid=1, start_ns=0, end_ns=9), chunks)
    assert (trace.collective.tolist(), trace.stack) == ([0, 1], None)
    assert "later" not in chunks[0].columns


@pytest.mark.parametrize(
    ("values", "table", "cause"),
    [
        ({"end": None}, None, "end is missing"),
        ({"device": None}, None, "device is missing"),
        ({"grid": 1}, None, "grid is missing or cut short"),
        ({"start": -1}, None, "out of range"),
        ({"device": PROCESS_STRIDE}, None, "out of range"),
        ({"kind": EventKind.CALL}, None, "out of range"),
        ({"name": 1}, None, "no name"),
        ({"collective": 2}, None, "no name"),
        ({"stack": 1}, None, "stack is missing"),
        ({}, StackTable(sites=(PackedSite((0,)),)), "stack is missing"),
    ],
)
def test_an_invalid_chunk_is_refused(values, table, cause):
    with pytest.raises(InvalidCaptureError, match=cause):
        ChunkChecker().check(sanitize_chunk(Chunk(["k"], columns(**values), stacks=table)))
