"""Puts the collector together: a sampler, its history, a capture manager and the connections."""

import asyncio
import logging
import socket
import time
from collections.abc import Coroutine
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from gputop.base import monotonic
from gputop.history.events import EventLog
from gputop.history.series import History
from gputop.model.gpu import Severity
from gputop.model.snapshot import Event
from gputop.service.server.captures import CaptureManager
from gputop.service.server.connection import ClientConnection
from gputop.service.server.past import StoredPast
from gputop.service.server.queries import GatherEvidence, QueryHandler
from gputop.service.server.sampler import Sampler, SnapshotFeed, SnapshotSource
from gputop.service.server.users import ClientUser
from gputop.sources.local import LiveSource

if TYPE_CHECKING:
    from gputop.history.store.recorder import Recorder
    from gputop.history.store.thinning import Limits
    from gputop.service.workers.tasks import CaptureBackend

logger = logging.getLogger(__name__)


class Collector:
    """Samples a source from the moment it is made, on the running event loop, and serves clients.

    Questions about the past are answered by `past`, whose file only `record` writes to. For the
    demo, `backend` replaces both the agent and Kineto, and `gather` the reading of processes.
    """

    def __init__(
        self,
        interval_s: float,
        source: SnapshotSource,
        backend: "CaptureBackend | None" = None,
        *,
        keep_history: bool = True,
        past: StoredPast | None = None,
        gather: GatherEvidence | None = None,
    ) -> None:
        self._source = source
        self._interval_s = interval_s
        self._tasks: set[asyncio.Task[None]] = set()
        self.sampler = Sampler(source, interval_s)
        self.history = History()
        self.event_log = EventLog()
        self.captures = CaptureManager(self.sampler, backend)
        self._past = past or StoredPast(None)
        self._queries = QueryHandler(self.sampler, self.history, self.event_log, self._past, gather)
        self._recorder: Recorder | None = None
        self.sampler.events.add_listener(self.event_log.add)
        if keep_history:
            self.sampler.snapshots.add_listener(self.history.add)
        self._spawn(self.sampler.run())

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def record(self, path: Path, limits: "Limits", captures_slowdowns: bool) -> None:
        """Store all snapshots and events from now on, and watch for slowdowns."""
        from gputop.history.store.recorder import Recorder
        from gputop.service.server.slowdowns.watcher import SlowdownWatcher

        loop = asyncio.get_running_loop()

        def report(severity: Severity, message: str) -> None:
            logger.info("%s (%s)", message, path)
            event = Event(round(time.time(), 3), "history", severity, message)
            event = replace(event, monotonic_s=round(monotonic.now(), 3))
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self.sampler.events.publish, (event,))

        recorder = self._recorder = Recorder(path, limits, self._interval_s, report)
        captures = self.captures if captures_slowdowns else None
        watcher = SlowdownWatcher(self.sampler, recorder, captures, self._spawn)
        self.sampler.events.add_listener(recorder.add_events)
        self.sampler.snapshots.add_listener(recorder.add_snapshot)
        self.sampler.snapshots.add_listener(watcher.add)
        recorder.start()

    def feed(self) -> SnapshotFeed:
        """Return a feed for a new reader, whose first snapshot has all the logged events."""
        return SnapshotFeed(self.sampler, self.event_log)

    def accept(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        user: ClientUser | None = None,
    ) -> None:
        """Serve a client. With no `user`, it has the collector's own rights."""
        connection = ClientConnection(
            reader, writer, user, feed=self.feed(), queries=self._queries, captures=self.captures
        )
        self._spawn(connection.serve())

    def pause_dcgm(self, seconds: float) -> bool:
        """Pause DCGM's profiling, or with 0 resume it. Return False if it samples nothing."""
        return isinstance(self._source, LiveSource) and self._source.dcgm.pause(seconds)

    async def connect(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        """Return a connection from inside this process, which needs no socket file."""
        server_end, client_end = socket.socketpair()
        self.accept(*await asyncio.open_unix_connection(sock=server_end))
        return await asyncio.open_unix_connection(sock=client_end)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        for result in await asyncio.gather(*self._tasks, return_exceptions=True):
            if isinstance(result, Exception):
                logger.debug("A task failed as the collector closed", exc_info=result)
        self._source.close()
        self._past.close()
        await self.captures.close()
        if self._recorder:
            self._recorder.stop()
