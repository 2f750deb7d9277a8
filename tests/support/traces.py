"""Traces written by hand."""

import itertools

import numpy as np

from gputop.model.capture import CaptureInfo, Device, RawCapture
from gputop.model.trace import COLUMNS, EventKind, Trace, pack_chunk

EPOCH = 1_798_171_225_300_000_001
_IDS = itertools.count(1)


def captured(events, **info):
    """Build a capture. Each event is a name, a start and a length in ns, and perhaps columns."""
    names = list(dict.fromkeys(event[0] for event in events))
    rows = [
        {"name": names.index(name), "start": EPOCH + start, "end": EPOCH + start + length}
        | {"stream": 7, "grid": (1, 1, 1), "block": (1, 1, 1)}
        | (other[0] if other else {})
        for name, start, length, *other in events
    ]
    columns = {k: np.array([row.get(k, 0) for row in rows], t) for k, (t, _) in COLUMNS.items()}
    defaults = {"pid": 711, "start_ns": EPOCH, "end_ns": EPOCH + 500_000_000}
    defaults["devices"] = (Device(0, "GPU-0", "NVIDIA H200", 3),)
    return RawCapture(CaptureInfo(**defaults | info), [pack_chunk(names, columns)])


def trace(events, **info):
    made = captured(events, **info)
    return Trace.from_chunks(made.info, made.chunks)


def in_a_row(names, length=1000, gap=0, **columns):
    return [(name, n * (length + gap), length, columns) for n, name in enumerate(names)]


def launched(name, call_us, start_us, length_us, thread=1, **columns):
    """Return a call of 1 µs, and its work."""
    link = {"correlation": next(_IDS)}
    call = (
        "cudaLaunchKernel",
        round(call_us * 1000),
        1000,
        link | {"kind": EventKind.CALL, "stream": thread},
    )
    return [call, (name, round(start_us * 1000), round(length_us * 1000), link | columns)]
