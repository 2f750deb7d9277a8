"""Reads what the scheduler knows of a process's threads. None of it waits for the process."""

import logging
import os
import re
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from gputop.base.suppress import log_errors
from gputop.linux import procfs

logger = logging.getLogger(__name__)

_LAST_RUN = re.compile(rb"^se\.exec_start +: +([0-9.]+)$", re.MULTILINE)
_CPU_FIELD = 36  # of stat, counted from the state


class ThreadState(NamedTuple):
    """One thread at one moment."""

    id: int
    inner_id: int  # as the process itself sees it, in a container
    name: str
    state: str  # the kernel's letter
    switches: int  # how often it has left a CPU, so it stays the same while the thread sleeps


def read_threads(pid: int) -> dict[int, ThreadState]:
    """Read all threads, by id."""
    threads = {}
    for name in procfs.list_proc(pid, "task"):
        if status := procfs.parse_status(procfs.read_proc(pid, f"task/{name}/status")):
            counts = (status.get(f"{kind}voluntary_ctxt_switches", 0) for kind in ("", "non"))
            inner_id = procfs.parse_namespace_pids(status, name)[-1]
            threads[int(name)] = ThreadState(
                int(name), inner_id, status["Name"], status["State"][:1], sum(map(int, counts))
            )
    return threads


def read_wchan(pid: int, thread: int) -> str:
    """Return the kernel function in which a thread sleeps, or "" if there is none or no telling."""
    name = os.fsdecode(procfs.read_proc(pid, f"task/{thread}/wchan")).partition(".")[0]
    return "" if name == "0" else name


def _read_last_run_s(owner: int | str, name: str) -> float | None:
    found = _LAST_RUN.search(procfs.read_proc(owner, name))
    return float(found[1]) / 1000 if found and float(found[1]) else None


def _read_clock_of(cpu: int) -> float | None:
    """Move this thread to a CPU, and return the time by that CPU's scheduler."""
    os.sched_setaffinity(0, {cpu})
    time.sleep(0.001)  # being woken brings its time up to date
    return _read_last_run_s("thread-self", "sched")


def read_asleep_s(pid: int, thread: int) -> float | None:
    """Return a lower bound on how long a thread has not run, or None if there is no telling.

    The scheduler notes when each thread last ran, by a clock of that CPU which leaves out
    interrupts and stolen time. Those clocks drift apart, so ours is read on the same CPU.
    """
    fields = procfs.split_stat(procfs.read_proc(pid, f"task/{thread}/stat"))
    last_run_s = _read_last_run_s(pid, f"task/{thread}/sched")
    if not last_run_s or len(fields) <= _CPU_FIELD or fields[0] == b"R":
        return None
    with log_errors(logger, "read a CPU's clock", OSError), ThreadPoolExecutor(1) as visitor:
        now_s = visitor.submit(_read_clock_of, int(fields[_CPU_FIELD])).result()
        if now_s and last_run_s == _read_last_run_s(pid, f"task/{thread}/sched"):
            return max(0.0, now_s - last_run_s)
    return None
