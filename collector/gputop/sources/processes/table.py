"""Names the processes that the driver lists, and finds those that it lists under other pids."""

import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

import psutil
from msgspec.structs import replace

from gputop.base.masking import mask_arguments
from gputop.base.text import safe_text
from gputop.linux.procfs import TICKS_PER_S, process_age_s, read_proc, read_stat, read_thread_names
from gputop.linux.thread_names import (
    AGENT_THREAD_NAME,
    ATTACHED_THREAD_NAME,
    CONTEXT_THREAD_NAME,
    DRIVER_THREAD_NAME,
)
from gputop.model.snapshot import Process
from gputop.sources.processes.kineto_jobs import KinetoProcessFinder, PollerPids
from gputop.sources.processes.owners import read_owners, read_rank

OUTSIDE_CONTAINER_NOTE = "a host pid, outside this container"
GONE_NOTE = "ended, or hidden from you"

_HOST_PID_NAMESPACE_INODE = 0xEFFFFFFC
_STATE_NAMES = {
    "R": "running",
    "D": "waiting for I/O",
    "T": "stopped",
    "t": "stopped",
    "Z": "zombie",
}
_DRIVER_FIELDS = (
    *("gpu", "gpu_memory_bytes", "type", "gpu_instance", "compute_instance"),
    *("sm_pct", "memory_busy_pct", "encoder_pct", "decoder_pct"),
)
_get_driver_fields = attrgetter(*_DRIVER_FIELDS)
_REFRESH_INTERVAL_S = 10.0  # servers retitle themselves after they start
_GPU_DEVICE_PATTERN = re.compile(rb"/dev/(nvidia|kfd|dri/)")
_UID_PATTERN = re.compile(rb"\nUid:\s*\d+")
_MAX_ANCESTOR_COMMAND_CHARS = 400  # characters of its command
_MAX_SCAN_CPU_SHARE = 0.001  # of one core


def is_in_container() -> bool:
    try:
        return os.stat("/proc/self/ns/pid").st_ino != _HOST_PID_NAMESPACE_INODE
    except OSError:
        return False


def _has_cuda_context(names: list[bytes]) -> bool:
    return any(map(CONTEXT_THREAD_NAME.fullmatch, names))


def uses_cuda(pid: int) -> bool:
    names = read_thread_names(pid)
    if _has_cuda_context(names):
        return True
    # NVML starts the driver's first thread too, in every monitor, this one included.
    maps = read_proc(pid, "maps") if any(map(DRIVER_THREAD_NAME.fullmatch, names)) else b""
    return bool(maps) and b"libnvidia-ml" not in maps


class _AgentDetector:
    """Whether gputop has CUPTI attached. A job has hundreds of threads, so few are read again."""

    def __init__(self) -> None:
        self._count = 0
        self._threads: set[str] = set()
        self._watched: set[str] = set()

    def attached(self, pid: int, thread_count: int) -> bool:
        if thread_count == self._count and not self._watched:
            return False
        new: set[str] = set()
        if thread_count != self._count:
            with suppress(OSError):
                threads = set(os.listdir(f"/proc/{pid}/task"))
                new, self._threads, self._count = threads - self._threads, threads, thread_count
        names = {t: read_proc(pid, f"task/{t}/comm") for t in new | self._watched}
        ours = {
            t: name
            for t, name in names.items()
            if name in (AGENT_THREAD_NAME, ATTACHED_THREAD_NAME)
        }
        self._watched = new.union(ours)  # a new thread may not have taken its name yet
        return len(ours) > 1 or ATTACHED_THREAD_NAME in ours.values()


@dataclass
class _CachedProcess:
    process: Process
    named_at: float
    cpu_ticks: int
    counted_at: float
    title: tuple[bytes, ...]
    agent: _AgentDetector = field(default_factory=_AgentDetector)


def _read_title(pid: int) -> tuple[bytes, ...]:
    """What a process is named from. It is far cheaper to compare than to name it again."""
    return read_proc(pid, "cmdline"), *_UID_PATTERN.findall(read_proc(pid, "status"))


def _with_user_and_command(process: Process) -> Process:
    """Whatever is denied stays unknown."""
    with suppress(psutil.Error):
        found = psutil.Process(process.pid)
        process = replace(process, uid=found.uids().real, user=safe_text(found.username()))
        with suppress(psutil.ZombieProcess):
            if words := found.cmdline():
                return replace(process, command=mask_arguments(words))
        return replace(process, command=process.command or mask_arguments([found.name()]))
    return process


def _refresh_process(
    pid: int, known: _CachedProcess | None, uses_gpu: bool = False
) -> _CachedProcess | None:
    """None if it has ended."""
    if not (stat := read_stat(pid)):
        return None
    now = time.monotonic()
    if known is None or known.process.start_ticks != stat.start_ticks:
        proc, title = Path(f"/proc/{pid}"), _read_title(pid)
        rank = read_rank(proc) if uses_gpu else None
        process = replace(
            Process(pid, start_ticks=stat.start_ticks, rank=rank), **read_owners(proc)
        )
        known = _CachedProcess(_with_user_and_command(process), now, stat.cpu_ticks, now, title)
    elif now - known.named_at > _REFRESH_INTERVAL_S:
        known.named_at = now
        if (title := _read_title(pid)) != known.title:
            known.process, known.title = _with_user_and_command(known.process), title
    cpu_pct = known.process.cpu_pct
    if (seconds := now - known.counted_at) > 0.05:
        cpu_pct = round(100 * (stat.cpu_ticks - known.cpu_ticks) / TICKS_PER_S / seconds, 1)
        known.cpu_ticks, known.counted_at = stat.cpu_ticks, now
    known.process = replace(
        known.process,
        cpu_pct=cpu_pct,
        run_time_s=round(process_age_s(stat), 1),
        cupti_attached=known.agent.attached(pid, stat.threads) if uses_gpu else None,
        ram_bytes=stat.ram_bytes,
        parent_pid=stat.parent_pid,
        state=_STATE_NAMES.get(stat.state, "sleeping"),
    )
    return known


