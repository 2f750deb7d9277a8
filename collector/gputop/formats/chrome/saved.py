"""Reads back a capture that gputop saved, and refuses one that is not whole."""

from pathlib import Path

from gputop.errors.failure import GputopError
from gputop.formats.chrome import reader
from gputop.formats.source import InputFile
from gputop.model.trace import Trace, TraceFormat


def load_capture(path: Path) -> Trace:
    """Read a whole capture of gputop's. `gputop.formats.read` takes any trace, and repairs it."""
    try:
        with path.open("rb") as file:
            builder = reader.read(InputFile(path, file))
        trace, *_ = builder.finish()
    except OSError as error:
        raise GputopError("bad_capture", path=path, cause=error) from None
    except GputopError as error:
        if error.failure.code == "bad_capture":
            raise
        raise GputopError("bad_capture", path=path, cause="it is not a whole trace") from error
    if builder.format != TraceFormat.GPUTOP:
        raise GputopError("bad_capture", path=path, cause="gputop did not write it")
    if builder.warnings or not all(fault.is_harmless for fault in +builder.source.damage):
        raise GputopError("bad_capture", path=path, cause="it is damaged")
    return trace
