"""Opens a SQLite file without changing it, and fetches its rows as columns."""

import os
import shutil
import sqlite3
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from gputop.base.text import safe_text
from gputop.errors.explain import check_spare_memory
from gputop.errors.failure import GputopError
from gputop.formats.builder import NO_TIME, ColumnBatch
from gputop.formats.source import InputFile
from gputop.model.trace import Array

_BATCH_ROWS = 1 << 14
# A view can run for ever. These bounds on one query are far above what a profiler's views need.
_MAX_VM_STEPS_PER_BYTE, _MIN_ROW_BYTES, _MAX_VALUE_BYTES = 50, 8, 16 << 20
_VM_STEPS_PER_TICK = 100_000
_QUERY_ERRORS = (sqlite3.Error, UnicodeDecodeError, MemoryError)  # the last two for garbled schemas
_UNFINISHED_HINT = "The profiler may still be running, or may have been killed."
EXPORT_AGAIN_FIX = "Export or copy it again, once the profiler has ended."


class Database:
    """Damage ends a table early, with a warning. A table that is absent has no rows."""

    def __init__(self, source: InputFile, connection: sqlite3.Connection, size: int) -> None:
        self.source, self._connection, self._size = source, connection, size
        self.fault: str | None = None
        self._fetched = self._expected = self._steps = 0
        self._stop: BaseException | None = None
        connection.text_factory = lambda text: text.decode("utf-8", "replace")
        connection.set_progress_handler(self._tick, _VM_STEPS_PER_TICK)
        if sys.version_info >= (3, 11):
            connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
        # Only with the second does SQLite open a file that is shorter than its header says.
        for setting in ("trusted_schema = OFF", "writable_schema = ON", "cell_size_check = ON"):
            self._all(f"PRAGMA {setting}")
        self.tables = {name for (name,) in self._all("SELECT name FROM sqlite_master")}

    def _check(self, rows: int = 0) -> None:
        if self._steps > self._size * _MAX_VM_STEPS_PER_BYTE or rows > self._size // _MIN_ROW_BYTES:
            limit = "one of its views is endless, or far larger than the file"
            raise GputopError(
                "trace_too_large", path=self.source.path, limit=limit, fix=EXPORT_AGAIN_FIX
            )
        self.source.progress(min(self._fetched / self._expected, 1) if self._expected else 0)

    def _tick(self) -> bool:
        self._steps += _VM_STEPS_PER_TICK
        try:
            self._check()
        except BaseException as error:  # which sqlite3 would swallow
            self._stop = error
        return self._stop is not None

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
                self._check(count)
                yield rows
                rows = []
        except _QUERY_ERRORS as error:
            if self._stop or str(error) == "interrupted":
                raise self._stop or KeyboardInterrupt from None
            if isinstance(error, MemoryError):
                check_spare_memory()  # or the file would be blamed
            self.fault = self.fault or safe_text(str(error) or "it is damaged")[:200]
        if rows:
            yield rows

    def _all(self, sql: str) -> list[Any]:
        return [row for rows in self._query(sql) for row in rows]

    def columns(self, table: str) -> set[str]:
        return {row[1] for row in self._all(f"PRAGMA table_info({table})")}

    def expect(self, *tables: str) -> None:
        """Names the large tables, by which progress is measured."""
        for table in self.tables.intersection(tables):
            self._expected += sum(n for (n,) in self._all(f"SELECT count(*) FROM {table}"))

    def batches(
        self, table: str, numbers: str, texts: str = "", missing: Mapping[str, int] = {}
    ) -> Iterator[ColumnBatch]:
        """`numbers` and `texts` list columns; "a|b" is whichever exists, and is keyed as "a".

        What is absent or of another type is "", NO_TIME, its value in `missing`, or 0.
        """
        present = self.columns(table)
        missing = {"start": NO_TIME, "end": NO_TIME, **missing}
        terms, blanks = {}, dict[str, Array]()
        for choices in (*numbers.split(), *texts.split()):
            key, is_text = choices.partition("|")[0], choices in texts.split()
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
            self._check()
            found = np.array(rows, layout)
            yield {
                key: found[key] if key in terms else np.broadcast_to(blank, len(rows))
                for key, blank in blanks.items()
            }

    def rows(self, table: str, numbers: str, texts: str = "") -> Iterator[tuple[Any, ...]]:
        for batch in self.batches(table, numbers, texts):
            yield from zip(*(column.tolist() for column in batch.values()), strict=True)

    def define(self, view: str, select: str) -> None:
        """A view of our own, which is not stored in the file."""
        self._all(f"CREATE TEMP VIEW {view} AS {select}")

    @staticmethod
    def mapped(function: Callable[..., Any], *columns: Array) -> Array:
        """The numbers that a function gives for each row. It is called once for equal rows."""
        return np.array(list(map(cache(function), *(c.tolist() for c in columns))), np.int64)


def _is_nonempty_file(path: Path) -> bool:
    with suppress(OSError):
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
        raise GputopError("trace_unreadable", path=source.path, cause=cause, fix=fix) from None


def _size_from_header(head: bytes) -> int:
    page, pages = int.from_bytes(head[16:18], "big"), int.from_bytes(head[28:32], "big")
    return (1 << 16 if page == 1 else page) * pages if head[24:28] == head[92:96] else 0


def _connect(source: InputFile, stack: ExitStack) -> Database:
    path = Path(os.path.realpath(source.path))
    log = wal if _is_nonempty_file(wal := Path(f"{path}-wal")) else None
    if log:
        source.damage[f"The -wal file beside the database was read too. {_UNFINISHED_HINT}"] += 1
    # Not rolled back, for in doing so SQLite deletes whichever file the journal names.
    if _is_nonempty_file(Path(f"{path}-journal")):
        source.damage[f"A -journal file says that a write is unfinished. {_UNFINISHED_HINT}"] += 1
    # SQLite cannot read a log without writing beside the file, so that is done to a copy.
    if log or source.gzipped or not path.is_file():
        path = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gputop-")), "copy")
        _copy_database(source, log, path)
    size = path.stat().st_size + (os.path.getsize(f"{path}-wal") if log else 0)
    if size < _size_from_header(source.head) and not log:
        source.damage["The database is cut off; it was read up to there."] += 1
    uri = f"file:{quote(os.fsencode(path))}?mode=ro{'' if log else '&immutable=1'}"
    try:
        connection = stack.enter_context(closing(sqlite3.connect(uri, uri=True)))
    except sqlite3.Error as error:
        raise GputopError(
            "trace_unreadable", path=source.path, cause=error, fix=EXPORT_AGAIN_FIX
        ) from None
    return Database(source, connection, size)


@contextmanager
def open_database(source: InputFile) -> Iterator[Database]:
    with ExitStack() as stack:
        yield _connect(source, stack)
