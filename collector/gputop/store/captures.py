"""A capture as it arrived, by either route: its trace, and saving it."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

import msgspec

from gputop.errors.failure import GputopError, failure
from gputop.formats.chrome import reader
from gputop.formats.chrome.header import KINETO_STAMP
from gputop.formats.chrome.writer import save, write_trace
from gputop.formats.files import Saved, UnwritableError, new_capture_path
from gputop.formats.hints import with_remarks
from gputop.formats.source import BLOCK_BYTES, Source
from gputop.model.capture import Captured, KinetoCaptured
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
    builder = reader.read(source)
    builder.stamp = captured.info
    trace = with_remarks(builder.finish())[0]
    if not (len(trace) or trace.host):
        raise GputopError("kineto_empty", pid=captured.info.pid)
    return replace(trace, origin=trace.origin and replace(trace.origin, path=""))


def _stamped(captured: KinetoCaptured, trace: Trace) -> Iterator[bytes]:
    stamp = msgspec.structs.replace(trace.info, warnings=())
    captured.file.seek(0)
    while captured.file.read(1).isspace():  # and so past the opening brace
        pass
    yield msgspec.json.encode({KINETO_STAMP: stamp}).removesuffix(b"}") + b",\n"
    while block := captured.file.read(BLOCK_BYTES):
        yield block


def keep(
    captured: Captured, trace: Trace, path: Path, base_ns: int | None = None, force: bool = False
) -> Saved:
    """PyTorch's file is kept whole, with its shapes and stacks, and one key is put before it."""
    if isinstance(captured, KinetoCaptured):
        return write_trace(path, _stamped(captured, trace), _LEVEL, force)
    return save(trace, path, base_ns, force)


def keep_or_divert(
    captured: Captured, trace: Trace, path: Path, base_ns: int | None = None, force: bool = False
) -> Saved:
    """Save at `path`, or in the captures folder if that can no longer be written."""
    try:
        return keep(captured, trace, path, base_ns, force)
    except UnwritableError as error:
        with suppress(GputopError):
            saved = keep(captured, trace, new_capture_path(trace.info.pid), base_ns)
            reason = failure("output_diverted", path=path, cause=error.cause, other=saved.path)
            return replace(saved, error=reason)
        raise
