"""The demo's history, which is written to a temporary file when it is first asked for."""

import math
import tempfile
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

from msgspec.structs import asdict

from gputop.history.answers.processes import Standstill
from gputop.history.series import History, PackedTrack
from gputop.history.store.database import open_for_writing
from gputop.history.store.records import read_boot
from gputop.history.store.samples import SampleMaker
from gputop.history.store.thinning import Limits
from gputop.history.store.writer import HistoryWriter
from gputop.linux.blocking import run_in_daemon_thread
from gputop.model.past import PastEvent
from gputop.model.snapshot import Process, Snapshot
from gputop.service import protocol
from gputop.service.server.demo.host import DemoHost
from gputop.service.server.past import StoredPast
from gputop.service.server.users import ClientUser

_OLD_INTERVAL_S = 180
_INTERVALS_S = {1800: _OLD_INTERVAL_S, 200: 15, 0: 1}  # of samples that are older than so much


def _list_times(after: float, now: float) -> Iterator[float]:
    for age_s, interval_s in _INTERVALS_S.items():
        while after + interval_s <= now - age_s:
            yield (after := after + interval_s)


class DemoPast(StoredPast):
    """Answers as a stored history does. Nothing is written where a real one is kept."""

    def __init__(self, host: DemoHost) -> None:
        super().__init__(None)
        self._folder: tempfile.TemporaryDirectory[str] | None = None
        self._host = host
        self._maker = SampleMaker(_OLD_INTERVAL_S, read_boot())
        self._stored_until = host.first_time
        self._lock = threading.Lock()

    def _catch_up(self) -> None:
        with self._lock:
            self._folder = self._folder or tempfile.TemporaryDirectory(prefix="gputop-demo-")
            self._path = Path(self._folder.name, "history.db")
            snapshots = []
            for at in _list_times(self._stored_until, time.time()):
                snapshots.append(self._host.snapshot_at(at, self._stored_until))
                self._stored_until = at
            events = [PastEvent(**asdict(event)) for each in snapshots for event in each.events]
            with closing(open_for_writing(self._path)) as connection:
                connection.execute("PRAGMA synchronous = OFF")
                writer = HistoryWriter(connection, Limits(), _OLD_INTERVAL_S)
                writer.write(list(map(self._maker.make_sample, snapshots)), events)

    async def answer(self, query: protocol.GetPast, user: ClientUser | None) -> protocol.Answer:
        await run_in_daemon_thread(self._catch_up)
        return await super().answer(query, user)

    async def find_standstills(
        self, now: Snapshot, processes: Sequence[Process]
    ) -> dict[int, Standstill]:
        if processes:
            await run_in_daemon_thread(self._catch_up)
        return await super().find_standstills(now, processes)

    async def read_tracks(self) -> list[PackedTrack]:
        """Make the graphs' past without the file, for which the first screen should not wait."""
        history = History()
        for at in _list_times(self._host.first_time, math.floor(time.time())):
            history.add(self._host.snapshot_at(at))
        return history.pack()

    def close(self) -> None:
        with self._lock:
            if self._folder:
                self._folder.cleanup()
