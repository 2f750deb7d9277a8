"""Reads the counters of a process's control groups: CPU throttling, and kills for memory."""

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
