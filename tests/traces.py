"""Traces written by hand."""

import numpy as np

from gputop.model.capture import CaptureInfo, Device
from gputop.model.trace import COLUMNS, Trace, pack
from gputop.service.client import Captured

EPOCH = 1_798_171_225_300_000_001


def captured(events, **info):
    """Each event is a name, a start and a length in nanoseconds, and perhaps other columns."""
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
    return Captured(CaptureInfo(**defaults | info), [pack(names, columns)])


def trace(events, **info):
    made = captured(events, **info)
    return Trace.from_chunks(made.info, made.chunks)
