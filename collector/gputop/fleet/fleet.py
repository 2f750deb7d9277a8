"""Follows several hosts side by side, and a job's as they come and go."""

import asyncio
import time
from collections.abc import Callable, Iterable

from gputop.errors.failure import Failure, GputopError
from gputop.fleet.host import RemoteHost, WatchOptions
from gputop.fleet.targets import HostSelection, HostTarget
from gputop.linux.sockets import raise_open_file_limit

# sshd, as on a jump host, drops connections once ten are logging in.
_MAX_CONNECTS_PER_S = 25
_LIVENESS_INTERVAL_S = 0.5
# Slurm's controller serves the whole cluster, so it is asked seldom.
_SLURM_POLL_S, _SLURM_FAST_POLL_S = 30.0, 5.0
_TRANSIENT_CODES = "job_not_running", "slurm_failed"


class Fleet:
    """As a context it connects, and on leaving hangs up."""

    def __init__(
        self,
        wanted: HostSelection,
        how: WatchOptions,
        on_news: Callable[[RemoteHost], None] = lambda _: None,
    ) -> None:
        self.wanted, self._how, self._on_news = wanted, how, on_news
        self.hosts: dict[HostTarget, RemoteHost] = {}
        self.failure: Failure | None = None  # of the question where the job runs
        self._tasks: dict[HostTarget, asyncio.Task[None]] = {}
        self._running: set[asyncio.Task[None]] = set()  # with those that are hanging up
        self._cancelled: set[asyncio.Task[None]] = set()
        self._asked_at = 0.0
        self._doubt = False

    async def __aenter__(self) -> "Fleet":
        raise_open_file_limit()
        await self._ask()
        self._keep(asyncio.create_task(self._take_pulses()))
        if self.wanted.job:
            self._keep(asyncio.create_task(self._follow_job()))
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """A second cancel would cut a host's hanging up short."""
        for task in self._running - self._cancelled:
            self._cancel(task)
        if self._running:
            await asyncio.wait(self._running)

    def _cancel(self, task: asyncio.Task[None]) -> None:
        task.cancel()
        self._cancelled.add(task)
        task.add_done_callback(self._cancelled.discard)

    @property
    def ended(self) -> bool:
        """Whether no host will ever come."""
        return bool(self.failure and self.failure.code not in _TRANSIENT_CODES)

    def _keep(self, task: asyncio.Task[None]) -> asyncio.Task[None]:
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    def _hear(self, host: RemoteHost) -> None:
        self._doubt |= bool(host.failure and host.failure.code == "host_lost")
        self._on_news(host)

    async def _ask(self) -> None:
        self._doubt = False
        try:
            places, self.failure = await self.wanted.places(), None
        except GputopError as error:
            self.failure = error.failure
            places = list(self.hosts) * (error.failure.code == "slurm_failed")
        self._asked_at = time.monotonic()
        for place in self.hosts.keys() - places:
            del self.hosts[place]
            self._cancel(self._tasks.pop(place))
        for turn, place in enumerate([place for place in places if place not in self.hosts]):
            host = self.hosts[place] = RemoteHost(place, self.wanted.remote, self._how, self._hear)
            self._tasks[place] = self._keep(
                asyncio.create_task(host.run(turn / _MAX_CONNECTS_PER_S))
            )

    async def _take_pulses(self) -> None:
        while True:
            due = time.monotonic() + _LIVENESS_INTERVAL_S
            await asyncio.sleep(_LIVENESS_INTERVAL_S)
            paused_s = time.monotonic() - due
            for host in self.hosts.values():
                host.check_pulse(paused_s if paused_s > _LIVENESS_INTERVAL_S else 0.0)

    async def _follow_job(self) -> None:
        began = time.monotonic()
        while not self.ended:
            await asyncio.sleep(_LIVENESS_INTERVAL_S)
            awaited = not self.hosts and time.monotonic() < began + _SLURM_POLL_S
            if time.monotonic() > self._asked_at + (
                _SLURM_FAST_POLL_S if self._doubt or awaited else _SLURM_POLL_S
            ):
                await self._ask()

    def retry(self, hosts: Iterable[RemoteHost]) -> None:
        """Without waiting for their turn."""
        for turn, host in enumerate(hosts):
            asyncio.get_running_loop().call_later(turn / _MAX_CONNECTS_PER_S, host.retry)

    async def wait_for_hosts(self) -> list[RemoteHost]:
        """Once each has a sample or a failure. Raises if there is no host."""
        while not all(host.snapshot or host.failure for host in self.hosts.values()):
            await asyncio.sleep(0.02)
        if self.failure and not self.hosts:
            raise GputopError(self.failure)
        return list(self.hosts.values())
