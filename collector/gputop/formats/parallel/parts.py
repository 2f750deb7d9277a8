"""Reads one large Chrome trace in parts: the first here, and each of the others in a worker.

A worker guesses where an event begins, and stops before anything whose meaning depends on what came
earlier. Its part is used only if the reading here arrives at exactly that place. What it left is
read here, so a damaged file or a slow worker changes nothing but the time.
"""

from collections import deque
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from gputop.errors.failure import GputopError
from gputop.formats.builder import TraceBuilder
from gputop.formats.chrome.reader import EventReader, EventsRead, is_self_contained
from gputop.formats.chrome.stream import EventStream, Position
from gputop.formats.parallel import limits
from gputop.formats.parallel.pool import WorkerPool
from gputop.formats.parallel.worker import Parent
from gputop.formats.source import FileId, InputFile, identify_file

_MAX_PARTS = 4  # each worker must read past all that comes before its own


class _Part(NamedTuple):
    start: Position
    end: Position
    event_count: int
    events: EventsRead


def _read_part(parent: Parent, path: Path, file_id: FileId, start: int, stop: int) -> _Part | None:
    if identify_file(path) != file_id:
        return None
    # The parent will meet any error itself, in its place.
    with suppress(OSError, GputopError), path.open("rb") as file:
        source = InputFile(path, file)
        reader, stream = EventReader(source), EventStream(source)
        first = last = stream.guess_position(start)
        source.damage.clear()
        count = 0
        for events in stream.sound_batches():
            if not is_self_contained(events):
                break
            reader.add_events(events)
            last, count = stream.position, count + len(events)
            if last.offset >= stop or parent.is_waiting:
                break
        return _Part(first, last, count, reader.export())
    return None


def _find_bounds(size: int, workers: int) -> list[int]:
    """Return where each worker's part begins, and the end. The first part has a head start."""
    head_start = limits.MIN_BYTES_PER_READER * 3 // 4
    share = (size - head_start) // (workers + 1)
    return [*(size - share * left for left in range(workers, 0, -1)), size]


def read_in_parts(source: InputFile) -> TraceBuilder:
    """Read a Chrome trace, with workers if it is large and not gzipped."""
    size = 0 if source.gzipped else source.size
    wanted = min(size // limits.MIN_BYTES_PER_READER, _MAX_PARTS)
    count = limits.count_readers(wanted, size // max(wanted, 1))
    reader, stream = EventReader(source), EventStream(source)
    with WorkerPool() as pool:
        tasks = deque(
            (start, pool.submit(_read_part, source.path, source.file_id, start, stop))
            for start, stop in pairwise(_find_bounds(size, pool.start(count - 1)))
        )
        for events in stream.batches():
            reader.add_events(events)
            while tasks and stream.position.offset >= tasks[0][0]:
                _, task = tasks.popleft()
                pool.hurry(task)
                if (part := pool.result(task)) and part.start == stream.position:
                    reader.extend(part.events)
                    stream.skip_to(part.end, part.event_count)
    return reader.finish(stream)
