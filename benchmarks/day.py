"""A day of samples at speed, through the collector, its socket and the screen, in one process.

    python -m benchmarks.day [--live SAMPLES] [--days N]

The host is made up: 8 GPUs and 50 processes, one of which is replaced every minute, with an Xid
error as often. With --live it is this machine, read that many times while its clocks run a day.
The peer is the same run with every snapshot kept, as by a monitor whose history has no bound.
"""

import argparse
import asyncio
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import psutil
from msgspec.structs import replace

from gputop.model.snapshot import Snapshot
from gputop.service.server.collector import Collector
from gputop.service.server.listener import listen
from gputop.sources.health.tracker import HealthTracker
from gputop.sources.local import LiveSource
from gputop_tui.app import GputopApp
from gputop_tui.settings import Settings
from tests.fakes.host import START, snapshot_at

DAY_S = 86400
HOURS = (1, 3, 6, 12, 18, 24)


class FastDay:
    has_late_call = False

    def __init__(self, live_samples: int, keep: bool) -> None:
        self._live = LiveSource() if live_samples else None
        self._step = DAY_S / (live_samples or DAY_S)
        self._health, self._second = HealthTracker(600), 0.0
        self._kept: list[Snapshot] | None = [] if keep else None
        self.mebibytes: dict[int, float] = {}

    def _made_up(self, second: int) -> Snapshot:
        snapshot = snapshot_at(second, 8, 50)
        processes = tuple(
            replace(process, start_ticks=(second // 60 + number) // 50)
            for number, process in enumerate(snapshot.processes)
        )
        xids = [(second // 60 % 8, snapshot.time, 31)] * (second % 60 == 0)
        return self._health.annotate(replace(snapshot, processes=processes), xids)

    async def sample(self) -> Snapshot:
        self._second += self._step
        if (hour := int(self._second // 3600)) in HOURS or (hour and hour % 12 == 0):
            self.mebibytes.setdefault(hour, round(psutil.Process().memory_info().rss / 2**20, 1))
        if self._live:
            # The monotonic clock must race too, or samples kept for seconds would stay for hours.
            with patch("gputop.sources.local.monotonic", SimpleNamespace(now=lambda: self._second)):
                snapshot = replace(await self._live.sample(), time=START + self._second)
        else:
            snapshot = self._made_up(round(self._second))
        if self._kept is not None:
            self._kept.append(snapshot)
        return snapshot

    async def check_health(self) -> bool:
        return True

    def close(self) -> None:
        if self._live:
            self._live.close()


async def run_day(source: FastDay, days: int) -> None:
    collector = Collector(0.001, source)
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "socket")
        app = GputopApp(Settings(socket, interval_s=0.1))
        async with listen(collector, socket), app.run_test(size=(160, 45)):
            # The screen is sent only ten samples a second, so its graphs are told of the haste.
            app.monitor.history_view.interval_s = 60
            while 24 * days not in source.mebibytes:
                await asyncio.sleep(0.2)
    await collector.close()


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--live", type=int, default=0)
    parser.add_argument("--days", type=int, default=1)
    parser.add_argument("--part", choices=("gputop", "unbounded"), help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.part:
        source = FastDay(options.live, keep=options.part == "unbounded")
        asyncio.run(run_day(source, options.days))
        print(json.dumps(source.mebibytes))
        return
    command = [sys.executable, "-m", "benchmarks.day", *sys.argv[1:], "--part"]
    parts = ("gputop", "unbounded")
    runs = [subprocess.Popen([*command, part], stdout=subprocess.PIPE) for part in parts]
    for part, run in zip(parts, runs, strict=True):
        sizes = json.loads(run.communicate()[0])
        print(f"{part}: MiB by hour {sizes}; hour 24 / hour 12 = {sizes['24'] / sizes['12']:.3f}")


if __name__ == "__main__":
    main()
