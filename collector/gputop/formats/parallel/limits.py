"""How many processes may read at once, beside a job that must not suffer for it."""

import os
from pathlib import Path

from gputop.linux import cgroups, procfs

MAX_READERS = 8
MIN_BYTES_PER_READER = 48 << 20  # of JSON; less is read in about the time that a worker starts in
_READER_BASE_BYTES = 64 << 20  # the memory of a worker that has read nothing
_PROC = Path("/proc")


def _count_cpus() -> int:
    """Count the CPUs to use.

    Workers give way to a job that wants their CPU, but a quota stops both alike. So beyond two
    CPUs, half of a quota is left alone.
    """
    cpus = len(os.sched_getaffinity(0))
    if (quota := cgroups.read_cpu_quota(_PROC / "self")) is None:
        return cpus
    return min(cpus, int(max(min(quota, 2), quota / 2)))


def _read_spare_memory() -> int:
    sizes = procfs.parse_meminfo(procfs.read_or_empty(str(_PROC / "meminfo")))
    on_host = sizes.get("MemAvailable", 0)
    in_cgroup = cgroups.read_spare_memory(_PROC / "self")
    return on_host if in_cgroup is None else min(on_host, in_cgroup)


def count_readers(wanted: int, json_bytes: int) -> int:
    """Return how many of the wanted readers to use, if each reads this much. 1 is the caller.

    They get half of the spare memory at most. A reader is taken to need as much as its JSON, which
    is about twice what it does.
    """
    if wanted < 2:
        return 1
    fitting = _read_spare_memory() // 2 // (_READER_BASE_BYTES + json_bytes)
    return max(min(wanted, MAX_READERS, _count_cpus(), fitting), 1)
