"""Reads and parses the files of /proc.

A process can end, or be hidden, between any two reads. So a function that takes a pid returns an
empty result or None where it cannot read, and `read_file` and `read_environment` raise OSError.
"""

import logging
import os
import re
import time
from collections.abc import Callable, Iterator
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, TypeVar

from gputop.base.suppress import log_once

logger = logging.getLogger(__name__)

T = TypeVar("T")

TICKS_PER_S = os.sysconf("SC_CLK_TCK")
_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_READ_BYTES = 16384
_STAT_FIELDS = itemgetter(1, 11, 12, 17, 19, 21)
_FLAGS_FIELD, _EXIT_STATUS_FIELD = 6, 49
_PF_FORKNOEXEC = 0x40
_TCP_LISTEN = b"0A"
_MEMINFO_RE = re.compile(rb"(MemTotal|MemAvailable|SwapTotal|SwapFree): *(\d+)")

# Thread names, as task/TID/comm holds them. The driver's first thread waits in poll() in any
# process that has started the driver, even if only for NVML.
DRIVER_THREAD_NAME = re.compile(rb"cuda[0-9a-f]+\n")
CONTEXT_THREAD_NAME = re.compile(rb"cuda-EvtHandlr\n")
# As in agent/core/thread_names.h. CUPTI's own threads inherit the first of these.
AGENT_THREAD_NAME = b"gputop-agent\n"
ATTACHED_THREAD_NAME = b"gputop-attached\n"


class ProcStat(NamedTuple):
    """The fields of /proc/PID/stat that gputop uses."""

    state: str
    parent_pid: int
    cpu_ticks: int
    threads: int
    start_ticks: int
    ram_bytes: int


class TcpListener(NamedTuple):
    link: str  # as /proc/PID/fd shows the socket
    address: bytes  # in the kernel's hexadecimal digits
    port: int


def split_stat(content: bytes, max_splits: int = -1) -> list[bytes]:
    """Return a stat file's fields from the state on. The name before it may hold any character."""
    return content.rpartition(b")")[2].split(None, max_splits)


def parse_stat(content: bytes) -> ProcStat | None:
    """Parse a stat file. Return None if it is empty, as that of an ended process is."""
    fields = split_stat(content, 22)
    if not fields:
        return None
    parent, user, system, threads, start, pages = map(int, _STAT_FIELDS(fields))
    return ProcStat(fields[0].decode(), parent, user + system, threads, start, pages * _PAGE_BYTES)


def parse_status(content: bytes) -> dict[str, str]:
    lines = (line.partition(":") for line in os.fsdecode(content).split("\n"))
    return {key: value.strip() for key, _, value in lines if key}


def parse_namespace_pids(status: dict[str, str], pid: int | str) -> list[int]:
    """Return a process's or a thread's id in each pid namespace, the innermost last."""
    return [int(each) for each in status.get("NSpid", str(pid)).split()]


def parse_meminfo(content: bytes) -> dict[str, int]:
    """Return the sizes of RAM and swap in /proc/meminfo, in bytes."""
    return {name.decode(): int(kib) << 10 for name, kib in _MEMINFO_RE.findall(content)}


def parse_environment(content: bytes) -> dict[str, str]:
    entries = (entry.partition("=") for entry in os.fsdecode(content).split("\0"))
    return {name: value for name, _, value in entries if name}


def read_file(path: str | Path, dir_fd: int | None = None) -> bytes:
    """Read a whole file. For a small one, this makes half the system calls of `open`."""
    descriptor = os.open(path, os.O_RDONLY, dir_fd=dir_fd)
    try:
        blocks = []
        while block := os.read(descriptor, _READ_BYTES):
            blocks.append(block)
        return b"".join(blocks)
    finally:
        os.close(descriptor)


def read_environment(proc: Path) -> dict[str, str]:
    """Read the environment that a process began with. Its later changes do not show."""
    return parse_environment(read_file(proc / "environ"))


def _read_or(empty: T, read: Callable[[str], T], path: str) -> T:
    try:
        return read(path)
    except OSError as error:
        if not isinstance(error, FileNotFoundError | ProcessLookupError):  # processes often end
            log_once(logger, "read", path, error.strerror)
        return empty


def read_or_empty(path: str) -> bytes:
    return _read_or(b"", read_file, path)


def read_proc(pid: int | str, name: str) -> bytes:
    return read_or_empty(f"/proc/{pid}/{name}")


def read_link(pid: int | str, name: str) -> str:
    return _read_or("", os.readlink, f"/proc/{pid}/{name}")


