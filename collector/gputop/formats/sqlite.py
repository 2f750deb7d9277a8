"""Reads a SQLite file without changing it, by the reader of whichever profiler's tables it has."""

import logging
import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from gputop.base.arrays import Array
from gputop.base.suppress import log_errors
from gputop.base.text import safe_text
from gputop.errors.explain import check_spare_memory
from gputop.formats.builder import NO_TIME, ColumnBatch, TraceBuilder
from gputop.formats.damage import Damage
from gputop.formats.registry import FileReader, Reader, find_readers
from gputop.formats.source import InputFile
from gputop.formats.unsupported import unsupported_database_error

logger = logging.getLogger(__name__)

_BATCH_ROWS = 1 << 14
# A view can run for ever. These bounds on one query are far above what a profiler's views need.
_MAX_VM_STEPS_PER_BYTE, _MIN_ROW_BYTES, _MAX_VALUE_BYTES = 50, 8, 16 << 20
_VM_STEPS_PER_TICK = 100_000
_QUERY_ERRORS = (sqlite3.Error, UnicodeDecodeError, MemoryError)  # the last two for garbled schemas
_EXPORT_AGAIN_FIX = "Export or copy it again, once the profiler has ended."


class Database:
    """Fetches rows as columns. Damage ends a table early, and an absent table has no rows."""

    def __init__(self, source: InputFile, connection: sqlite3.Connection, size: int) -> None:
        self.source = source
        self._connection = connection
        self._size = size
        self.error: str | None = None  # the first damage that was met
        self._fetched = self._expected = self._steps = 0
        self._pending: BaseException | None = None
        connection.text_factory = lambda text: text.decode("utf-8", "replace")
        connection.set_progress_handler(self._tick, _VM_STEPS_PER_TICK)
        if sys.version_info >= (3, 11):
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
        # Only with the second does SQLite open a file that is shorter than its header says.
        for setting in ("trusted_schema = OFF", "writable_schema = ON", "cell_size_check = ON"):
            self._fetch_all(f"PRAGMA {setting}")
        self.tables = {name for (name,) in self._fetch_all("SELECT name FROM sqlite_master")}

    def _check_limits(self, rows: int = 0) -> None:
        if self._steps > self._size * _MAX_VM_STEPS_PER_BYTE or rows > self._size // _MIN_ROW_BYTES:
            limit = "one of its views is endless, or far larger than the file"
            raise self.source.too_large_error(limit, _EXPORT_AGAIN_FIX)
        self.source.progress(min(self._fetched / self._expected, 1) if self._expected else 0)

    def _tick(self) -> bool:
        """Check the limits during a query. Returning True makes SQLite abort it."""
        self._steps += _VM_STEPS_PER_TICK
        try:
            self._check_limits()
        except BaseException as error:  # which sqlite3 would swallow
            self._pending = error
        return self._pending is not None

    def _query(self, sql: str) -> Iterator[list[Any]]:
        self._steps = count = 0
        rows: list[Any] = []
        try:
            cursor = self._connection.execute(sql)
            while True:
                rows.extend(islice(cursor, _BATCH_ROWS))  # fetchmany() loses them at an error
                if len(rows) < _BATCH_ROWS:
                    break
                count += len(rows)
                self._check_limits(count)
                yield rows
                rows = []
        except _QUERY_ERRORS as error:
            if self._pending or str(error) == "interrupted":
                raise self._pending or KeyboardInterrupt from None
            if isinstance(error, MemoryError):
                check_spare_memory()  # or the file would be blamed
            logger.debug("Cannot finish a query of %s: %s", self.source.path, error)
            self.error = self.error or safe_text(str(error) or "it is damaged")[:200]
        if rows:
            yield rows

    def _fetch_all(self, sql: str) -> list[Any]:
        return [row for rows in self._query(sql) for row in rows]

    def columns(self, table: str) -> set[str]:
        return {row[1] for row in self._fetch_all(f"PRAGMA table_info({table})")}

    def count_rows(self, *tables: str) -> None:
        """Count the rows of the large tables, by which progress is measured."""
        for table in self.tables.intersection(tables):
            self._expected += sum(n for (n,) in self._fetch_all(f"SELECT count(*) FROM {table}"))

    def batches(
        self, table: str, numbers: str, texts: str = "", missing: Mapping[str, int] = {}
    ) -> Iterator[ColumnBatch]:
        """Yield a table's columns, a batch of rows at a time.

        `numbers` and `texts` list the columns; "a|b" is whichever exists, and is keyed as "a".
        A value that is absent or of another type is "", NO_TIME, its value in `missing`, or 0.
        """
        present = self.columns(table)
        missing = {"start": NO_TIME, "end": NO_TIME, **missing}
        terms: dict[str, str] = {}
        blanks: dict[str, Array] = {}
        for choices in (*numbers.split(), *texts.split()):
            key = choices.partition("|")[0]
            is_text = choices in texts.split()
            column = next((f'"{name}"' for name in choices.split("|") if name in present), None)
            blank = "" if is_text else missing.get(key, 0)
            blanks[key] = np.array(blank, object if is_text else np.int64)
            if column:
                kind = "text" if is_text else "integer"
                terms[key] = f"CASE typeof({column}) WHEN '{kind}' THEN {column} ELSE {blank!r} END"
        if not terms:
            return
        layout = np.dtype([(key, blanks[key].dtype) for key in terms])
        for rows in self._query(f"SELECT {', '.join(terms.values())} FROM {table}"):
            self._fetched += len(rows)
            self._check_limits()
            records = np.array(rows, layout)
            yield {
                key: records[key] if key in terms else np.broadcast_to(blank, len(rows))
                for key, blank in blanks.items()
            }

    def rows(self, table: str, numbers: str, texts: str = "") -> Iterator[tuple[Any, ...]]:
        for batch in self.batches(table, numbers, texts):
            yield from zip(*(column.tolist() for column in batch.values()), strict=True)

    def create_view(self, view: str, select: str) -> None:
        """Create a view of our own, which is not stored in the file."""
        self._fetch_all(f"CREATE TEMP VIEW {view} AS {select}")


