"""Samples what a job and its workers do on the host, to explain the gaps in their GPU's work."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from gputop.base.units import MILLISECOND, SECOND
from gputop.linux import procfs
from gputop.linux.cgroups import find_cpu_stat_files, read_throttled_ns
from gputop.model.capture import HostSample

_TICK_NS = SECOND // procfs.TICKS_PER_S
_MIN_INTERVAL_NS = 10 * MILLISECOND
# At most 30 ms apart in the longest window. At 50 ms, a cgroup's throttling can be missed.
_SAMPLES_PER_WINDOW = 2000
_MAX_SAMPLES = 8000
_MAX_WORKERS = 256
_WORKER_SEARCH_INTERVAL_S = 0.05


class _ProcessTreeSampler:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._cpu_ns = {pid: 0}  # a process that has ended keeps its last value
        self._main_cpu_ns: int | None = None
        self._main_queued_ns: int | None = None
        self._workers: list[int] = []
        self._next_search_s = 0.0
        self._cpu_stat_files = find_cpu_stat_files(Path(f"/proc/{pid}"))

    def sample(self) -> HostSample:
        if time.monotonic() >= self._next_search_s:  # a DataLoader starts new workers each epoch
            self._workers = procfs.read_descendant_pids(self._pid)[:_MAX_WORKERS]
            self._next_search_s = time.monotonic() + _WORKER_SEARCH_INTERVAL_S
        in_io = 0
        for pid in (self._pid, *self._workers):
            if stat := procfs.read_stat(pid):
                self._cpu_ns[pid] = stat.cpu_ticks * _TICK_NS
                in_io += stat.state == "D"
        if stat := procfs.parse_stat(procfs.read_proc(self._pid, f"task/{self._pid}/stat")):
            self._main_cpu_ns = stat.cpu_ticks * _TICK_NS
        schedstat = procfs.read_proc(self._pid, f"task/{self._pid}/schedstat").split()
        if len(schedstat) > 1:
            self._main_queued_ns = int(schedstat[1])
        job, *workers = self._cpu_ns.values()
        return HostSample(
            time_ns=time.time_ns(),
            job_cpu_ns=job,
            workers_cpu_ns=sum(workers),
            workers=len(self._workers),
            in_io=in_io,
            throttled_ns=read_throttled_ns(self._cpu_stat_files),
            main_cpu_ns=self._main_cpu_ns,
            main_queued_ns=self._main_queued_ns,
        )


@contextmanager
def sample_host_cpu(pid: int, window_ns: int) -> Iterator[list[HostSample]]:
    """Fill a list with samples during the block, from a thread, since reading /proc can block."""
    samples: list[HostSample] = []
    done = threading.Event()
    interval_s = max(_MIN_INTERVAL_NS, window_ns // _SAMPLES_PER_WINDOW) / SECOND

    def sample_until_done() -> None:
        sampler = _ProcessTreeSampler(pid)
        while len(samples) < _MAX_SAMPLES:
            began = time.thread_time()  # not the wall clock: waiting for the GIL costs nothing
            samples.append(sampler.sample())
            # With many workers, slow down rather than take a core from them.
            if done.wait(max(interval_s, 10 * (time.thread_time() - began))):
                return

    threading.Thread(target=sample_until_done, name="host activity", daemon=True).start()
    try:
        yield samples
    finally:
        done.set()
