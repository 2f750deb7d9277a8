"""Follows several hosts side by side, and a job's as they come and go."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterable

from gputop.errors.failure import Failure, GputopError
from gputop.fleet.host import RemoteHost, WatchOptions
from gputop.fleet.targets import HostSelection, HostTarget
from gputop.linux.sockets import raise_open_file_limit

logger = logging.getLogger(__name__)

# sshd, as on a jump host, drops connections once ten are logging in.
_MAX_CONNECTS_PER_S = 25
_LIVENESS_INTERVAL_S = 0.5
# Slurm's controller serves the whole cluster, so it is asked seldom.
_SLURM_POLL_S = 30.0
_SLURM_FAST_POLL_S = 5.0
_TRANSIENT_CODES = "job_not_running", "slurm_failed"


class Fleet:
    """The selected hosts. As a context manager it connects to them, and disconnects on exit."""

    def __init__(
        self,
        selection: HostSelection,
        options: WatchOptions,
        on_update: Callable[[RemoteHost], None] = lambda _: None,
    ) -> None:
        self.selection = selection
        self._options = options
        self._on_update = on_update
        self.hosts: dict[HostTarget, RemoteHost] = {}
        self.failure: Failure | None = None  # why the job's hosts are not known
        self._tasks: dict[HostTarget, asyncio.Task[None]] = {}
        self._running: set[asyncio.Task[None]] = set()  # including those that are disconnecting
        self._cancelled: set[asyncio.Task[None]] = set()
        self._refreshed_at = 0.0
        self._host_was_lost = False

    async def __aenter__(self) -> "Fleet":
        raise_open_file_limit()
        await self._refresh_hosts()
        self._spawn(self._check_hosts())
        if self.selection.job:
            self._spawn(self._follow_job())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Disconnect. Each task is cancelled only once: a second would cut its cleanup short."""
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

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    def _on_host_update(self, host: RemoteHost) -> None:
        self._host_was_lost |= bool(host.failure and host.failure.code == "host_lost")
        self._on_update(host)

    async def _refresh_hosts(self) -> None:
        self._host_was_lost = False
        try:
            targets = await self.selection.resolve_targets()
            self.failure = None
        except GputopError as error:
            logger.debug("Cannot find the hosts: %s", error)
            self.failure = error.failure
            targets = list(self.hosts) if error.failure.code == "slurm_failed" else []
        self._refreshed_at = time.monotonic()
        for target in self.hosts.keys() - targets:
            del self.hosts[target]
            self._cancel(self._tasks.pop(target))
        new_targets = [target for target in targets if target not in self.hosts]
        for index, target in enumerate(new_targets):
            host = RemoteHost(target, self.selection.remote, self._options, self._on_host_update)
            self.hosts[target] = host
            self._tasks[target] = self._spawn(host.run(index / _MAX_CONNECTS_PER_S))

    async def _check_hosts(self) -> None:
        while True:
            due = time.monotonic() + _LIVENESS_INTERVAL_S
            await asyncio.sleep(_LIVENESS_INTERVAL_S)
            paused_s = time.monotonic() - due
            for host in self.hosts.values():
                host.check_liveness(paused_s if paused_s > _LIVENESS_INTERVAL_S else 0.0)

    async def _follow_job(self) -> None:
        began = time.monotonic()
        while not self.ended:
            await asyncio.sleep(_LIVENESS_INTERVAL_S)
            starting = not self.hosts and time.monotonic() < began + _SLURM_POLL_S
            interval_s = _SLURM_FAST_POLL_S if self._host_was_lost or starting else _SLURM_POLL_S
            if time.monotonic() > self._refreshed_at + interval_s:
                await self._refresh_hosts()

    def retry(self, hosts: Iterable[RemoteHost]) -> None:
        """Reconnect to these hosts now, without waiting for their back-off."""
        for index, host in enumerate(hosts):
            asyncio.get_running_loop().call_later(index / _MAX_CONNECTS_PER_S, host.retry)

    async def wait_for_hosts(self) -> list[RemoteHost]:
        """Return the hosts once each has a sample or a failure. Raise if there is none."""
        while not all(host.snapshot or host.failure for host in self.hosts.values()):
            await asyncio.sleep(0.02)
        if self.failure and not self.hosts:
            raise GputopError(self.failure)
        return list(self.hosts.values())
