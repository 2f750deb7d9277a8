"""Adds samples and events to a history, and sums up each period as it ends.

Every row but the latest has a parent in the next tier, which sums it up. So the rows with no parent
cover the recorded time exactly once, whenever the collector is killed and however its clock is set.
"""

import itertools
import logging
import math
import sqlite3
from collections.abc import Iterator, Sequence

from gputop.history.store import thinning
from gputop.history.store.records import TIER_PERIODS_S, Period, Sample, pack, process_id, unpack
from gputop.history.store.summary import merge, summarize
from gputop.model.past import PastEvent
from gputop.model.snapshot import Process, job_label

logger = logging.getLogger(__name__)

_MAX_COMMAND_CHARS = 2000
_THIN_EVERY_S = 60
_SAVE_PROCESS = """
INSERT INTO processes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, ?, ?) ON CONFLICT (id) DO UPDATE
SET user = excluded.user, uid = excluded.uid, command = excluded.command, seen = excluded.seen,
    peak_gpu_memory_bytes = max(
        ifnull(peak_gpu_memory_bytes, excluded.peak_gpu_memory_bytes),
        ifnull(excluded.peak_gpu_memory_bytes, peak_gpu_memory_bytes))
"""
_END_PROCESS = """
UPDATE processes SET ended = ?
WHERE id = (SELECT id FROM processes WHERE pid = ? ORDER BY seen DESC LIMIT 1) AND ended IS NULL
"""

_Saved = tuple[tuple[object, ...], int]  # what may change in a process's row, and its peak


def _find_bucket(time: float, tier: int) -> int:
    return math.ceil(time / TIER_PERIODS_S[tier])