class ProcessReader:
    def __init__(self, roster: PollerPids = tuple) -> None:
        self._in_container, self._kineto = is_in_container(), KinetoProcessFinder(roster)
        self._known: dict[int, _CachedProcess] = {}
        self._above: dict[int, _CachedProcess] = {}
        self._parents: set[int | None] = set()
        self._ancestors_at = 0.0
        self.ancestors: tuple[Process, ...] = ()
        self._cuda_pids: set[int] = set()
        self._scanned_for: set[int] = set()
        self._next_scan = 0.0

    def _scan(self, listed: set[int]) -> set[int]:
        if listed != self._scanned_for or time.monotonic() >= self._next_scan:
            began = time.thread_time()
            self._cuda_pids = set(filter(uses_cuda, psutil.pids()))
            self._scanned_for = listed
            cost = time.thread_time() - began
            self._next_scan = time.monotonic() + min(cost / _MAX_SCAN_CPU_SHARE, 10.0)
        return self._cuda_pids

    def read(self, listed: list[Process], complete: bool, gpus: list[int]) -> tuple[Process, ...]:
        """`listed` is what the driver says; `complete`, whether every GPU answered."""
        pids = {row.pid for row in listed}
        local = set(pids)
        new = pids - self._known.keys()
        if gpus and (self._in_container or not complete or not all(map(psutil.pid_exists, new))):
            cuda = self._scan(pids)
            if self._in_container:
                # A host pid may happen to be the pid of something else in here.
                local = {p for p in pids - cuda if _GPU_DEVICE_PATTERN.search(read_proc(p, "maps"))}
            local |= cuda
        self._kineto.refresh(local)
        polling = self._kineto.pids
        described = {
            pid: _refresh_process(pid, self._known.get(pid), True) for pid in local | polling
        }
        self._known = {pid: known for pid, known in described.items() if known}
        for pid, known in self._known.items():
            polls, version = pid in polling or None, self._kineto.version_of(pid)
            if (known.process.kineto, known.process.pytorch_version) != (polls, version):
                known.process = replace(known.process, kineto=polls, pytorch_version=version)
        found = {pid: known.process for pid, known in self._known.items()}
        self._find_ancestors(found)
        on_cpu = [found.pop(pid) for pid in polling - local if pid in found]

        unplaced = sorted(found.keys() - pids)
        strangers = pids - found.keys()
        # A process with a context is on the driver's list, so a single spare entry must be its.
        one_each = self._in_container and complete and len(unplaced) == len(strangers) == 1
        if one_each and _has_cuda_context(read_thread_names(unplaced[0])):
            found[strangers.pop()] = found[unplaced.pop()]
        rows = [self._row(row, found.get(row.pid)) for row in listed]
        rows += [replace(found[pid], gpu=gpus[0] if len(gpus) == 1 else None) for pid in unplaced]
        rows += on_cpu
        return tuple(
            sorted(rows, key=lambda r: (r.start_ticks is None, r.gpu is None, r.gpu, r.pid))
        )

    def _find_ancestors(self, found: dict[int, Process]) -> None:
        """They are many and mostly asleep, so they are read again only now and then."""
        parents = {process.parent_pid for process in found.values()} - found.keys() - {0, None}
        if parents == self._parents and time.monotonic() - self._ancestors_at < _REFRESH_INTERVAL_S:
            return
        above: dict[int, _CachedProcess] = {}
        for pid in parents:
            while pid and pid not in above and pid not in found:
                if not (known := _refresh_process(pid, self._above.get(pid))):
                    break
                above[pid], pid = known, known.process.parent_pid
        self._above, self._parents, self._ancestors_at = above, parents, time.monotonic()
        self.ancestors = tuple(
            replace(p, command=p.command and p.command[:_MAX_ANCESTOR_COMMAND_CHARS])
            for p in (above[pid].process for pid in sorted(above))
        )

    def _row(self, listed: Process, local: Process | None) -> Process:
        if local is None:
            return replace(listed, note=OUTSIDE_CONTAINER_NOTE if self._in_container else GONE_NOTE)
        return replace(local, **dict(zip(_DRIVER_FIELDS, _get_driver_fields(listed), strict=True)))

    def recall(self, listed: list[Process]) -> tuple[Process, ...]:
        """The rows from what is already known, for when /proc itself hangs."""
        known = {pid: replace(k.process, cpu_pct=None) for pid, k in self._known.copy().items()}
        return tuple(
            self._row(row, known[row.pid])
            if row.pid in known
            else replace(row, note="/proc is not answering")
            for row in listed
        )
