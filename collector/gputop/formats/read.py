"""Opens trace files and folders, and puts their traces in order."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from gputop.base.arrays import hash64
from gputop.base.hostlist import natural_sort_key
from gputop.base.text import join_names, safe_text
from gputop.base.units import format_count
from gputop.errors.failure import GputopError
from gputop.formats.clocks import align_clocks
from gputop.formats.companions import find_better_files
from gputop.formats.file import unreadable_error
from gputop.formats.job_index import read_index
from gputop.formats.parallel.files import read_ahead
from gputop.formats.parallel.pool import WorkerDiedError
from gputop.formats.source import ProgressCallback, ignore_progress
from gputop.model.combined import group_by_run
from gputop.model.multi_host import CaptureIndex
from gputop.model.trace import Trace

MAX_FILES = 4096
_MAX_FILES_LISTED = 3


def _may_be_file(path: Path) -> bool:
    try:
        return stat.S_ISREG(path.stat().st_mode)
    except OSError as error:  # if access is refused, reading it will say so
        return isinstance(error, PermissionError)


def _list_files(folder: Path, errors: dict[Path, GputopError]) -> list[Path]:
    """List files at any depth, since profilers make a folder for each host; rank2 before rank10.

    A folder within it that cannot be listed is added to `errors`.
    """

    def on_error(error: OSError) -> None:
        path = Path(error.filename)
        errors[path] = unreadable_error(path, error)
        if path == folder:
            raise errors[path]

    files: list[Path] = []
    seen = 0
    for parent, folders, names in os.walk(folder, onerror=on_error):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
        if (seen := seen + len(folders) + len(names)) > MAX_FILES:
            limit = f"it holds over {MAX_FILES:,} files"
            fix = "Name the traces that you want."
            raise GputopError("trace_too_large", path=folder, limit=limit, fix=fix)
    files = list(filter(_may_be_file, files))
    if not files and not any(path.is_relative_to(folder) for path in errors):
        raise GputopError("not_a_trace", path=folder, cause="it is a folder with no files")
    return sorted(files, key=lambda file: natural_sort_key(str(file)))


def _format_file_names(paths: list[Path]) -> str:
    return join_names([safe_text(path.name) for path in paths], _MAX_FILES_LISTED)


def _fingerprint(trace: Trace) -> tuple[object, ...]:
    """Return a key that is the same for one recording in two formats."""
    if not len(trace):
        return (id(trace),)
    return trace.info.rank, len(trace), *(int(hash64(t).sum()) for t in (trace.start, trace.end))


def _skipped_file_warnings(
    errors: dict[Path, GputopError], indexes: Iterable[CaptureIndex], duplicates: list[Path]
) -> Iterator[str]:
    """Yield warnings about the files, the folders and the ranks of a job that gave no trace."""
    others = []
    for file, error in errors.items():
        if error.failure.code in ("not_a_trace", "trace_needs_export"):
            others.append(file)
        else:
            yield error.failure.message_and_fix
    for capture in (capture for index in indexes for capture in index.captures):
        if capture.error:
            cause = capture.error.message.partition("\n")[0]
            yield f"Not captured: {capture.label}. {cause}"
    if others:
        yield f"Skipped, as no trace that gputop reads: {_format_file_names(others)}."
    if duplicates:
        yield f"Skipped, as another file has the same events: {_format_file_names(duplicates)}."


def read(paths: Sequence[Path], progress: ProgressCallback = ignore_progress) -> list[Trace]:
    """Return the traces in files and folders, by rank. Only in a folder are other files skipped."""
    errors: dict[Path, GputopError] = {}
    files = []
    for path in paths:
        files += _list_files(path, errors) if os.path.isdir(path) else [path]
    indexes = {file: index for file in files if (index := read_index(file))}
    files = [file for file in files if file not in indexes] or files
    traces: dict[tuple[object, ...], Trace] = {}
    duplicates = []
    better = find_better_files(files)
    read_files = set()
    count = max(len(files) - len(better), 1)
    with read_ahead([file for file in files if file not in better]) as read_file:
        for done, file in enumerate(sorted(files, key=better.__contains__)):
            if better.get(file) in read_files:
                continue
            try:
                found = read_file(file, lambda part: progress(min((done + part) / count, 1)))  # noqa: B023
            except GputopError as error:
                if file in paths or isinstance(error, WorkerDiedError):
                    raise
                errors[file] = error
                continue
            read_files.add(file)
            new = {key: trace for trace in found if (key := _fingerprint(trace)) not in traces}
            if not new:
                duplicates.append(file)
            traces |= new
    if not traces:
        raise min(errors.values(), key=lambda error: error.failure.code == "not_a_trace")
    ordered = align_clocks(sorted(traces.values(), key=lambda trace: trace.info.rank or 0))
    warnings = list(_skipped_file_warnings(errors, indexes.values(), duplicates))
    if len(runs := group_by_run(ordered)) > 1:
        warnings.append(f"These are {format_count(len(runs), 'recording')} from different times.")
    return [trace.with_warnings(*warnings) for trace in ordered]
