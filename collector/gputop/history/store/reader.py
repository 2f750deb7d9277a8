"""Reads a history's rows, whether or not a collector writes to it meanwhile."""

import logging
import math
import sqlite3
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from gputop.base.text import join_names
from gputop.base.units import format_count
from gputop.errors.failure import GputopError
from gputop.history.store import database
from gputop.history.store.records import NOBODY, TIER_PERIODS_S, Period, Sample, unpack
from gputop.history.store.summary import summarize
from gputop.model.past import PastEvent, PastProcess, Span
from gputop.model.snapshot import Snapshot

logger = logging.getLogger(__name__)

T = TypeVar("T")

_TIERS = range(len(TIER_PERIODS_S))
_ROW_COLUMNS = "id, tier, start, end"
_PROCESS_COLUMNS = PastProcess.__struct_fields__[: PastProcess.__struct_fields__.index("gpus")]
_MAX_WRITE_LAG_S = 9
_IDS_PER_QUERY = 500
_SMALL_OVERHANG = 1e-4  # of a period that is asked for: a row that sticks out less is not opened


class Row(NamedTuple):
    id: int
    tier: int
    start: float
    end: float


class HistoryReader:
    """Reads one state of a history. Rows that are damaged are left out, and counted."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._damaged = 0

    @property
    def warnings(self) -> list[str]:
        rows = format_count(self._damaged, "damaged row")
        return [f"Left out: {rows} of the history."] if self._damaged else []

    def _select_rows(self, condition: str, *values: object) -> list[Row]:
        query = f"SELECT {_ROW_COLUMNS} FROM periods WHERE {condition}"
        return list(map(Row._make, self._connection.execute(query, values)))

    def _read_blob(self, table: str, column: str, row_id: int, kind: type[T]) -> T | None:
        try:
            query = f"SELECT {column} FROM {table} WHERE id = ?"
            row = self._connection.execute(query, (row_id,)).fetchone()
            return unpack(row and row[0], kind)
        except (ValueError, sqlite3.DatabaseError) as error:
            if isinstance(error, sqlite3.DatabaseError) and not database.is_damage(error):
                raise
            logger.debug("Cannot read row %d of the history's %s: %s", row_id, table, error)
            self._damaged += 1
            return None

    def read_samples(self, row: Row) -> list[Sample]:
        return self._read_blob("periods", "content", row.id, list[Sample]) or []

    def read_period(self, row: Row) -> Period | None:
        if row.tier:
            return self._read_blob("periods", "content", row.id, Period)
        return summarize(samples) if (samples := self.read_samples(row)) else None

    def read_snapshots(self, row: Row) -> list[Snapshot]:
        """Return all of a row's snapshots, which in a summary is only the last."""
        if not row.tier:
            return [sample.snapshot for sample in self.read_samples(row)]
        snapshot = self._read_blob("periods", "snapshot", row.id, Snapshot)
        return [snapshot] if snapshot else []

    @cached_property
    def stored(self) -> Span:
        """The times of the first and the last sample, or (0, 0) if there is none."""
        query = "SELECT min(start), max(end) FROM periods WHERE parent IS NULL"
        first, last = self._connection.execute(query).fetchone()
        return (0, 0) if first is None else (first, last)

    def clamp_to_latest(self, time: float) -> float:
        """Return the latest sample's time for any so soon after it that the next may be coming."""
        _, last = self.stored
        query = "SELECT value FROM settings WHERE name = 'interval_s'"
        (interval_s,) = self._connection.execute(query).fetchone() or (0,)
        return last if 0 < time - last <= interval_s + _MAX_WRITE_LAG_S else time

    def find_host(self, time: float) -> str:
        """Return the name that the host had at about this time."""
        rows = sorted(self.find_rows_around(time), key=lambda row: abs(row.end - time))
        return next((s.host for row in rows for s in self.read_snapshots(row) if s.host), "")

    def _find_children(self, row: Row) -> list[Row]:
        """Return the rows that one sums up, unless some have been deleted."""
        children = self._select_rows("parent = ? AND tier = ?", row.id, row.tier - 1)
        query = "SELECT children FROM periods WHERE id = ?"
        is_whole = (
            children and (len(children),) == self._connection.execute(query, row[:1]).fetchone()
        )
        return children if is_whole else []

    def read_periods(self, since: float, until: float, max_s: float = math.inf) -> Iterator[Period]:
        """Yield periods that cover this time exactly once, each at most `max_s` long if it can be.

        Those at its ends may stick out.
        """
        slack_s = _SMALL_OVERHANG * (until - since)
        waiting = self._select_rows("parent IS NULL AND end >= ? AND start <= ?", since, until)
        waiting.sort(key=lambda row: -row.end)
        while waiting:
            row = waiting.pop()
            sticks_out = row.start < since - slack_s or row.end > until + slack_s
            is_coarse = sticks_out or TIER_PERIODS_S[row.tier] > max_s
            children = self._find_children(row) if is_coarse else []
            if not children and (period := self.read_period(row)):
                yield period
            else:
                children = children or self._find_children(row)
                waiting += [c for c in reversed(children) if c.end >= since and c.start < until]

    def list_rows(self, tier: int, since: float, until: float, limit: int) -> list[Row]:
        """Return the latest rows of a tier that ended in this time, the oldest first."""
        condition = "tier = ? AND end > ? AND end <= ? ORDER BY end DESC LIMIT ?"
        return self._select_rows(condition, tier, since, until, limit)[::-1]

    def find_rows_around(self, time: float) -> list[Row]:
        """Return each tier's last row that ended before a time and its next, the finest first."""
        return [
            row
            for tier in _TIERS
            for side in ("end < ? ORDER BY end DESC", "end >= ? ORDER BY end")
            for row in self._select_rows(f"tier = ? AND {side} LIMIT 1", tier, time)
        ]

    def read_processes(self, ids: Collection[int]) -> dict[int, PastProcess]:
        """Return what is stored of these processes. One whose row is lost still has its pid."""
        keys = [key for key in ids if key != NOBODY]
        found = {}
        for start in range(0, len(keys), _IDS_PER_QUERY):
            batch = keys[start : start + _IDS_PER_QUERY]
            marks = ", ".join("?" * len(batch))
            query = f"SELECT id, {', '.join(_PROCESS_COLUMNS)} FROM processes WHERE id IN ({marks})"
            for key, *values in self._connection.execute(query, batch):
                fields = dict(zip(_PROCESS_COLUMNS, values, strict=True))
                found[key] = msgspec.convert(fields, PastProcess)
        return {key: found.get(key) or PastProcess(pid=key % (1 << 31)) for key in keys}

    def list_events(
        self, since: float, until: float, backwards: bool = False
    ) -> Iterator[tuple[int, float, str, str, int | None, int | None]]:
        """Yield the id, time, kind, severity, GPU and pid of each event in this time."""
        order = "DESC" if backwards else "ASC"
        query = "SELECT id, time, kind, severity, gpu, pid FROM events WHERE time BETWEEN ? AND ?"
        return self._connection.execute(
            f"{query} ORDER BY time {order}, id {order}", (since, until)
        )

    def read_event(self, event_id: int) -> PastEvent | None:
        """Return an event. The steady clock of the collector that stored it means nothing now."""
        event = self._read_blob("events", "content", event_id, PastEvent)
        return event and replace(event, monotonic_s=None)


def _describe_absence(path: Path) -> GputopError:
    others = sorted(each.stem for each in path.parent.glob("*.db") if each != path)
    if not others:
        return GputopError("no_history", others="")
    names = join_names(others, 4)
    return GputopError("no_history", others=f" That of {names} is here: name one with --host.")


@contextmanager
def read_history(path: Path) -> Iterator[HistoryReader]:
    """Open a history that has samples. Any failure inside the block becomes a GputopError."""
    try:
        if not (path.exists() and (connection := database.open_for_reading(path))):
            raise _describe_absence(path)
        with closing(connection):
            connection.execute("BEGIN")
            if (reader := HistoryReader(connection)).stored == (0, 0):
                raise _describe_absence(path)
            yield reader
    except (sqlite3.Error, OSError, msgspec.ValidationError) as error:
        is_damaged = database.is_damage(error) or isinstance(error, msgspec.ValidationError)
        cause = getattr(error, "strerror", None) or error
        code = "history_damaged" if is_damaged else "history_unreadable"
        raise GputopError(code, path=path, cause=cause) from None
