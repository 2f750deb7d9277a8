"""Weeks of a shared host, from a schedule whose hours and energy are known without sampling."""

import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import islice, pairwise
from pathlib import Path

from gputop.history.store.database import open_for_writing
from gputop.history.store.samples import SampleMaker
from gputop.history.store.thinning import Limits
from gputop.history.store.writer import HistoryWriter
from gputop.model.gpu import Gpu
from gputop.model.past import PastEvent
from gputop.model.snapshot import Process, Snapshot

HOUR, DAY, GIB = 3600, 86400, 1 << 30
START = 1_797_033_600  # midnight in UTC
FIRST_PID = 5_000_000
IDLE_W, BUSY_W = 70, 600
USERS = "ana", "ben", "chi"


def store(path: Path, snapshots: Iterable[Snapshot], interval_s=1, limits=None, batch=200) -> None:
    """Write a history as a collector would have, but in large batches."""
    path.parent.mkdir(parents=True, exist_ok=True)
    maker, rest = SampleMaker(interval_s, "boot"), iter(snapshots)
    with closing(open_for_writing(path)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        writer = HistoryWriter(connection, limits or Limits(), interval_s)
        while some := list(islice(rest, batch)):
            events = [
                PastEvent(*map(e.__getattribute__, e.__struct_fields__))
                for s in some
                for e in s.events
            ]
            writer.write(list(map(maker.make_sample, some)), events)
            writer.thin(some[-1].time)


@dataclass(frozen=True)
class Run:
    pid: int
    user: str
    gpu: int
    start: float
    end: float
    idle_from: float
    gib: int

    def row(self, time: float, busy_count: int) -> Process:
        return Process(
            self.pid,
            self.gpu,
            self.user,
            f"python run{self.pid}.py",
            self.gib * GIB,
            100 // busy_count if time < self.idle_from else 0,
            run_time_s=time - self.start,
            uid=1000 + USERS.index(self.user),
            start_ticks=int(self.start),
            slurm_job=str(self.pid - FIRST_PID + 100),
        )


class SharedHost:
    """Each GPU has two lanes of jobs, so it is often shared. Some jobs fall idle."""

    def __init__(self, seed: int, days: float, gpus: int = 2, gaps=()) -> None:
        rng = random.Random(seed)
        self.end, self.gpus, self.gaps = START + days * DAY, gpus, gaps
        self.runs: list[Run] = []
        for lane in range(2 * gpus):
            time = START - HOUR
            while (start := time + rng.uniform(0, 8) * HOUR) < self.end:
                time = start + rng.uniform(2, 20) * HOUR
                idle_from = rng.choice((time, rng.uniform(start, time)))
                pid, user = FIRST_PID + len(self.runs), rng.choice(USERS)
                self.runs.append(
                    Run(pid, user, lane // 2, start, time, idle_from, rng.randint(1, 39))
                )

    def _is_recorded(self, time: float) -> bool:
        return not any(start < time < end for start, end in self.gaps)

    def snapshot(self, time: float) -> Snapshot:
        running = [run for run in self.runs if run.start <= time < run.end]
        gpus, rows = [], []
        for index in range(self.gpus):
            own = [run for run in running if run.gpu == index]
            busy = sum(time < run.idle_from for run in own)
            rows += [run.row(time, busy) for run in own]
            gpus.append(
                Gpu(
                    index,
                    name="NVIDIA H100",
                    utilization_pct=100 if busy else 0,
                    memory_used_bytes=sum(run.gib for run in own) * GIB,
                    memory_total_bytes=80 * GIB,
                    power_w=float(BUSY_W if busy else IDLE_W),
                )
            )
        return Snapshot(time=float(time), host="node1", gpus=tuple(gpus), processes=tuple(rows))

    def snapshots(self, interval_s: int) -> Iterator[Snapshot]:
        times = range(START, int(self.end) + 1, interval_s)
        return map(self.snapshot, filter(self._is_recorded, times))

    def true_usage(self, since: float, until: float, key: str) -> dict[object, list[float]]:
        """Return GPU-hours, idle GPU-hours and kWh by a field of the runs, from the schedule."""
        edges = {edge for run in self.runs for edge in (run.start, run.idle_from, run.end)}
        edges |= {since, until, *(edge for gap in self.gaps for edge in gap)}
        totals: dict[object, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
        for start, end in pairwise(sorted(edge for edge in edges if since <= edge <= until)):
            middle, hours = (start + end) / 2, (end - start) / HOUR
            for gpu in range(self.gpus) if self._is_recorded(middle) else ():
                own = [run for run in self.runs if run.gpu == gpu and run.start <= middle < run.end]
                busy = [run for run in own if middle < run.idle_from]
                if key == "gpu" and not own:
                    totals[gpu][2] += hours * IDLE_W / 1000
                for run in own:
                    share, total = (
                        run.gib / sum(each.gib for each in own),
                        totals[getattr(run, key)],
                    )
                    total[0] += hours * share
                    total[1] += 0 if run in busy else hours * share
                    watts = (BUSY_W / len(busy) if run in busy else 0) if busy else IDLE_W * share
                    total[2] += hours * watts / 1000
        return totals
