"""Samples one source, and publishes its snapshots and events to any number of listeners."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Generic, Protocol, TypeVar

from msgspec.structs import replace

from gputop.base import monotonic
from gputop.base.suppress import log_errors
from gputop.history.events import EventLog
from gputop.model.gpu import Severity
from gputop.model.snapshot import Event, Snapshot, error_snapshot

logger = logging.getLogger(__name__)

_ItemT = TypeVar("_ItemT")

_LATE_CALL_INTERVAL_S = 0.3
_MAX_SAMPLE_AGE_S = 1.2
_HEALTH_CHECK_INTERVAL_S = 0.7


class SnapshotSource(Protocol):
    """Where snapshots come from: this host, or a recording."""

    @property
    def has_late_call(self) -> bool: ...  # a call of the driver is overdue, so sample again soon

    async def sample(self) -> Snapshot: ...

    async def check_health(self) -> bool: ...

    def close(self) -> None: ...


class Publisher(Generic[_ItemT]):
    """Calls its listeners with every item. They run on the event loop, and must not block."""

    def __init__(self) -> None:
        self._listeners: list[Callable[[_ItemT], object]] = []

    def add_listener(self, listener: Callable[[_ItemT], object]) -> None:
        self._listeners.append(listener)

    def remove_listener(self, listener: Callable[[_ItemT], object]) -> None:
        self._listeners.remove(listener)

    def publish(self, item: _ItemT) -> None:
        for listener in tuple(self._listeners):
            try:
                listener(item)
            except Exception:  # sampling must go on for the others
                logger.debug("A listener failed", exc_info=True)


def _errors(snapshot: Snapshot) -> list[object]:
    return [snapshot.error, *(gpu.error for gpu in snapshot.gpus)]


def _is_urgent(snapshot: Snapshot, last: Snapshot) -> bool:
    return _errors(snapshot) != _errors(last) or any(event.xid for event in snapshot.events)


class Sampler:
    """Samples at the shortest interval that anybody wants, and keeps only the latest snapshot."""

    def __init__(self, source: SnapshotSource, interval_s: float) -> None:
        self._source = source
        self._intervals_s = [interval_s]
        self._rescheduled = asyncio.Event()
        self._sampled = asyncio.Event()
        self._last_sample_at = 0.0
        self.latest: Snapshot | None = None
        self.snapshots: Publisher[Snapshot] = Publisher()
        self.events: Publisher[tuple[Event, ...]] = Publisher()

    def publish_event(self, kind: str, message: str, pid: int, at: float | None = None) -> None:
        """Publish what was done to a process, once for each of its GPUs. `at` is a Unix time."""
        processes = self.latest.processes if self.latest else ()
        gpus = [process.gpu for process in processes if process.pid == pid] or [None]
        at = at or time.time()
        steady = monotonic.from_wall(at)
        if self.latest and self.latest.recording:
            at, steady = self.latest.time, self.latest.steady_time
        at, steady = round(at, 3), round(steady, 3)
        event = Event(at, kind, Severity.INFO, message, pid=pid, monotonic_s=steady)
        self.events.publish(tuple(replace(event, gpu=gpu) for gpu in gpus))

    async def run(self) -> None:
        """Sample until cancelled."""
        while True:
            began = time.monotonic()
            try:
                snapshot = await self._source.sample()
            except Exception as error:  # clients must hear of it, not wait for ever
                snapshot = error_snapshot(error)
                if not self.latest or self.latest.error != snapshot.error:
                    logger.debug("Cannot sample", exc_info=True)
            # The first sample includes opening the driver; rates count from its end.
            self._last_sample_at = began if self.latest else time.monotonic()
            self.latest = snapshot
            if snapshot.events:
                self.events.publish(snapshot.events)
            self.snapshots.publish(snapshot)
            self._sampled.set()
            self._sampled.clear()
            await self._wait_until_due()

    async def _wait_until_due(self) -> None:
        while True:
            period_s = min(self._intervals_s)
            if self._source.has_late_call:
                period_s = min(period_s, _LATE_CALL_INTERVAL_S)
            self._rescheduled.clear()
            left_s = self._last_sample_at + period_s - time.monotonic()
            # Under a long interval a failed GPU must still be noticed soon.
            checking = period_s > _MAX_SAMPLE_AGE_S and left_s > _HEALTH_CHECK_INTERVAL_S
            wait_s = _HEALTH_CHECK_INTERVAL_S if checking else max(left_s, 0.001)
            if await self._is_rescheduled_within(wait_s):
                continue
            if not checking or not await self._is_healthy():
                return

    async def _is_healthy(self) -> bool:
        # Sampling must go on, and a sample tells of the fault if it lasts.
        with log_errors(logger, "check the GPUs' health", Exception):
            return await self._source.check_health()
        return False

    async def _is_rescheduled_within(self, seconds: float) -> bool:
        # asyncio.wait_for would cost a cancellation and two exceptions for every sample.
        loop = asyncio.get_running_loop()
        alarm = loop.call_later(seconds, self._rescheduled.set)
        try:
            await self._rescheduled.wait()
        finally:
            alarm.cancel()
        return loop.time() < alarm.when() - 0.001

    @contextmanager
    def sampling_every(self, interval_s: float) -> Iterator[None]:
        """Sample at least this often inside the block."""
        self._intervals_s.append(interval_s)
        self._rescheduled.set()
        try:
            yield
        finally:
            self._intervals_s.remove(interval_s)

    async def fresh_snapshot(self) -> Snapshot:
        """Return the latest snapshot, or a new one if that is over a second old."""
        if self.latest and time.monotonic() - self._last_sample_at > _MAX_SAMPLE_AGE_S:
            self._last_sample_at = -math.inf
            self._rescheduled.set()
            await self._sampled.wait()
        while self.latest is None:
            await self._sampled.wait()
        return self.latest

    async def next_snapshot(self, last: Snapshot, interval_s: float) -> Snapshot:
        """Return the snapshot nearest to one interval from now, or an earlier one with a fault."""
        due = time.monotonic() + interval_s
        while True:
            await self._sampled.wait()
            snapshot = self.latest or last
            is_due = due - time.monotonic() <= min(self._intervals_s) / 2
            if is_due or _is_urgent(snapshot, last):
                return snapshot


class SnapshotFeed:
    """Serves one reader at its own pace. A slow one skips snapshots, but gets all their events."""

    def __init__(self, sampler: Sampler, event_log: EventLog) -> None:
        self._sampler = sampler
        self._event_log = event_log
        self._events_sent = 0

    async def run(self, interval_s: float, send: Callable[[Snapshot], Awaitable[object]]) -> None:
        """Send a snapshot now and at every interval, until cancelled. It can be run again."""
        with self._sampler.sampling_every(interval_s):
            snapshot = await self._sampler.fresh_snapshot()
            while True:
                events = self._event_log.after(self._events_sent)
                self._events_sent = self._event_log.count
                await send(replace(snapshot, events=events))
                snapshot = await self._sampler.next_snapshot(snapshot, interval_s)