def list_proc(pid: int | str, name: str) -> list[str]:
    return _read_or([], os.listdir, f"/proc/{pid}/{name}")


def list_pids() -> list[int]:
    return sorted(int(name) for name in os.listdir("/proc") if name.isdecimal())


def read_stat(pid: int) -> ProcStat | None:
    return parse_stat(read_proc(pid, "stat"))


def read_status(pid: int) -> dict[str, str]:
    return parse_status(read_proc(pid, "status"))


def is_running(pid: int, start_ticks: int) -> bool:
    """Return whether the process that started then still has this pid, and is no zombie."""
    stat = read_stat(pid)
    return bool(stat and stat.start_ticks == start_ticks and stat.state not in "ZX")


def read_exit_status(pid: int, start_ticks: int | None = None) -> int | None:
    """Return the status of a zombie, with a signal's number negative, or None if it is unknown."""
    content = read_proc(pid, "stat")
    stat, fields = parse_stat(content), split_stat(content)
    if not stat or stat.state != "Z" or start_ticks not in (None, stat.start_ticks):
        return None
    is_shown = os.geteuid() in (0, *read_uids(pid)[:1])  # anyone else is shown 0
    if not is_shown or len(fields) <= _EXIT_STATUS_FIELD:
        return None
    return os.waitstatus_to_exitcode(int(fields[_EXIT_STATUS_FIELD]))


def is_fork(pid: int) -> bool:
    """Return whether a process is a copy of its parent that has not run a program of its own."""
    fields = split_stat(read_proc(pid, "stat"))
    return bool(fields and int(fields[_FLAGS_FIELD]) & _PF_FORKNOEXEC)


def pid_exists(pid: int) -> bool:
    """Return whether a visible process has this pid. A thread's id does not count."""
    return read_status(pid).get("Tgid") == str(pid)


def read_uids(pid: int) -> tuple[int, ...]:
    """Read the real, effective, saved and file system user ids. If unknown, there are none."""
    return tuple(map(int, read_status(pid).get("Uid", "").split()))


def read_name(pid: int) -> str:
    """Read the short name, which even a zombie or a kernel thread has."""
    return os.fsdecode(read_proc(pid, "comm")).removesuffix("\n")


def read_arguments(pid: int) -> list[str]:
    """Read the command line, unmasked. A title that the process gave itself is split at spaces."""
    text = os.fsdecode(read_proc(pid, "cmdline"))
    if not text:
        return []
    if text.endswith("\0") and "\0" in text[:-1]:
        return text[:-1].split("\0")
    return text.removesuffix("\0").removesuffix(" ").split(" ")


def read_thread_names(pid: int) -> list[bytes]:
    """Read the names of all threads but the main one. Any user may read these."""
    threads = (thread for thread in list_proc(pid, "task") if thread != str(pid))
    return [read_proc(pid, f"task/{thread}/comm") for thread in threads]


def read_descriptor_links(pid: int) -> set[str]:
    return {read_link(pid, f"fd/{name}") for name in list_proc(pid, "fd")}


def list_tcp_listeners(pid: int) -> Iterator[TcpListener]:
    """Yield the listening sockets in a process's network, whichever process has them."""
    for table in ("net/tcp", "net/tcp6"):
        for line in read_proc(pid, table).splitlines()[1:]:
            _, local, _, state, *_, inode = line.split()[:10]
            address, _, port = local.partition(b":")
            if state == _TCP_LISTEN:
                yield TcpListener(f"socket:[{int(inode)}]", address, int(port, 16))


def read_boot_id() -> str:
    return read_or_empty("/proc/sys/kernel/random/boot_id").decode().strip()


def read_parent_pid(pid: int) -> int:
    """Read the pid of the parent, or return 0."""
    return stat.parent_pid if (stat := read_stat(pid)) else 0


def read_child_pids(pid: int) -> list[int]:
    """List the direct children, by rising pid."""
    if os.path.exists("/proc/thread-self/children"):
        lists = (read_proc(pid, f"task/{thread}/children") for thread in list_proc(pid, "task"))
        candidates = sorted(map(int, b" ".join(lists).split()))
    else:  # a kernel built without CONFIG_PROC_CHILDREN
        candidates = list_pids()
    # gVisor lists the children's threads too.
    return [child for child in candidates if read_parent_pid(child) == pid and pid_exists(child)]


def read_descendant_pids(pid: int) -> list[int]:
    """List the children, then their children, and so on."""
    family = [pid]
    for parent in family:
        family += [child for child in read_child_pids(parent) if child not in family]
    return family[1:]


def process_age_s(stat: ProcStat) -> float:
    return max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - stat.start_ticks / TICKS_PER_S)