class SchemaReader(Reader[Database]):
    """Reads one profiler's tables, which it recognises by `Database.tables`."""


def map_rows(function: Callable[..., Any], *columns: Array) -> Array:
    """Return the numbers that a function gives for each row. It is called once for equal rows."""
    return np.array(list(map(cache(function), *(column.tolist() for column in columns))), np.int64)


def _is_nonempty_file(path: Path) -> bool:
    with log_errors(logger, f"look at {path}", OSError):
        return path.is_file() and path.stat().st_size > 0
    return False


def _copy_database(source: InputFile, log: Path | None, copy: Path) -> None:
    try:
        with copy.open("wb") as file:
            file.writelines(source.blocks())
        if log:
            shutil.copyfile(log, f"{copy}-wal")
    except OSError as error:
        cause = f"it could not be copied to {copy.parent.parent} ({error.strerror})"
        fix = "Set TMPDIR to a folder with room, and check that you may read any -wal file too."
        raise source.unreadable_error(cause, fix) from None


def _size_from_header(head: bytes) -> int:
    page, pages = int.from_bytes(head[16:18], "big"), int.from_bytes(head[28:32], "big")
    return (1 << 16 if page == 1 else page) * pages if head[24:28] == head[92:96] else 0


def _connect(source: InputFile, stack: ExitStack) -> Database:
    path = Path(os.path.realpath(source.path))
    log = wal if _is_nonempty_file(wal := Path(f"{path}-wal")) else None
    if log:
        source.damage[Damage.WAL_FILE] += 1
    # Not rolled back, for in doing so SQLite deletes whichever file the journal names.
    if _is_nonempty_file(Path(f"{path}-journal")):
        source.damage[Damage.JOURNAL_FILE] += 1
    # SQLite cannot read a log without writing beside the file, so that is done to a copy.
    if log or source.gzipped or not path.is_file():
        path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gputop-")), "copy")
        _copy_database(source, log, path)
    size = path.stat().st_size + (os.path.getsize(f"{path}-wal") if log else 0)
    if size < _size_from_header(source.head) and not log:
        source.damage[Damage.DATABASE_CUT_OFF] += 1
    uri = f"file:{quote(os.fsencode(path))}?mode=ro{'' if log else '&immutable=1'}"
    try:
        connection = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
    except sqlite3.Error as error:
        raise source.unreadable_error(error, _EXPORT_AGAIN_FIX) from None
    return Database(source, connection, size)


def read(source: InputFile) -> TraceBuilder:
    readers = find_readers(SchemaReader)
    with ExitStack() as stack:
        database = _connect(source, stack)
        if refusal := unsupported_database_error(source, database.tables):
            raise refusal
        builder = next((each.read(database) for each in readers if each.recognises(database)), None)
    if database.error and not (builder and builder.processes):
        raise source.unreadable_error(database.error, _EXPORT_AGAIN_FIX)
    if builder is None:
        names = " nor ".join(reader.name for reader in readers)
        cause = f"it is a SQLite database, but has the tables of neither {names}"
        raise source.not_a_trace_error(cause)
    if database.error:
        builder.warnings.insert(0, f"Part of the database could not be read: {database.error}.")
    return builder


READER = FileReader("SQLite", lambda source: source.head.startswith(b"SQLite format 3\0"), read)
