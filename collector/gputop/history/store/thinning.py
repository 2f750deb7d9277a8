"""Keeps a history within its age and its size, by deleting the finest rows first."""

import sqlite3
from typing import NamedTuple

from gputop.history.store.records import TIER_PERIODS_S

DEFAULT_KEEP_S = 14 * 86400
DEFAULT_MAX_BYTES = 500 << 20
SEEN_PERIOD_S = 3600  # a process's row is renewed this often while it runs
_TIER_KEEP_S = 3600, 2 * 86400  # of the finest tiers; the others last as long as the history
_HEADROOM = 0.9  # leaves room for the journal, and for what comes before the next thinning
_CUT_SHARE = 20  # one row in so many goes at a time


class Limits(NamedTuple):
    """What bounds a history. None is what it was last given, or else the default."""

    keep_s: float | None = None
    max_bytes: int | None = None


def settle_limits(connection: sqlite3.Connection, given: Limits) -> tuple[float, int]:
    """Store the limits that are given, and return those in force."""
    for name, value in given._asdict().items():
        if value is not None:
            connection.execute("INSERT OR REPLACE INTO settings VALUES (?, ?)", (name, value))
    stored = dict(connection.execute("SELECT name, value FROM settings"))
    return stored.get("keep_s", DEFAULT_KEEP_S), stored.get("max_bytes", DEFAULT_MAX_BYTES)


def settle_time(connection: sqlite3.Connection, now: float, trust_clock: bool) -> float:
    """Store and return the time that ages count from. Only a trusted clock moves it forward."""
    last = connection.execute("SELECT value FROM settings WHERE name = 'thinned_at'").fetchone()
    if last and not trust_clock:
        now = min(now, last[0])
    connection.execute("INSERT OR REPLACE INTO settings VALUES ('thinned_at', ?)", (now,))
    return now


def _delete_before(connection: sqlite3.Connection, time: float) -> int:
    """Delete all that ended before a time, and return the number of rows."""
    before = connection.total_changes
    tiers = ", ".join(map(str, range(len(TIER_PERIODS_S))))
    connection.execute(f"DELETE FROM periods WHERE tier IN ({tiers}) AND end < ?", (time,))
    connection.execute("DELETE FROM events WHERE time < ?", (time,))
    # An hour's row that is left may still name a process that was last seen before the time.
    margin_s = SEEN_PERIOD_S + TIER_PERIODS_S[-1]
    connection.execute("DELETE FROM processes WHERE seen < ?", (time - margin_s,))
    return connection.total_changes - before


def _delete_summed_up(connection: sqlite3.Connection, tier: int, time: float) -> None:
    query = "DELETE FROM periods WHERE tier = ? AND end <= ? AND +parent IS NOT NULL"
    connection.execute(query, (tier, time))


def _measure_bytes(connection: sqlite3.Connection) -> tuple[int, int]:
    """Return the size of the file, and how much of it is in use."""
    query = "SELECT * FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
    pages, free, page_bytes = connection.execute(query).fetchone()
    return pages * page_bytes, (pages - free) * page_bytes


def _cut_largest_tier(connection: sqlite3.Connection, min_bytes: int) -> bool:
    """Delete the oldest rows of the largest tier that a coarser one sums up, if it is large."""
    largest = connection.execute(
        "SELECT tier, count(*), sum(length(content) + ifnull(length(snapshot), 0)) AS size"
        " FROM periods WHERE parent IS NOT NULL GROUP BY tier ORDER BY size DESC"
    ).fetchone()
    if not largest or largest[2] < min_bytes:
        return False
    query = "SELECT end FROM periods WHERE parent IS NOT NULL AND tier = ? ORDER BY end LIMIT ?, 1"
    (time,) = connection.execute(query, (largest[0], largest[1] // _CUT_SHARE)).fetchone()
    _delete_summed_up(connection, largest[0], time)
    return True


def _cut_oldest(connection: sqlite3.Connection) -> bool:
    """Delete the oldest part of everything. Return False if nothing is left to delete."""
    first, last = connection.execute(
        "SELECT min(time), max(time) FROM"
        " (SELECT end AS time FROM periods UNION ALL SELECT time FROM events)"
    ).fetchone()
    return first != last and bool(_delete_before(connection, first + (last - first) / _CUT_SHARE))


def thin(connection: sqlite3.Connection, now: float, keep_s: float, max_bytes: int) -> None:
    """Delete what is too old, and then what there is no room for. Call it in a transaction."""
    _delete_before(connection, now - keep_s)
    for tier, tier_keep_s in enumerate(_TIER_KEEP_S):
        _delete_summed_up(connection, tier, now - tier_keep_s)
    while _measure_bytes(connection)[1] > _HEADROOM * max_bytes:
        if not (_cut_largest_tier(connection, max_bytes // 20) or _cut_oldest(connection)):
            break


def shrink(connection: sqlite3.Connection, max_bytes: int) -> None:
    """Give the disk back the file's unused pages, if they are many. Call it in no transaction."""
    size, used = _measure_bytes(connection)
    if size > used and (size > max_bytes or size > 1.25 * used + (1 << 20)):
        connection.executescript("PRAGMA incremental_vacuum")
