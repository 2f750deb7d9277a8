"""Reads a process's files in /proc, and the fields of its stat that gputop uses."""

import os
import time
from operator import itemgetter
from typing import NamedTuple

TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_READ_BYTES = 16384
_STAT_FIELDS = itemgetter(1, 11, 12, 17, 19, 21)


class ProcStat(NamedTuple):
    state: str
    parent_pid: int
    cpu_ticks: int
    threads: int
    start_ticks: int
    ram_bytes: int


def parse_stat(content: bytes) -> ProcStat | None:
    """None for nothing, as is read of a process that has ended."""
    fields = content.rpartition(b")")[2].split(None, 22)  # a name may hold any character
    if not fields:
        return None
    parent, user, system, threads, start, pages = map(int, _STAT_FIELDS(fields))
    return ProcStat(fields[0].decode(), parent, user + system, threads, start, pages * _PAGE_BYTES)


def parse_status(content: bytes) -> dict[str, str]:
    lines = (line.partition(":") for line in os.fsdecode(content).split("\n"))
    return {key: value.strip() for key, _, value in lines}


def read_or_empty(path: str) -> bytes:
    """Nothing if it cannot be read. For a small file, `open` makes twice the system calls."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        blocks = []
        while block := os.read(descriptor, _READ_BYTES):
            blocks.append(block)
        return b"".join(blocks)
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def read_proc(pid: int | str, name: str) -> bytes:
    """Nothing if the process has ended, or is hidden."""
    return read_or_empty(f"/proc/{pid}/{name}")


def read_stat(pid: int) -> ProcStat | None:
    return parse_stat(read_proc(pid, "stat"))


def process_age_s(stat: ProcStat) -> float:
    return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - stat.start_ticks / TICKS_PER_S)


def read_thread_names(pid: int) -> list[bytes]:
    """Of all but the first. Any user may read these."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [read_proc(pid, f"task/{thread}/comm") for thread in threads if thread != str(pid)]
