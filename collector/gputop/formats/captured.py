"""A capture as it arrived, by either route: its trace, and saving it."""

import io
import shutil
from dataclasses import replace
from pathlib import Path
from typing import cast

import msgspec

from gputop.formats import chrome
from gputop.formats.chrome_head import KINETO_STAMP
from gputop.formats.remarks import with_remarks
from gputop.formats.source import Source
from gputop.formats.writer import save, trace_file
from gputop.model.capture import Captured, KinetoCaptured
from gputop.model.failure import GputopError
from gputop.model.trace import Trace

_LEVEL = 3


def trace_of(captured: Captured) -> Trace:
    """Raises GputopError."""
    if not isinstance(captured, KinetoCaptured):
        return Trace.from_chunks(captured.info, captured.chunks)
    captured.file.seek(0)
    path = Path(f"The trace of process {captured.info.pid}")
    source = Source(path, cast(io.BufferedReader, captured.file))
    if not source.head.lstrip().startswith(b"{"):
        raise GputopError("not_a_trace", path=path, cause="it is not Kineto's JSON")
    builder = chrome.read(source)
    builder.stamp = captured.info
    trace = with_remarks(builder.finish())[0]
    if not (len(trace) or trace.host):
        raise GputopError("kineto_empty", pid=captured.info.pid)
    return replace(trace, origin=trace.origin and replace(trace.origin, path=""))


def keep(captured: Captured, trace: Trace, path: Path, base_ns: int | None = None) -> None:
    """PyTorch's file is kept whole, with its shapes and stacks, and one key is put before it."""
    if not isinstance(captured, KinetoCaptured):
        save(trace, path, base_ns)
        return
    stamp = msgspec.structs.replace(trace.info, warnings=())
    captured.file.seek(0)
    while captured.file.read(1).isspace():  # and so past the opening brace
        pass
    with trace_file(path, _LEVEL) as stream:
        stream.write(msgspec.json.encode({KINETO_STAMP: stamp}).removesuffix(b"}") + b",\n")
        shutil.copyfileobj(captured.file, stream)
