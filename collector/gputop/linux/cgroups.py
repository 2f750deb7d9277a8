"""Reads the limits and counters of a process's control groups, for CPU time and for memory."""

import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from gputop.base.suppress import log_errors
from gputop.linux import procfs

logger = logging.getLogger(__name__)

CGROUP_ROOT = Path("/sys/fs/cgroup")
_UNIT_NS = {b"throttled_usec": 1000, b"throttled_time": 1}  # cgroup v2, and v1
_THROTTLED = re.compile(rb"^(throttled_usec|throttled_time) (\d+)$", re.MULTILINE)
_OOM_KILLS = re.compile(rb"^oom_kill (\d+)$", re.MULTILINE)
_INACTIVE_CACHE = re.compile(rb"^(?:total_)?inactive_file (\d+)$", re.MULTILINE)
_MEMORY_FILES = (  # a limit and the use that counts against it, in cgroup v2 and v1
    ("memory.max", "memory.current"),
    ("memory.high", "memory.current"),
    ("memory.limit_in_bytes", "memory.usage_in_bytes"),
)


def _find_folders(proc: Path, root: Path, controller: str) -> Iterator[Path]:
    """Yield the folder of the process's cgroup, and then those above it, in each hierarchy."""
    with log_errors(logger, "read the job's cgroups", OSError):
        for line in os.fsdecode((proc / "cgroup").read_bytes()).splitlines():
            _, controllers, path = line.split(":", 2)
            if (not controllers or controller in controllers.split(",")) and "/.." not in path:
                own = Path(path.lstrip("/"))
                yield from (root / controllers / part for part in (own, *own.parents))


def find_cpu_stat_files(proc: Path, root: Path = CGROUP_ROOT) -> list[Path]:
    """Find cpu.stat for the job's cgroup and those above it, any of which may hold the quota."""
    files = (folder / "cpu.stat" for folder in _find_folders(proc, root, "cpu"))
    return [file for file in files if read_throttled_ns([file]) is not None]


def read_throttled_ns(files: list[Path]) -> int | None:
    """Return the total time for which these cgroups were throttled, or None if none says."""
    rows = (row for file in files for row in _THROTTLED.findall(procfs.read_or_empty(str(file))))
    times = [int(count) * _UNIT_NS[key] for key, count in rows]
    return sum(times) if times else None


def find_oom_file(proc: Path, root: Path = CGROUP_ROOT) -> Path | None:
    """Find the file that counts the kills for memory in the process's nearest cgroup."""
    names = "memory.events", "memory.oom_control"  # cgroup v2, and v1
    files = (folder / name for folder in _find_folders(proc, root, "memory") for name in names)
    return next((file for file in files if read_oom_kills(file) is not None), None)


def read_oom_kills(file: Path) -> int | None:
    """Return the count in such a file, or in /proc/vmstat, which has the whole host's."""
    found = _OOM_KILLS.search(procfs.read_or_empty(str(file)))
    return int(found[1]) if found else None


def _read_numbers(folder: Path, *names: str) -> list[int]:
    """Return the numbers in these files. No limit, whether "max" or -1, gives no number."""
    words = (word for name in names for word in procfs.read_or_empty(str(folder / name)).split())
    return [int(word) for word in words if word.isdigit()]


def read_cpu_quota(proc: Path, root: Path = CGROUP_ROOT) -> float | None:
    """Return how many CPUs' worth of time the process's cgroups allow, or None for no limit."""
    names = "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"  # cgroup v2, and v1
    pairs = (_read_numbers(folder, *names) for folder in _find_folders(proc, root, "cpu"))
    return min((pair[0] / pair[1] for pair in pairs if len(pair) == 2), default=None)


def read_spare_memory(proc: Path, root: Path = CGROUP_ROOT) -> int | None:
    """Return the bytes that are left under the cgroups' limits, or None for no limit.

    Cached files that are not in use count as left.
    """
    spare = []
    for folder in _find_folders(proc, root, "memory"):
        cached = _INACTIVE_CACHE.findall(procfs.read_or_empty(str(folder / "memory.stat")))
        for names in _MEMORY_FILES:
            if len(pair := _read_numbers(folder, *names)) == 2:
                spare.append(pair[0] - pair[1] + max(map(int, cached), default=0))
    return min(spare, default=None)
