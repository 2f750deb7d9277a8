"""The collector: one sampler, and a peer for each client."""

import asyncio
import socket
from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any

from gputop.model.sampling import SamplingOptions
from gputop.service.server.connection import ClientConnection
from gputop.service.server.sampler import Sampler, SnapshotSource
from gputop.service.server.users import ClientUser
from gputop.sources.local import LiveSource

if TYPE_CHECKING:
    from gputop.service.workers.tasks import CaptureFunction, LiveFunction


class Collector:
    """Starts sampling at once, on the running event loop. It traces by the agent, by default."""

    def __init__(
        self,
        interval_s: float,
        source: SnapshotSource | None = None,
        tracer: "CaptureFunction | None" = None,
        watcher: "LiveFunction | None" = None,
    ) -> None:
        self._source = source or LiveSource()
        self._tracer, self._watcher = tracer, watcher
        self._captured_pids: set[int] = set()
        self._tasks: set[asyncio.Task[None]] = set()
        self.sampler = Sampler(self._source, interval_s)
        self._spawn(self.sampler.run())

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def accept(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        guest: ClientUser | None = None,
    ) -> None:
        shared = self.sampler, self._tracer, self._captured_pids, self._watcher
        self._spawn(ClientConnection(reader, writer, *shared, guest).serve())

    def pause_dcgm(self, seconds: float) -> bool:
        """0 resumes. False if DCGM is sampling nothing for this collector."""
        return isinstance(self._source, LiveSource) and self._source.dcgm.pause(seconds)

    async def connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """A connection from inside this process, which needs no file."""
        ours, theirs = socket.socketpair()
        self.accept(*await asyncio.open_unix_connection(sock=ours))
        return await asyncio.open_unix_connection(sock=theirs)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._source.close()
        # A moment for captures to release their agents, which would otherwise record on for 5 s.
        for _ in range(50):
            if self._captured_pids:
                await asyncio.sleep(0.01)


def start_collector(interval_s: float, sampling: SamplingOptions) -> Collector:
    collector = Collector(interval_s, LiveSource(sampling))
    collector.sampler.keeps_history = sampling.history
    return collector
