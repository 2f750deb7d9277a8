"""The size of the stored history, the time of its queries, and what it costs the collector.

    python -m benchmarks.history [size] [cpu] [kills] [usage]

`size` writes 14 days of a made-up host with 8 GPUs and 32 processes, and then 140. The last hour
has a sample every second. Earlier ones come only as often as gives each stored row a few.
`cpu` runs `gputop serve` with and without history side by side, on this host's GPUs if it has any.
"""

import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import psutil
from msgspec.structs import replace

from benchmarks.running import time_command
from benchmarks.stand_ins import busy_machine
from benchmarks.targets import Result
from gputop.base.units import format_local_time
from gputop.history.answers.ask import answer
from gputop.history.store.location import STATE_DIR_ENV, history_path
from gputop.history.store.thinning import Limits
from gputop.model.ending import EndedProcess, PastSample
from gputop.model.gpu import GRAPHED_GPU_METRICS, Severity
from gputop.model.past import Grouping, Usage, UsageQuestion
from gputop.model.snapshot import Event, Process, Snapshot
from tests.fakes import host
from tests.fakes.machine import GPUTOP, build
from tests.gpu.rig import has_gpu
from tests.support import simulated_past
from tests.support.killed_collectors import kill_collectors
from tests.support.simulated_past import DAY, HOUR, SharedHost, store

_GPUS, _PROCESSES = 8, 32
_JOB_S = 4 * HOUR  # after which each process gives way to a new one
_CPU_RUN_S = 60
_CPU_PAIRS = 5
_QUERIES = {
    "history, a day": ("history",),
    "history, 40 hours": ("history", "--since", "40h"),
    "history, all": ("history", "--since", "200d", "--all"),
    "history, all, JSON": ("history", "--since", "200d", "--json"),
    "usage, all, by job": ("usage", "--since", "200d", "--by", "job"),
    "--at, in the last hour": ("--at", "{late}", "--json"),
    "--at, 13 days ago": ("--at", "13d", "--json"),
}


def _list_times(days: int, end: float, rng: random.Random) -> Iterator[float]:
    at = end - days * DAY
    while at < end:
        yield round(at, 3)
        spacing_s = 1 if end - at < 1.1 * HOUR else 5 if end - at < 2.05 * DAY else 60
        at += spacing_s * rng.uniform(0.98, 1.02)


def _vary_process(process: Process, at: float, rng: random.Random) -> Process:
    number = process.pid - host.FIRST_PID
    generation, age_s = divmod(at + number * _JOB_S / _PROCESSES, _JOB_S)
    return replace(
        process,
        pid=1000 + int(generation % 100_000) * _PROCESSES + number,
        start_ticks=int(generation),
        command=f"{process.command} --run {number}-{generation:.0f}",
        run_time_s=round(age_s, 1),
        sm_pct=rng.randrange(100),
        memory_busy_pct=rng.randrange(100),
        cpu_pct=round(rng.uniform(0, 400), 1),
        gpu_memory_bytes=rng.randrange(20_000) << 20,
        ram_bytes=rng.randrange(1 << 22) << 12,
    )


def _make_snapshots(days: int, end: float) -> Iterator[Snapshot]:
    """Every figure is random in every sample, which packs worse than any real host's."""
    rng, base = random.Random(0), host.snapshot_at(1, _GPUS, _PROCESSES)
    keys = [metric.key for metric in GRAPHED_GPU_METRICS]
    earlier: tuple[Process, ...] = ()

    def draw(key: str) -> float:
        if key.endswith(("_active_pct", "_occupancy_pct", "_w")):
            return round(rng.uniform(0, 100), 1)
        return rng.randrange(1 << 33 if "bytes" in key else 100)

    for at in _list_times(days, end, rng):
        gpus = tuple(replace(gpu, **{key: draw(key) for key in keys}) for gpu in base.gpus)
        rows = tuple(_vary_process(process, at, rng) for process in base.processes)
        minutes = (PastSample(15, 1 << 30, 90, 1 << 32),) * 20
        ended = (
            EndedProcess(pid=old.pid, command=old.command, last_minutes=minutes)
            for old, new in zip(earlier, rows, strict=False)
            if old.pid != new.pid
        )
        events = tuple(
            Event(at, "process_ended", Severity.INFO, each.describe(), 0, each.pid, process=each)
            for each in ended
        )
        earlier = rows
        yield replace(base, time=at, gpus=gpus, processes=rows, events=events)


