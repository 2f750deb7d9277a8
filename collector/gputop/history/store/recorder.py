"""Stores a collector's snapshots and events from a thread, so that no disk holds up the monitor."""

import fcntl
import logging
import os
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import asdict

from gputop.base import monotonic
from gputop.errors.failure import GputopError
from gputop.history.store import database, location
from gputop.history.store.records import Sample, read_boot
from gputop.history.store.samples import SampleMaker
from gputop.history.store.thinning import Limits
from gputop.history.store.writer import HistoryWriter
from gputop.linux.blocking import start_daemon_thread
from gputop.model.gpu import Severity
from gputop.model.past import PastEvent
from gputop.model.snapshot import Event, Snapshot

logger = logging.getLogger(__name__)

T = TypeVar("T")

FLUSH_INTERVAL_S = 4.0
_MAX_WAITING_SAMPLES = 900  # while the file cannot be written; older ones are then dropped
_MAX_WAITING_EVENTS = 10_000
_FIRST_SAMPLE_POLL_S = 0.05
_CLOSE_TIMEOUT_S = 4.0
_TRUST_CLOCK_AFTER_S = 3600  # a host may boot with a wrong clock, and set it later


def _take_all(queue: deque[T]) -> list[T]:
    return [queue.popleft() for _ in range(len(queue))]


class Recorder:
    """Writes one history, unless another collector does.

    `report` is called, on the recorder's thread, when a problem with the file begins or ends.
    """

    def __init__(
        self, path: Path, limits: Limits, interval_s: float, report: Callable[[Severity, str], None]
    ) -> None:
        self.path = path
        self._limits = limits
        self._interval_s = interval_s
        self._report = report
        self._maker = SampleMaker(interval_s, read_boot())
        self._new_samples: deque[Sample] = deque(maxlen=_MAX_WAITING_SAMPLES)
        self._new_events: deque[PastEvent] = deque(maxlen=_MAX_WAITING_EVENTS)
        self._samples: list[Sample] = []  # taken from those, and not yet stored
        self._events: list[PastEvent] = []
        self._diffs: dict[Event, dict[str, Any]] = {}
        self._lock_fd: int | None = None
        self._others_until = 0.0  # the time that another collector may have recorded
        self._first_time: float | None = None  # of the first sample that this one stored
        self._writer: HistoryWriter | None = None
        self._needs_check = True
        self._problem = ""
        self.is_standing_by = False
        self._stopping, self._stopped = threading.Event(), threading.Event()

    @property
    def keep_s(self) -> float | None:
        """How long the history lasts, while this collector writes it."""
        return writer.keep_s if (writer := self._writer) else None

    def add_snapshot(self, snapshot: Snapshot) -> None:
        self._new_samples.append(self._maker.make_sample(snapshot))

    def attach_diff(self, event: Event, diff: dict[str, Any]) -> None:
        """Have a diff stored with an event that is about to be added."""
        self._diffs[event] = diff

    def add_events(self, events: Iterable[Event]) -> None:
        for event in events:
            self._new_events.append(PastEvent(**asdict(event), diff=self._diffs.pop(event, None)))

    def start(self) -> None:
        start_daemon_thread(self._run, "history")

    def stop(self) -> None:
        """Store what is left. It waits only a few seconds for a disk that hangs."""
        self._stopping.set()
        self._stopped.wait(_CLOSE_TIMEOUT_S)

    def _run(self) -> None:
        # The first sample is stored at once, since the user may ask as soon as this has started.
        while not (self._new_samples or self._stopping.wait(_FIRST_SAMPLE_POLL_S)):
            pass
        self.flush()
        while not self._stopping.wait(FLUSH_INTERVAL_S):
            self.flush()
        self.flush()
        self.close()
        self._stopped.set()

    def close(self) -> None:
        self._close_writer()
        if self._lock_fd is not None:
            os.close(self._lock_fd)
            self._lock_fd = None

    def _close_writer(self) -> None:
        if self._writer:
            self._writer.connection.close()
            self._writer = None

    def _take_lock(self) -> bool:
        """Return whether this is the one collector that may write the file. Raises OSError."""
        location.prepare_folder(self.path)
        lock = self.path.with_suffix(".lock")
        if self._lock_fd is not None:
            if lock.exists() and os.path.samestat(lock.stat(), os.fstat(self._lock_fd)):
                return True
            self.close()  # the folder was deleted
        descriptor = location.open_private(lock)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            os.close(descriptor)
            if isinstance(error, BlockingIOError):
                return False
            raise
        self._lock_fd = descriptor
        return True

    def _open_writer(self) -> HistoryWriter:
        try:
            connection = database.open_for_writing(self.path, self._needs_check)
        except sqlite3.DatabaseError as error:
            if not database.is_damage(error):
                raise
            kept = database.salvage(self.path)
            what = f"What could be read of it is in use again, and the old file is {kept.name}."
            self._report(Severity.WARNING, f"The history was damaged. {what}")
            connection = database.open_for_writing(self.path)
        self._needs_check = False
        try:
            return HistoryWriter(connection, self._limits, self._interval_s)
        except BaseException:
            connection.close()
            raise

    def _write(self) -> None:
        if not self.path.exists():  # the user has deleted it
            self._close_writer()
        if self._writer is None:
            was_standing_by, self.is_standing_by = self.is_standing_by, not self._take_lock()
            if was_standing_by or self.is_standing_by:
                self._others_until = monotonic.now()
                self._samples, self._events = [], []
            if self.is_standing_by:
                return
            self._writer = self._open_writer()
        samples = [
            sample
            for sample in self._samples
            if sample.snapshot.steady_time - sample.seconds >= self._others_until
        ]
        if samples or self._events:
            self._writer.write(samples, self._events)
        self._samples, self._events = [], []
        if samples:
            self._thin(self._writer, samples[-1].snapshot)

    def _thin(self, writer: HistoryWriter, latest: Snapshot) -> None:
        """Delete what has expired, but not by a clock that is far ahead, which would delete all."""
        if self._first_time is None:
            self._first_time = latest.steady_time
        trust_clock = latest.steady_time - self._first_time >= _TRUST_CLOCK_AFTER_S
        writer.thin(min(latest.time, latest.steady_time), trust_clock)

    def flush(self) -> None:
        """Store what has come. After a failure, it is kept for the next time."""
        self._samples = (self._samples + _take_all(self._new_samples))[-_MAX_WAITING_SAMPLES:]
        self._events = (self._events + _take_all(self._new_events))[-_MAX_WAITING_EVENTS:]
        try:
            self._write()
        except Exception as error:  # recording must go on once the cause has passed
            logger.debug("Cannot write the history", exc_info=not self._problem)
            self._close_writer()
            self._needs_check |= database.is_damage(error)
            if isinstance(error, GputopError):
                cause = "a newer gputop wrote its file"
            else:
                cause = getattr(error, "strerror", None) or str(error)
            self._note_problem(Severity.WARNING, f"History cannot be written: {cause}.")
            return
        if self.is_standing_by:
            message = "Another collector keeps this host's history. This one does once that stops."
            self._note_problem(Severity.INFO, message)
        elif self._problem:
            self._problem = ""
            self._report(Severity.INFO, "History is being written again.")

    def _note_problem(self, severity: Severity, message: str) -> None:
        if message != self._problem:
            self._problem = message
            self._report(severity, message)
