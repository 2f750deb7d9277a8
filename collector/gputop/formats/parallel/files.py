"""Reads several large files at once, each in a worker."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from gputop.base.suppress import log_errors
from gputop.errors.failure import GputopError
from gputop.formats.chrome import reader as chrome
from gputop.formats.file import find_reader, read_file
from gputop.formats.parallel import limits
from gputop.formats.parallel.pool import WorkerPool
from gputop.formats.parallel.worker import Parent
from gputop.formats.source import FileId, InputFile, ProgressCallback, identify_file
from gputop.model.trace import Trace

logger = logging.getLogger(__name__)

_GZIP_RATIO = 20  # real traces unpack to between 10 and 25 times their size

ReadFile = Callable[[Path, ProgressCallback], list[Trace]]


def _estimate_json_bytes(path: Path) -> int:
    """Return about how much Chrome-trace JSON a file holds, or 0 if it is anything else.

    Other formats are left to the caller: their memory has no such bound, or they make temporary
    files that a killed worker would leave behind. A pipe can be read only once.
    """
    with log_errors(logger, f"look into {path}", OSError, GputopError):
        if path.is_file():
            with path.open("rb") as file:
                if find_reader(source := InputFile(path, file)) is chrome.READER:
                    return source.size * (_GZIP_RATIO if source.gzipped else 1)
    return 0


def _read_in_worker(parent: Parent, path: Path, file_id: FileId) -> list[Trace] | None:
    return read_file(path, parent.send) if identify_file(path) == file_id else None


@contextmanager
def read_ahead(paths: Sequence[Path]) -> Iterator[ReadFile]:
    """Start on these files, if that pays. Yield a `read_file`, to call for them in order."""
    sizes = {
        path: size for path in paths if len(paths) > 1 and (size := _estimate_json_bytes(path))
    }
    largest = max(sizes.values(), default=0)
    wanted = min(len(sizes), 1 + (sum(sizes.values()) - largest) // limits.MIN_BYTES_PER_READER)
    count = limits.count_readers(wanted, largest)
    with WorkerPool() as pool:
        if count < 2 or not pool.start(count):
            yield partial(read_file, in_parts=True)
            return
        tasks = {path: pool.submit(_read_in_worker, path, identify_file(path)) for path in sizes}

        def read(path: Path, progress: ProgressCallback) -> list[Trace]:
            task = tasks.pop(path, None)
            return (task and pool.result(task, progress)) or read_file(path, progress)

        yield read