def measure_size() -> Iterator[Result]:
    times: dict[str, float] = {}
    for days in (14, 140):
        with tempfile.TemporaryDirectory() as folder:
            os.environ[STATE_DIR_ENV] = folder
            late = format_local_time((end := time.time()) - 600, dated=True)
            store(history_path(), _make_snapshots(days, end), 60, Limits(days * DAY, 10 << 30))
            size = sum(path.stat().st_size for path in history_path().parent.iterdir())
            yield Result(f"{days} days, MB", size / 1e6, 200 if days == 14 else None)
            for name, arguments in _QUERIES.items():
                command = [*GPUTOP, *(word.format(late=late) for word in arguments)]
                seconds = statistics.median(time_command(command, os.environ) for _ in range(5))
                if days == 14:
                    times[name] = seconds
                    yield Result(f"{name}, s", seconds, 1)
                else:
                    yield Result(f"{name}, over 14 days'", seconds / times[name], 10)


def _measure_pair(environment: dict[str, str]) -> tuple[float, float]:
    """Return the CPU time of a collector with history and of one without, over the same minute."""
    with ExitStack() as stack:
        collectors = []
        for flags in ((), ("--keep", "0")):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            own = dict.fromkeys(
                ("GPUTOP_RUNTIME_DIR", STATE_DIR_ENV, "KINETO_IPC_SOCKET_DIR"), folder
            )
            command = *GPUTOP, "serve", *flags
            process = psutil.Popen(command, env=environment | own, stderr=subprocess.DEVNULL)
            stack.callback(process.wait)
            stack.callback(process.terminate)
            collectors.append(process)
            time.sleep(0.5)  # so that they do not sample at the same moment

        def read_cpu_s(process: psutil.Process) -> float:
            stats = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
            return sum(int(path.read_text().split()[0]) for path in stats) / 1e9

        time.sleep(6)
        before = list(map(read_cpu_s, collectors))
        time.sleep(_CPU_RUN_S)
        kept, bare = (read_cpu_s(each) - was for each, was in zip(collectors, before, strict=True))
        return kept, bare


def _compare_cpu(name: str, environment: dict[str, str], pairs: int) -> Iterator[Result]:
    kept, bare = map(sum, zip(*(_measure_pair(environment) for _ in range(pairs)), strict=True))
    yield Result(f"{name}: serve without history, % of a core", 100 * bare / pairs / _CPU_RUN_S)
    yield Result(f"{name}: with history over without", kept / bare, 1.2)


def measure_cpu() -> Iterator[Result]:
    if has_gpu():
        yield from _compare_cpu("this host", dict(os.environ), 1)
        return
    with (
        tempfile.TemporaryDirectory() as folder,
        busy_machine(build(Path(folder)), _GPUS, _PROCESSES) as environment,
    ):
        yield from _compare_cpu("stand-ins", environment, _CPU_PAIRS)


def measure_kills() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        losses = kill_collectors(Path(folder), build(Path(folder, "built")), 200, max_life_s=8)
    yield Result("200 kills: the longest loss, s", max(losses), 5)


def measure_usage() -> Iterator[Result]:
    errors: dict[str, float] = {}
    for seed in range(2):
        week = SharedHost(
            seed, 14, gaps=[(simulated_past.START + 3.3 * DAY, simulated_past.START + 3.6 * DAY)]
        )
        for name, max_bytes in (("as kept by default", None), ("thinned to hours", 2 << 20)):
            with tempfile.TemporaryDirectory() as folder:
                store(path := Path(folder, "h.db"), week.snapshots(10), 10, Limits(None, max_bytes))
                for first_day, last_day in ((0, 14), (1.37, 8.37), (5.01, 6.01), (13.51, 13.99)):
                    since, until = (
                        simulated_past.START + day * DAY for day in (first_day, last_day)
                    )
                    usage, _ = answer(
                        path, UsageQuestion(since=since, until=until, by=Grouping.USER)
                    )
                    assert isinstance(usage, Usage)
                    truth = week.true_usage(since, until, "user")
                    for row in usage.rows:
                        found = row.gpu_hours, row.idle_gpu_hours or 0, row.energy_kwh or 0
                        held, _, energy = truth[row.user]
                        pairs = zip(found, truth[row.user], (held, held, energy), strict=True)
                        error = max(100 * abs(a - b) / whole for a, b, whole in pairs)
                        key = f"{name}, over {last_day - first_day:.1f} days: worst error, %"
                        errors[key] = max(error, errors.get(key, 0))
    return (Result(name, error, 1) for name, error in errors.items())


def main() -> None:
    parts = {
        "size": measure_size,
        "cpu": measure_cpu,
        "kills": measure_kills,
        "usage": measure_usage,
    }
    for name in sys.argv[1:] or parts:
        for result in parts[name]():
            print(result, flush=True)


if __name__ == "__main__":
    main()
