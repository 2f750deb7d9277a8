"""Opens a history's file, creates its tables, and saves what it can of a damaged one."""

import logging
import os
import sqlite3
from contextlib import closing
from pathlib import Path

from gputop.base.suppress import log_errors
from gputop.errors.failure import GputopError
from gputop.history.store.location import open_private
from gputop.history.store.records import TIER_PERIODS_S
from gputop.linux.files import create_numbered

logger = logging.getLogger(__name__)

SCHEMA_VERSION = 1
_APPLICATION_ID = 0x67707574  # "gput"
_BUSY_TIMEOUT_S = 3.0
_TABLES = "settings", "periods", "processes", "events"
_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
BEGIN IMMEDIATE;
CREATE TABLE settings (name TEXT UNIQUE NOT NULL, value);
CREATE TABLE periods (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    tier INTEGER NOT NULL,
    start REAL NOT NULL,
    end REAL NOT NULL,
    parent INTEGER,
    children INTEGER NOT NULL,
    content BLOB NOT NULL,
    snapshot BLOB
);
CREATE INDEX periods_by_time ON periods (tier, end);
CREATE INDEX periods_by_parent ON periods (parent, tier, end, start);
CREATE TABLE processes (
    id INTEGER PRIMARY KEY,
    pid INTEGER NOT NULL,
    user TEXT,
    uid INTEGER,
    command TEXT,
    job TEXT,
    slurm_job TEXT,
    rank INTEGER,
    rank_group TEXT,
    started REAL,
    ended REAL,
    peak_gpu_memory_bytes INTEGER,
    seen REAL NOT NULL
);
CREATE INDEX processes_by_pid ON processes (pid);
CREATE INDEX processes_by_time ON processes (seen);
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    time REAL NOT NULL,
    kind TEXT NOT NULL,
    severity TEXT NOT NULL,
    gpu INTEGER,
    pid INTEGER,
    content BLOB NOT NULL
);
CREATE INDEX events_by_time ON events (time);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""


def is_damage(error: Exception) -> bool:
    """Return whether an error tells of the file's content, and not of a lock or of the disk."""
    return type(error) is sqlite3.DatabaseError


def _connect(path: Path) -> sqlite3.Connection:
    # Even a reader may write: it rolls back what a killed collector left half done.
    address = f"{path.absolute().as_uri()}?mode=rw"
    connection = sqlite3.connect(address, _BUSY_TIMEOUT_S, isolation_level=None, uri=True)
    connection.text_factory = lambda text: text.decode(errors="replace")
    return connection


def _has_tables(connection: sqlite3.Connection, path: Path) -> bool:
    """Return False for an empty file. Raises if it is not a history that this release reads."""
    application, version, tables = connection.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if not (application or version or tables):
        return False
    if application != _APPLICATION_ID:
        raise sqlite3.DatabaseError("it is not a history of gputop's")
    if version > SCHEMA_VERSION:
        raise GputopError("history_too_new", path=path, version=version)
    return True


def open_for_reading(path: Path) -> sqlite3.Connection | None:
    """Open a history, or return None if it is empty. Raises sqlite3.Error or GputopError."""
    connection = _connect(path)
    try:
        connection.execute("PRAGMA query_only = ON")
        connection.execute("PRAGMA writable_schema = ON")  # or a file that is cut off is refused
        if _has_tables(connection, path):
            return connection
    except BaseException:
        connection.close()
        raise
    connection.close()
    return None


def open_for_writing(path: Path, check: bool = False) -> sqlite3.Connection:
    """Open or create a history, and with `check` read it through. Raises OSError too."""
    if not os.path.lexists(path):
        os.close(open_private(path))
    connection = _connect(path)
    try:
        if not _has_tables(connection, path):
            connection.executescript(_SCHEMA)
        # Not WAL, which is unsafe on NFS, and whose readers need room on the disk.
        connection.execute("PRAGMA journal_mode = PERSIST")
        connection.execute(f"PRAGMA journal_size_limit = {256 << 10}")
        connection.execute("PRAGMA cache_size = -512")
        if check and (found := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise sqlite3.DatabaseError(found)
    except BaseException:
        connection.close()
        raise
    return connection


def _copy_readable(old: sqlite3.Connection, new: sqlite3.Connection, table: str) -> None:
    """Copy a table's rows in order. After each damaged one, go on a little further ahead."""
    position, stride = 0, 1
    while position < 1 << 63:
        try:
            query = f"SELECT rowid, * FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT 1"
            if (row := old.execute(query, (position,)).fetchone()) is None:
                return
        except sqlite3.DatabaseError as error:
            if not is_damage(error):
                raise
            position, stride = position + stride, stride + 1 + stride // 8
            continue
        position, stride = max(position, row[0]) + 1, 1
        marks = ", ".join("?" * (len(row) - 1))
        new.execute(f"INSERT OR IGNORE INTO {table} VALUES ({marks})", row[1:])


def _mend_parents(connection: sqlite3.Connection) -> None:
    """Have lost hours summed up again. Any other row without its parent is counted further up."""
    lost = "parent NOT IN (SELECT id FROM periods)"
    below_top = len(TIER_PERIODS_S) - 2
    connection.execute(f"UPDATE periods SET parent = NULL WHERE {lost} AND tier = {below_top}")
    connection.execute(f"UPDATE periods SET parent = 0 WHERE parent IS NOT NULL AND {lost}")


def salvage(path: Path) -> Path:
    """Replace a damaged history by what can be read of it. Return where the old file now is."""
    fresh = path.with_suffix(".new")
    fresh.unlink(missing_ok=True)
    try:
        with closing(open_for_writing(fresh)) as new, closing(_connect(path)) as old:
            new.execute("PRAGMA journal_mode = DELETE")
            new.execute("BEGIN")
            with log_errors(logger, "read the damaged history", sqlite3.DatabaseError):
                old.execute("PRAGMA writable_schema = ON")  # or a file that is cut off is refused
                names = {name for (name,) in old.execute("SELECT name FROM sqlite_master")}
                application = old.execute("PRAGMA application_id").fetchone()[0]
                tables = names.intersection(_TABLES) if application == _APPLICATION_ID else set()
                for table in tables:
                    _copy_readable(old, new, table)
            _mend_parents(new)
            new.execute("COMMIT")
        kept = create_numbered(path.with_suffix(".damaged"), lambda name: os.link(path, name))
        path.with_name(f"{path.name}-journal").unlink(missing_ok=True)
        fresh.replace(path)
    finally:
        fresh.unlink(missing_ok=True)
    return kept
