"""Samples one source for any number of subscribers."""

import asyncio
import math
import time
from typing import Protocol

from gputop.base import monotonic
from gputop.history.series import EventLog, History
from gputop.model.snapshot import Event, Severity, Snapshot, error_snapshot

_LATE_CALL_INTERVAL_S = 0.3
_MAX_SAMPLE_AGE_S = 1.2
_HEALTH_CHECK_INTERVAL_S = 0.7


class SnapshotSource(Protocol):
    @property
    def has_late_call(self) -> bool: ...

    async def sample(self) -> Snapshot: ...

    async def check_health(self) -> bool: ...

    def close(self) -> None: ...


def _errors(snapshot: Snapshot) -> list[object]:
    return [snapshot.error, *(gpu.error for gpu in snapshot.gpus)]


def _is_urgent(snapshot: Snapshot, last: Snapshot) -> bool:
    return _errors(snapshot) != _errors(last) or any(event.xid for event in snapshot.events)


class Sampler:
    """Hands out only the latest snapshot, so a slow subscriber skips some and costs nothing."""

    def __init__(self, source: SnapshotSource, interval_s: float) -> None:
        self._source, self._interval_s = source, interval_s
        self._wanted: dict[object, float] = {}
        self._rescheduled = asyncio.Event()
        self._sampled = asyncio.Event()
        self._began = 0.0
        self.latest: Snapshot | None = None
        self.history, self.log = History(), EventLog()
        self.keeps_history = True

    def note(self, kind: str, message: str, pid: int, at: float | None = None) -> None:
        """Log what was done to a process, once for each of its GPUs. `at` is a Unix time."""
        processes = self.latest.processes if self.latest else ()
        gpus = [process.gpu for process in processes if process.pid == pid] or [None]
        at = at or time.time()
        steady = monotonic.from_wall(at)
        if self.latest and self.latest.recording:
            at, steady = self.latest.time, self.latest.steady_time
        self.log.add(
            Event(
                round(at, 3), kind, Severity.INFO, message, gpu, pid, monotonic_s=round(steady, 3)
            )
            for gpu in gpus
        )

    def _period(self) -> float:
        return min([self._interval_s, *self._wanted.values()])

    async def _sample(self) -> Snapshot:
        try:
            return await self._source.sample()
        except Exception as error:  # clients must hear of it, not wait for ever
            return error_snapshot(error)

    async def run(self) -> None:
        while True:
            began = time.monotonic()
            snapshot = await self._sample()
            # The first sample includes opening the driver; rates count from its end.
            self._began = began if self.latest else time.monotonic()
            self.latest = snapshot
            if self.keeps_history:
                self.history.add(snapshot)
            self.log.add(snapshot.events)
            self._sampled.set()
            self._sampled.clear()
            await self._wait_for_turn()

    async def _wait_for_turn(self) -> None:
        while True:
            period = self._period()
            if self._source.has_late_call:
                period = min(period, _LATE_CALL_INTERVAL_S)
            self._rescheduled.clear()
            left = self._began + period - time.monotonic()
            # Under a long interval a failed GPU must still be noticed soon.
            checking = period > _MAX_SAMPLE_AGE_S and left > _HEALTH_CHECK_INTERVAL_S
            if await self._is_rescheduled_within(
                _HEALTH_CHECK_INTERVAL_S if checking else max(left, 0.001)
            ):
                continue
            if not checking or not await self._in_order():
                return

    async def _in_order(self) -> bool:
        try:
            return await self._source.check_health()
        except Exception:  # sampling must go on, and a sample tells of the fault if it lasts
            return False

    async def _is_rescheduled_within(self, seconds: float) -> bool:
        """asyncio.wait_for would cost a cancellation and two exceptions for every sample."""
        loop = asyncio.get_running_loop()
        alarm = loop.call_later(seconds, self._rescheduled.set)
        try:
            await self._rescheduled.wait()
        finally:
            alarm.cancel()
        return loop.time() < alarm.when() - 0.001

    def request_interval(self, subscriber: object, interval_s: float | None) -> None:
        """Sample at least this often, or with None, stop doing so."""
        if interval_s is None:
            self._wanted.pop(subscriber, None)
        else:
            self._wanted[subscriber] = interval_s
            self._rescheduled.set()

    async def fresh_snapshot(self) -> Snapshot:
        """The latest sample, or a new one if that is over a second old."""
        if self.latest and time.monotonic() - self._began > _MAX_SAMPLE_AGE_S:
            self._began = -math.inf
            self._rescheduled.set()
            await self._sampled.wait()
        while self.latest is None:
            await self._sampled.wait()
        return self.latest

    async def next(self, last: Snapshot, interval_s: float) -> Snapshot:
        """The sample nearest to one interval from now, or an earlier one with news of trouble."""
        due = time.monotonic() + interval_s
        while True:
            await self._sampled.wait()
            snapshot = self.latest or last
            early = due - time.monotonic() - self._period() / 2
            if early <= 0 or _is_urgent(snapshot, last):
                return snapshot
