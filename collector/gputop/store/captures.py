"""A capture as it arrived, by either route: its trace, and saving it."""

import io
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import cast

import msgspec

from gputop.errors.failure import GputopError, make_failure
from gputop.formats.chrome import reader
from gputop.formats.chrome.header import KINETO_INFO_KEY
from gputop.formats.chrome.writer import save_trace, write_trace_json
from gputop.formats.files import SavedFile, UnwritableError, new_capture_path
from gputop.formats.hints import add_hints
from gputop.formats.source import BLOCK_BYTES, InputFile
from gputop.model.capture import RawCapture, RawKinetoCapture
from gputop.model.trace import Trace

_GZIP_LEVEL = 3


def parse_capture(captured: RawCapture) -> Trace:
    """Raises GputopError."""
    if not isinstance(captured, RawKinetoCapture):
        return Trace.from_chunks(captured.info, captured.chunks)
    captured.file.seek(0)
    path = Path(f"The trace of process {captured.info.pid}")
    source = InputFile(path, cast(io.BufferedReader, captured.file))
    if not source.head.lstrip().startswith(b"{"):
        raise GputopError("not_a_trace", path=path, cause="it is not Kineto's JSON")
    builder = reader.read(source)
    builder.stamp = captured.info
    trace = add_hints(builder.finish())[0]
    if not (len(trace) or trace.host):
        raise GputopError("kineto_empty", pid=captured.info.pid)
    return replace(trace, origin=trace.origin and replace(trace.origin, path=""))


def _kineto_json_with_header(captured: RawKinetoCapture, trace: Trace) -> Iterator[bytes]:
    stamp = msgspec.structs.replace(trace.info, warnings=())
    captured.file.seek(0)
    while captured.file.read(1).isspace():  # and so past the opening brace
        pass
    yield msgspec.json.encode({KINETO_INFO_KEY: stamp}).removesuffix(b"}") + b",\n"
    while block := captured.file.read(BLOCK_BYTES):
        yield block


def save_capture(
    captured: RawCapture, trace: Trace, path: Path, base_ns: int | None = None, force: bool = False
) -> SavedFile:
    """PyTorch's file is kept whole, with its shapes and stacks, and one key is put before it."""
    if isinstance(captured, RawKinetoCapture):
        return write_trace_json(path, _kineto_json_with_header(captured, trace), _GZIP_LEVEL, force)
    return save_trace(trace, path, base_ns, force)


def save_capture_with_fallback(
    captured: RawCapture, trace: Trace, path: Path, base_ns: int | None = None, force: bool = False
) -> SavedFile:
    """Save at `path`, or in the captures folder if that can no longer be written."""
    try:
        return save_capture(captured, trace, path, base_ns, force)
    except UnwritableError as error:
        with suppress(GputopError):
            saved = save_capture(captured, trace, new_capture_path(trace.info.pid), base_ns)
            reason = make_failure("output_diverted", path=path, cause=error.cause, other=saved.path)
            return replace(saved, error=reason)
        raise
