"""Stays connected to one host, and keeps its latest sample."""

import asyncio
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from gputop.base.units import format_rough_time
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.fleet.targets import HostTarget
from gputop.fleet.transport import Transport
from gputop.history.series import EventLog
from gputop.model.snapshot import Snapshot, SnapshotFilter
from gputop.service.client import Client

SLOW_AFTER_S, SILENCE_TIMEOUT_S = 3.0, 15.0  # beyond the interval
_FIRST_RETRY_S, _MAX_RETRY_S = 2.0, 30.0
_REFUSAL_CODES = "host_login", "host_key", "step_refused"
_REFUSED_RETRY_S = 120.0  # servers ban an address that keeps failing to log in
_MAX_EVENTS = 100


@dataclass(frozen=True)
class WatchOptions:
    interval_s: float = 1.0
    selection: SnapshotFilter = field(default_factory=SnapshotFilter)
    window_s: float | None = None  # before a connection's first sample, so that it has rates


class RemoteHost:
    """`on_news` hears of each sample and each failure."""

    def __init__(
        self,
        place: HostTarget,
        remote: str | None,
        how: WatchOptions,
        on_news: Callable[["RemoteHost"], None],
    ) -> None:
        self.place, self._remote, self._how, self._on_news = place, remote, how, on_news
        self.client: Client | None = None
        self.snapshot: Snapshot | None = None  # None while it is down
        self.failure: Failure | None = None
        self.log = EventLog(_MAX_EVENTS)
        self.retry_at: float | None = None
        self._link: Transport | None = None
        self._routes, self._refused = place.routes, False
        self._due_at, self._seen = 0.0, EventLog()
        self._retry_now = asyncio.Event()

    @property
    def is_slow(self) -> bool:
        return bool(self.failure and self.failure.code == "host_slow")

    def retry(self) -> None:
        self._retry_now.set()

    def check_pulse(self, paused_s: float = 0.0) -> None:
        """Notice a late sample. `paused_s` is for how long this process was itself suspended."""
        self._due_at += paused_s
        if (
            not (self.client and self._link)
            or (late_s := time.monotonic() - self._due_at) < SLOW_AFTER_S
        ):
            return
        if late_s > SILENCE_TIMEOUT_S and (silent_s := self._link.silent_s) > SILENCE_TIMEOUT_S:
            self._link.give_up(f"it sent nothing for {format_rough_time(silent_s)}")
        elif self.snapshot:
            known, silence = self.is_slow, format_rough_time(late_s + self._how.interval_s)
            self.failure = make_failure("host_slow", host=self.place.host, time=silence)
            if not known:
                self._on_news(self)

    async def _connect(self) -> Client:
        failures, self._refused = [], False
        for route in self._routes:
            try:
                self._link = Transport(route, self._remote, self._how.interval_s)
                client = await self._link.open()
            except GputopError as error:
                failures.append(error.failure)
                await self._hang_up()
            else:
                self._routes = (route, *(other for other in self._routes if other != route))
                return client
        first, *others = failures
        self._refused = any(each.code in _REFUSAL_CODES for each in failures)
        more = (f"The other way failed too. {f.message} {f.fix}" for f in others if f != first)
        raise GputopError(replace(first, fix="\n".join([first.fix, *more])))

    async def _hang_up(self) -> None:
        link, self._link, self.client = self._link, None, None
        if link:
            await link.close()

    async def _sample(self, client: Client, within_s: float) -> Snapshot:
        self._due_at = time.monotonic() + within_s
        return await client.snapshot()

    async def _follow(self) -> None:
        client = self.client = await self._connect()
        how, known = self._how, set(self._seen.after())
        # A new connection is given the collector's whole log.
        client.subscribe(how.window_s or how.interval_s)
        snapshot = await self._sample(client, 0)
        events = tuple(event for event in snapshot.events if event not in known)
        if how.window_s:
            events += (await self._sample(client, how.window_s)).events
            client.subscribe(how.interval_s)
            snapshot = await self._sample(client, 0)
            events += snapshot.events
        snapshot = replace(snapshot, events=events)
        while True:
            self._seen.add(snapshot.events)
            self.snapshot, self.failure = self.place.part_of(snapshot, how.selection), None
            self.log.add(self.snapshot.events)
            self._on_news(self)
            snapshot = await self._sample(client, how.interval_s)

    async def run(self, delay_s: float) -> None:
        await asyncio.sleep(delay_s)
        pause_s = _FIRST_RETRY_S
        while True:
            began = time.monotonic()
            try:
                await self._follow()
            except GputopError as error:
                self.snapshot, self.failure, self.client = None, error.failure, None
                if time.monotonic() - began > _MAX_RETRY_S:
                    pause_s = _FIRST_RETRY_S
                wait_s = _REFUSED_RETRY_S if self._refused else pause_s
                self.retry_at = time.monotonic() + wait_s * random.uniform(0.75, 1)
                self._retry_now.clear()
                self._on_news(self)
            finally:
                await self._hang_up()
            pause_s = min(2 * pause_s, _MAX_RETRY_S)
            waiting = asyncio.ensure_future(self._retry_now.wait())
            try:
                await asyncio.wait([waiting], timeout=(self.retry_at or 0) - time.monotonic())
            finally:
                waiting.cancel()
            self.retry_at = None
