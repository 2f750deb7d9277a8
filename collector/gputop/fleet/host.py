"""Stays connected to one host, and keeps its latest sample."""

import asyncio
import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from gputop.base.units import format_rough_time
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.fleet.remote_client import RemoteClient
from gputop.fleet.targets import HostTarget
from gputop.fleet.transport import Transport
from gputop.history.events import EventLog
from gputop.model.snapshot import Snapshot, SnapshotFilter

logger = logging.getLogger(__name__)

SLOW_AFTER_S = 3.0  # beyond the interval
SILENCE_TIMEOUT_S = 15.0
_FIRST_RETRY_S = 2.0
_MAX_RETRY_S = 30.0
_REFUSAL_CODES = "host_login", "host_key", "step_refused"
_REFUSED_RETRY_S = 120.0  # servers ban an address that keeps failing to log in
_MAX_EVENTS = 100


@dataclass(frozen=True)
class WatchOptions:
    interval_s: float = 1.0
    selection: SnapshotFilter = field(default_factory=SnapshotFilter)
    window_s: float | None = None  # before a connection's first sample, so that it has rates


class RemoteHost:
    """One followed host. `on_update` is called after each sample and each failure."""

    def __init__(
        self,
        target: HostTarget,
        remote_program: str | None,
        options: WatchOptions,
        on_update: Callable[["RemoteHost"], None],
    ) -> None:
        self.target = target
        self._remote_program = remote_program
        self._options = options
        self._on_update = on_update
        self.client: RemoteClient | None = None
        self.snapshot: Snapshot | None = None  # None while it is down
        self.failure: Failure | None = None
        self.log = EventLog(_MAX_EVENTS)
        self.retry_at: float | None = None
        self._transport: Transport | None = None
        self._routes = target.routes  # the last that worked comes first
        self._refused = False  # whether the last attempt ended in one of _REFUSAL_CODES
        self._due_at = 0.0  # of the next sample
        self._seen = EventLog()  # before any filter
        self._retry_now = asyncio.Event()

    @property
    def is_slow(self) -> bool:
        return bool(self.failure and self.failure.code == "host_slow")

    @property
    def client_or_failure(self) -> RemoteClient | Failure:
        """Its client, or why there is none. A host that is only slow may yet answer."""
        return self.client or self.failure or self.target.routes[0].lost_failure("it is connecting")

    def retry(self) -> None:
        self._retry_now.set()

    def check_liveness(self, paused_s: float = 0.0) -> None:
        """Notice a late sample. `paused_s` is how long this process was itself suspended."""
        self._due_at += paused_s
        late_s = time.monotonic() - self._due_at
        if not (self.client and self._transport) or late_s < SLOW_AFTER_S:
            return
        silent_s = self._transport.silent_s
        if min(late_s, silent_s) > SILENCE_TIMEOUT_S:
            cause = f"it sent nothing for {format_rough_time(silent_s)}"
            self.client.fail(self.client.lost_failure(cause))
        elif self.snapshot:
            was_slow = self.is_slow
            silence = format_rough_time(late_s + self._options.interval_s)
            self.failure = make_failure("host_slow", host=self.target.host, time=silence)
            if not was_slow:
                self._on_update(self)

    async def _connect(self) -> RemoteClient:
        """Try each route in turn."""
        failures = []
        self._refused = False
        for route in self._routes:
            try:
                self._transport = Transport(route, self._remote_program, self._options.interval_s)
                client = await self._transport.open()
            except GputopError as error:
                logger.debug("Cannot connect by %s: %s", type(route).__name__, error)
                failures.append(error.failure)
                await self._disconnect()
            else:
                self._routes = (route, *(other for other in self._routes if other != route))
                return client
        first, *others = failures
        self._refused = any(each.code in _REFUSAL_CODES for each in failures)
        more = (f"The other way failed too. {f.message_and_fix}" for f in others if f != first)
        raise GputopError(replace(first, fix="\n".join([first.fix, *more])))

    async def _disconnect(self) -> None:
        transport = self._transport
        self._transport = self.client = None
        if transport:
            await transport.close()

    async def _sample(self, client: RemoteClient, within_s: float) -> Snapshot:
        self._due_at = time.monotonic() + within_s
        return await client.snapshot()

    async def _follow(self) -> None:
        client = self.client = await self._connect()
        options = self._options
        known = set(self._seen.after())  # a new connection is sent the collector's whole log
        client.subscribe(options.window_s or options.interval_s)
        snapshot = await self._sample(client, 0)
        events = tuple(event for event in snapshot.events if event not in known)
        if options.window_s:
            events += (await self._sample(client, options.window_s)).events
            client.subscribe(options.interval_s)
            snapshot = await self._sample(client, 0)
            events += snapshot.events
        snapshot = replace(snapshot, events=events)
        while True:
            self._seen.add(snapshot.events)
            self.snapshot = self.target.filter_snapshot(snapshot, options.selection)
            self.failure = None
            self.log.add(self.snapshot.events)
            self._on_update(self)
            snapshot = await self._sample(client, options.interval_s)

    async def run(self, delay_s: float) -> None:
        """Follow the host until cancelled, reconnecting with exponential back-off."""
        await asyncio.sleep(delay_s)
        backoff_s = _FIRST_RETRY_S
        while True:
            began = time.monotonic()
            try:
                await self._follow()
            except GputopError as error:
                self.snapshot = self.client = None
                self.failure = error.failure
                if time.monotonic() - began > _MAX_RETRY_S:
                    backoff_s = _FIRST_RETRY_S
                wait_s = _REFUSED_RETRY_S if self._refused else backoff_s
                self.retry_at = time.monotonic() + wait_s * random.uniform(0.75, 1)
                self._retry_now.clear()
                self._on_update(self)
            finally:
                await self._disconnect()
            backoff_s = min(2 * backoff_s, _MAX_RETRY_S)
            waiting = asyncio.ensure_future(self._retry_now.wait())
            try:
                await asyncio.wait([waiting], timeout=(self.retry_at or 0) - time.monotonic())
            finally:
                waiting.cancel()
            self.retry_at = None
