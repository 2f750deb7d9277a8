"""Opens trace files and folders, telling formats apart by their content."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gputop.base.hostlist import natural
from gputop.base.text import safe_text
from gputop.base.units import counted
from gputop.errors.failure import GputopError
from gputop.formats import database, unsupported
from gputop.formats.chrome import reader as chrome
from gputop.formats.hints import with_remarks
from gputop.formats.multi_host import read_index
from gputop.formats.rocm import perfetto, rocprof_csv, rocprof_json
from gputop.formats.source import Progress, Source, unwatched
from gputop.model.clocks import on_one_clock
from gputop.model.combined import runs
from gputop.model.multi_host import Gathering
from gputop.model.trace import Trace, scrambled

MOST_FILES = 4096
# Each has `recognises` and `read`. The first that recognises a file reads it.
# A format that is kept in SQLite is listed in `database.SCHEMAS` instead.
READERS = (database, rocprof_json, chrome, perfetto, rocprof_csv)
_NAMED = 3


def _unreadable(path: Path, error: OSError) -> GputopError:
    fix = "Check its name, and that you may read it."
    return GputopError("trace_unreadable", path=path, cause=error.strerror or error, fix=fix)


def read_file(path: Path, progress: Progress = unwatched) -> list[Trace]:
    """A trace for each process in the file."""
    try:
        with path.open("rb") as file:
            source = Source(path, file, progress)
            if refusal := unsupported.refusal(source):
                raise refusal
            if not source.head.strip():
                cause = "its gzip stream is damaged" if source.gzipped and source.damage else ""
                raise GputopError("not_a_trace", path=path, cause=cause or "it is empty")
            for reader in READERS:
                if reader.recognises(source):
                    return with_remarks(reader.read(source).finish())
            raise GputopError(
                "not_a_trace", path=path, cause=f"it begins with {repr(source.head[:24])[1:]}"
            )
    except OSError as error:
        raise _unreadable(path, error) from None


def _files_in(folder: Path) -> list[Path]:
    """At any depth, since profilers make a folder for each host or run; rank2 before rank10."""

    def refuse(error: OSError) -> None:
        if error.filename == str(folder):
            raise _unreadable(folder, error)

    files: list[Path] = []
    seen = 0
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
        if (seen := seen + len(folders) + len(names)) > MOST_FILES:
            limit, fix = f"it holds over {MOST_FILES:,} files", "Name the traces that you want."
            raise GputopError("trace_too_large", path=folder, limit=limit, fix=fix)
    if not (files := list(filter(os.path.isfile, files))):
        raise GputopError("not_a_trace", path=folder, cause="it is a folder with no files")
    return sorted(files, key=lambda file: natural(str(file)))


def _listed(paths: list[Path]) -> str:
    names = ", ".join(safe_text(path.name) for path in paths[:_NAMED])
    return names + f" and {len(paths) - _NAMED} more" * (len(paths) > _NAMED)


def _identity(trace: Trace) -> tuple[object, ...]:
    """The same for one recording in two formats."""
    if not len(trace):
        return (id(trace),)
    return trace.info.rank, len(trace), *(int(scrambled(t).sum()) for t in (trace.start, trace.end))


def _left_out(
    errors: dict[Path, GputopError], indexes: Iterable[Gathering], repeats: list[Path]
) -> Iterator[str]:
    """Warnings about the files, and the ranks of a job, that gave no trace."""
    others = []
    for file, error in errors.items():
        if error.failure.code in ("not_a_trace", "trace_needs_export"):
            others.append(file)
        else:
            yield f"{error.failure.message} {error.failure.fix}"
    for capture in (capture for index in indexes for capture in index.captures):
        if capture.error:
            cause = capture.error.message.partition("\n")[0]
            yield f"Not captured: {capture.label}. {cause}"
    if others:
        yield f"Skipped, as no trace that gputop reads: {_listed(others)}."
    if repeats:
        yield f"Skipped, as another file has the same events: {_listed(repeats)}."


def read(paths: Sequence[Path], progress: Progress = unwatched) -> list[Trace]:
    """In order of rank. A file that was named must be a trace; a folder may hold others too."""
    files = [f for path in paths for f in (_files_in(path) if os.path.isdir(path) else [path])]
    indexes = {file: index for file in files if (index := read_index(file))}
    files = [file for file in files if file not in indexes] or files
    traces: dict[tuple[object, ...], Trace] = {}
    errors: dict[Path, GputopError] = {}
    repeats = []
    for done, file in enumerate(files):
        try:
            found = read_file(file, lambda part: progress((done + part) / len(files)))  # noqa: B023
        except GputopError as error:
            if file in paths:
                raise
            errors[file] = error
            continue
        new = {key: trace for trace in found if (key := _identity(trace)) not in traces}
        repeats += [] if new else [file]
        traces |= new
    if not traces:
        raise min(errors.values(), key=lambda error: error.failure.code == "not_a_trace")
    ordered = on_one_clock(sorted(traces.values(), key=lambda trace: trace.info.rank or 0))
    warnings = list(_left_out(errors, indexes.values(), repeats))
    if len(apart := runs(ordered)) > 1:
        warnings.append(f"These are {counted(len(apart), 'recording')} from different times.")
    return [trace.warned(*warnings) for trace in ordered]
