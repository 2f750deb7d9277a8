"""Reads back a capture that gputop saved."""

import gzip
import zlib
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from gputop.formats import writer
from gputop.model.capture import CaptureInfo
from gputop.model.failure import GputopError
from gputop.model.text import safe_text
from gputop.model.trace import CALL, COLUMNS, Trace, pack

_KINDS = {category: kind for kind, category in writer.CATEGORIES.items()}
_ARGS = writer.COMMON_ARGS | writer.GRAPH_ARGS | writer.KERNEL_ARGS | writer.MEMORY_ARGS


class _Event(msgspec.Struct):
    name: str
    args: dict[str, Any] = {}
    tid: int = 0
    cat: str = ""
    ts: float = 0
    dur: float = 0


class _Stamp(msgspec.Struct):
    format: int
    capture: CaptureInfo


class _File(msgspec.Struct, rename="camel"):
    gputop: _Stamp
    base_time_nanoseconds: int
    trace_events: list[_Event]


def _trace(file: _File) -> Trace:
    if file.gputop.format > writer.FORMAT_VERSION:
        raise ValueError(f"its format, {file.gputop.format}, is of a later release")
    events = [event for event in file.trace_events if event.cat in _KINDS]
    names: dict[str, int] = {}
    starts = [file.base_time_nanoseconds + round(event.ts * 1000) for event in events]
    values: dict[str, list[Any]] = {
        "start": starts,
        "end": [start + round(e.dur * 1000) for start, e in zip(starts, events, strict=True)],
        "kind": [_KINDS[event.cat] for event in events],
        "name": [names.setdefault(event.name, len(names)) for event in events],
    }
    for column, key in _ARGS.items():
        absent = 0 if COLUMNS[column][1] == 1 else [0, 0, 0]
        values[column] = [event.args.get(key, absent) for event in events]
    values["stream"] = [
        event.tid if kind >= CALL else stream
        for event, kind, stream in zip(events, values["kind"], values["stream"], strict=True)
    ]
    columns = {column: np.array(values[column], kind) for column, (kind, _) in COLUMNS.items()}
    return Trace.from_chunks(file.gputop.capture, [pack(list(map(safe_text, names)), columns)])


def load(path: Path) -> Trace:
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        return _trace(msgspec.json.decode(content, type=_File))
    except (OSError, EOFError, zlib.error, ValueError, TypeError, OverflowError) as error:
        raise GputopError("bad_capture", path=path, cause=error) from None