class HistoryWriter:
    """Writes to one connection. Make a new writer after any error."""

    def __init__(
        self, connection: sqlite3.Connection, limits: thinning.Limits, interval_s: float
    ) -> None:
        self.connection = connection
        connection.execute(
            "INSERT OR REPLACE INTO settings VALUES ('interval_s', ?)", (interval_s,)
        )
        self.keep_s, self.max_bytes = thinning.settle_limits(connection, limits)
        self._saved: dict[int, _Saved] = {}
        self._unsummed: dict[int, list[Sample]] = {}  # by row, so as not to read them back
        self._buckets: dict[int, int] = {}  # of each tier, as it was last summed up
        self._thinned_at = -math.inf

    def write(self, samples: Sequence[Sample], events: Sequence[PastEvent]) -> None:
        """Store these in one transaction. Raises sqlite3.Error, and then has stored nothing."""
        with self.connection:
            self.connection.execute("BEGIN IMMEDIATE")
            for _, block in itertools.groupby(samples, lambda s: _find_bucket(s.snapshot.time, 1)):
                self._add_samples(list(block))
            self._save_processes(samples)
            self._add_events(events)
            if samples:
                self._sum_up(samples[-1].snapshot.time)

    def thin(self, now: float, trust_clock: bool = True) -> None:
        """Delete what is past the limits, unless that was done a moment ago."""
        if abs(now - self._thinned_at) >= _THIN_EVERY_S:
            with self.connection:
                self.connection.execute("BEGIN IMMEDIATE")
                time = thinning.settle_time(self.connection, now, trust_clock)
                thinning.thin(self.connection, time, self.keep_s, self.max_bytes)
            thinning.shrink(self.connection, self.max_bytes)
            self._thinned_at = now

    def _add_row(
        self, tier: int, start: float, end: float, children: int, *blobs: bytes | None
    ) -> int:
        query = "INSERT INTO periods VALUES (NULL, ?, ?, ?, NULL, ?, ?, ?)"
        return self.connection.execute(query, (tier, start, end, children, *blobs)).lastrowid or 0

    def _add_samples(self, samples: list[Sample]) -> None:
        start = min(sample.snapshot.time - sample.seconds for sample in samples)
        end = max(sample.snapshot.time for sample in samples)
        self._unsummed[self._add_row(0, start, end, 0, pack(samples), None)] = samples

    def _add_events(self, events: Sequence[PastEvent]) -> None:
        for event in events:
            row = event.time, event.kind, event.severity.value, event.gpu, event.pid, pack(event)
            self.connection.execute("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", row)
            if event.process:
                self.connection.execute(_END_PROCESS, (event.time, event.pid))

    def _save_processes(self, samples: Sequence[Sample]) -> None:
        """Write the rows of the processes that are new, or of which something has changed."""
        latest: dict[int, tuple[Process, float]] = {}
        peaks: dict[int, int] = {}
        for sample in samples:
            held: dict[int, int] = {}
            for process in sample.snapshot.processes:
                latest[key := process_id(sample.boot, process)] = process, sample.snapshot.time
                if process.gpu_memory_bytes is not None:
                    held[key] = held.get(key, 0) + process.gpu_memory_bytes
            for key, count in held.items():
                if count > peaks.get(key, -1):
                    peaks[key] = count
        saved: dict[int, _Saved] = {}
        for key, (process, time) in latest.items():
            before = self._saved.get(key, ((), -1))
            details = process.uid, process.command, time // thinning.SEEN_PERIOD_S
            saved[key] = details, max(before[1], peaks.get(key, -1))
            if saved[key] != before:
                self._save_process(key, process, time, peaks.get(key))
        self._saved = saved or self._saved

    def _save_process(self, key: int, process: Process, time: float, peak: int | None) -> None:
        command = process.command and process.command[:_MAX_COMMAND_CHARS]
        started = (
            None if process.run_time_s is None else max(0, round(time - process.run_time_s, 1))
        )
        who = process.pid, process.user, process.uid, command
        job = job_label(process), process.slurm_job, process.rank, process.rank_group
        self.connection.execute(_SAVE_PROCESS, (key, *who, *job, started, peak, time))

    def _sum_up(self, now: float) -> None:
        """Give a parent to the rows of every period but the current ones."""
        for tier in range(1, len(TIER_PERIODS_S)):
            if self._buckets.get(tier) == (current := _find_bucket(now, tier)):
                return
            self._buckets[tier] = current
            query = "SELECT id, start, end FROM periods WHERE parent IS NULL AND tier = ?"
            buckets: dict[int, list[tuple[int, float, float]]] = {}
            for row in self.connection.execute(f"{query} ORDER BY end", (tier - 1,)).fetchall():
                buckets.setdefault(_find_bucket(row[2], tier), []).append(row)
            for bucket, rows in buckets.items():
                if bucket != current:
                    self._add_parent(tier, rows)

    def _read_children(self, tier: int, ids: Sequence[int]) -> Iterator[tuple[object, bytes]]:
        """Yield each row's content and snapshot. One that is damaged is left out."""
        for child in ids:
            if samples := self._unsummed.pop(child, None):
                yield samples, b""
                continue
            query = "SELECT content, snapshot FROM periods WHERE id = ?"
            content, snapshot = self.connection.execute(query, (child,)).fetchone()
            try:
                yield unpack(content, Period if tier else list[Sample]), snapshot
            except ValueError as error:
                logger.debug("Cannot read row %d of the history: %s", child, error)

    def _add_parent(self, tier: int, rows: Sequence[tuple[int, float, float]]) -> None:
        ids, starts, ends = zip(*rows, strict=True)
        children = list(self._read_children(tier - 1, ids))
        parent = 0
        if samples := [s for each, _ in children if isinstance(each, list) for s in each]:
            blobs = pack(summarize(samples)), pack(samples[-1].snapshot)
        elif periods := [each for each, _ in children if isinstance(each, Period)]:
            blobs = pack(merge(periods)), children[-1][1]
        if children:
            parent = self._add_row(tier, min(starts), max(ends), len(ids), *blobs)
        query = "UPDATE periods SET parent = ? WHERE id = ?"
        self.connection.executemany(query, [(parent, child) for child in ids])
