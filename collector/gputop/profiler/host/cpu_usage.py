"""Samples what a job and its workers do on the host, to explain the gaps in their GPU's work."""

import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from gputop.base.units import MILLISECOND, SECOND
from gputop.linux.procfs import TICKS_PER_S, parse_stat
from gputop.model.capture import HostSample

CGROUP_ROOT = Path("/sys/fs/cgroup")
_TICK_NS = SECOND // TICKS_PER_S
_MIN_INTERVAL_NS = 10 * MILLISECOND
_SAMPLES_PER_WINDOW = 250
_MAX_SAMPLES = 2000
_MAX_WORKERS = 256
_THROTTLED_KEY_TO_NS = {b"throttled_usec": 1000, b"throttled_time": 1}  # cgroup v2, and v1


def find_cpu_stat_files(proc: Path, root: Path) -> list[Path]:
    """The statistics of the job's cgroup and of those above it, any of which may hold the quota."""
    files = []
    with suppress(OSError):
        for line in os.fsdecode((proc / "cgroup").read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if (not controllers or "cpu" in controllers.split(",")) and "/.." not in path:
                own = Path(path.lstrip("/"))
                files += [root / controllers / part / "cpu.stat" for part in (own, *own.parents)]
    return [file for file in files if read_throttled_ns([file]) is not None]


def read_throttled_ns(files: list[Path]) -> int | None:
    times = []
    for file in files:
        with suppress(OSError, ValueError):
            rows = (line.split() for line in file.read_bytes().splitlines())
            times += [
                int(n) * _THROTTLED_KEY_TO_NS[key] for key, n in rows if key in _THROTTLED_KEY_TO_NS
            ]
    return sum(times) if times else None


class _ProcessTreeSampler:
    def __init__(self, pid: int) -> None:
        workers = psutil.Process(pid).children(recursive=True)[:_MAX_WORKERS]
        self._cpu_ns = dict.fromkeys([pid, *(worker.pid for worker in workers)], 0)
        self._quotas = find_cpu_stat_files(Path(f"/proc/{pid}"), CGROUP_ROOT)

    def sample(self) -> HostSample:
        in_io = 0
        for pid in self._cpu_ns:
            with suppress(OSError):  # one that has ended keeps its last figure
                if stat := parse_stat(Path(f"/proc/{pid}/stat").read_bytes()):
                    self._cpu_ns[pid] = stat.cpu_ticks * _TICK_NS
                    in_io += stat.state == "D"
        job, *workers = self._cpu_ns.values()
        throttled = read_throttled_ns(self._quotas)
        return HostSample(time.time_ns(), job, sum(workers), len(workers), in_io, throttled)


@contextmanager
def sample_host_cpu(pid: int, window_ns: int) -> Iterator[list[HostSample]]:
    """The list grows meanwhile. Reading /proc can block, so the capture never waits for it."""
    samples: list[HostSample] = []
    done = threading.Event()
    interval_s = max(_MIN_INTERVAL_NS, window_ns // _SAMPLES_PER_WINDOW) / SECOND

    def follow() -> None:
        with suppress(psutil.Error):
            family = _ProcessTreeSampler(pid)
            while len(samples) < _MAX_SAMPLES:
                began = time.monotonic()
                samples.append(family.sample())
                # With many workers, slow down rather than take a core from them.
                if done.wait(max(interval_s, 10 * (time.monotonic() - began))):
                    return

    threading.Thread(target=follow, name="host activity", daemon=True).start()
    try:
        yield samples
    finally:
        done.set()
