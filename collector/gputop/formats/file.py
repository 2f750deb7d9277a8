"""Opens one trace file, telling formats apart by their content."""

from pathlib import Path

from gputop.errors.failure import GputopError
from gputop.formats.chrome import reader as chrome
from gputop.formats.hints import add_hints
from gputop.formats.nsys import report as nsys_report
from gputop.formats.parallel.parts import read_in_parts
from gputop.formats.registry import FileReader, find_readers
from gputop.formats.source import InputFile, ProgressCallback, ignore_progress
from gputop.formats.unsupported import unsupported_file_error
from gputop.model.trace import Trace


def unreadable_error(path: Path, error: OSError) -> GputopError:
    fix = "Check its name, and that you may read it."
    return GputopError("trace_unreadable", path=path, cause=error.strerror or error, fix=fix)


def find_reader(source: InputFile) -> FileReader:
    """Return the reader for a file, or raise the reason that there is none."""
    if (refusal := unsupported_file_error(source)) and not nsys_report.recognises(source):
        raise refusal
    if not source.head.strip():
        damaged = source.gzipped and source.damage
        raise source.not_a_trace_error("its gzip stream is damaged" if damaged else "it is empty")
    for reader in find_readers(FileReader):
        if reader.recognises(source):
            return reader
    cause = f"it begins with {repr(source.head[:24])[1:]}"
    if source.path.suffix == ".pb":
        cause = f"it is damaged, or another kind of protobuf than XPlane ({cause})"
    raise source.not_a_trace_error(cause)


def read_file(
    path: Path, progress: ProgressCallback = ignore_progress, in_parts: bool = False
) -> list[Trace]:
    """Return a trace for each process in the file. With `in_parts`, workers may help."""
    try:
        with path.open("rb") as file:
            reader = find_reader(source := InputFile(path, file, progress))
            read = read_in_parts if in_parts and reader is chrome.READER else reader.read
            return list(map(add_hints, read(source).finish()))
    except OSError as error:
        raise unreadable_error(path, error) from None
