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
from gputop.linux.procfs import TICKS, age_s, read_proc, stat_of, thread_names
from gputop.linux.thread_names import AGENT_THREAD, ATTACHED_THREAD, CONTEXT_THREAD, DRIVER_THREAD
from gputop.model.snapshot import Process
from gputop.sources.processes.kineto_jobs import KinetoJobs, Roster
from gputop.sources.processes.owners import owners, rank_of

OUTSIDE = "a host pid, outside this container"
GONE = "ended, or hidden from you"

_HOST_PID_NAMESPACE = 0xEFFFFFFC
_STATES = {"R": "running", "D": "waiting for I/O", "T": "stopped", "t": "stopped", "Z": "zombie"}
_FROM_DRIVER = (
    *("gpu", "gpu_memory_bytes", "type", "gpu_instance", "compute_instance"),
    *("sm_pct", "memory_busy_pct", "encoder_pct", "decoder_pct"),
)
_from_driver = attrgetter(*_FROM_DRIVER)
_RENAME_PERIOD_S = 10.0  # servers retitle themselves after they start
_GPU_FILE = re.compile(rb"/dev/(nvidia|kfd|dri/)")
_UID = re.compile(rb"\nUid:\s*\d+")
_LONGEST_ANCESTOR = 400  # characters of its command
_SCAN_SHARE = 0.001  # of one core


def in_container() -> bool:
    try:
        return os.stat("/proc/self/ns/pid").st_ino != _HOST_PID_NAMESPACE
    except OSError:
        return False


def _has_context(names: list[bytes]) -> bool:
    return any(map(CONTEXT_THREAD.fullmatch, names))


def runs_cuda(pid: int) -> bool:
    names = thread_names(pid)
    if _has_context(names):
        return True
    # NVML starts the driver's first thread too, in every monitor, this one included.
    maps = read_proc(pid, "maps") if any(map(DRIVER_THREAD.fullmatch, names)) else b""
    return bool(maps) and b"libnvidia-ml" not in maps


class _AgentWatch:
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
        ours = {t: name for t, name in names.items() if name in (AGENT_THREAD, ATTACHED_THREAD)}
        self._watched = new.union(ours)  # a new thread may not have taken its name yet
        return len(ours) > 1 or ATTACHED_THREAD in ours.values()


@dataclass
class _Known:
    process: Process
    named_at: float
    cpu_ticks: int
    counted_at: float
    title: tuple[bytes, ...]
    agent: _AgentWatch = field(default_factory=_AgentWatch)


def _title(pid: int) -> tuple[bytes, ...]:
    """What a process is named from. It is far cheaper to compare than to name it again."""
    return read_proc(pid, "cmdline"), *_UID.findall(read_proc(pid, "status"))


def _named(process: Process) -> Process:
    """Whatever is denied stays unknown."""
    with suppress(psutil.Error):
        found = psutil.Process(process.pid)
        process = replace(process, uid=found.uids().real, user=safe_text(found.username()))
        with suppress(psutil.ZombieProcess):
            if words := found.cmdline():
                return replace(process, command=mask_arguments(words))
        return replace(process, command=process.command or mask_arguments([found.name()]))
    return process


def _describe(pid: int, known: _Known | None, uses_gpu: bool = False) -> _Known | None:
    """None if it has ended."""
    if not (stat := stat_of(pid)):
        return None
    now = time.monotonic()
    if known is None or known.process.start_ticks != stat.start_ticks:
        proc, title = Path(f"/proc/{pid}"), _title(pid)
        rank = rank_of(proc) if uses_gpu else None
        process = replace(Process(pid, start_ticks=stat.start_ticks, rank=rank), **owners(proc))
        known = _Known(_named(process), now, stat.cpu_ticks, now, title)
    elif now - known.named_at > _RENAME_PERIOD_S:
        known.named_at = now
        if (title := _title(pid)) != known.title:
            known.process, known.title = _named(known.process), title
    cpu_pct = known.process.cpu_pct
    if (seconds := now - known.counted_at) > 0.05:
        cpu_pct = round(100 * (stat.cpu_ticks - known.cpu_ticks) / TICKS / seconds, 1)
        known.cpu_ticks, known.counted_at = stat.cpu_ticks, now
    known.process = replace(
        known.process,
        cpu_pct=cpu_pct,
        run_time_s=round(age_s(stat), 1),
        cupti_attached=known.agent.attached(pid, stat.threads) if uses_gpu else None,
        ram_bytes=stat.ram_bytes,
        parent_pid=stat.parent_pid,
        state=_STATES.get(stat.state, "sleeping"),
    )
    return known


class ProcessTable:
    def __init__(self, roster: Roster = tuple) -> None:
        self._in_container, self._kineto = in_container(), KinetoJobs(roster)
        self._known: dict[int, _Known] = {}
        self._above: dict[int, _Known] = {}
        self._parents: set[int | None] = set()
        self._ancestors_at = 0.0
        self.ancestors: tuple[Process, ...] = ()
        self._cuda_pids: set[int] = set()
        self._scanned_for: set[int] = set()
        self._next_scan = 0.0

    def _scan(self, listed: set[int]) -> set[int]:
        if listed != self._scanned_for or time.monotonic() >= self._next_scan:
            began = time.thread_time()
            self._cuda_pids = set(filter(runs_cuda, psutil.pids()))
            self._scanned_for = listed
            cost = time.thread_time() - began
            self._next_scan = time.monotonic() + min(cost / _SCAN_SHARE, 10.0)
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
                local = {p for p in pids - cuda if _GPU_FILE.search(read_proc(p, "maps"))}
            local |= cuda
        self._kineto.refresh(local)
        polling = self._kineto.pids
        described = {pid: _describe(pid, self._known.get(pid), True) for pid in local | polling}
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
        if one_each and _has_context(thread_names(unplaced[0])):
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
        if parents == self._parents and time.monotonic() - self._ancestors_at < _RENAME_PERIOD_S:
            return
        above: dict[int, _Known] = {}
        for pid in parents:
            while pid and pid not in above and pid not in found:
                if not (known := _describe(pid, self._above.get(pid))):
                    break
                above[pid], pid = known, known.process.parent_pid
        self._above, self._parents, self._ancestors_at = above, parents, time.monotonic()
        self.ancestors = tuple(
            replace(p, command=p.command and p.command[:_LONGEST_ANCESTOR])
            for p in (above[pid].process for pid in sorted(above))
        )

    def _row(self, listed: Process, local: Process | None) -> Process:
        if local is None:
            return replace(listed, note=OUTSIDE if self._in_container else GONE)
        return replace(local, **dict(zip(_FROM_DRIVER, _from_driver(listed), strict=True)))

    def recall(self, listed: list[Process]) -> tuple[Process, ...]:
        """The rows from what is already known, for when /proc itself hangs."""
        known = {pid: replace(k.process, cpu_pct=None) for pid, k in self._known.copy().items()}
        return tuple(
            self._row(row, known[row.pid])
            if row.pid in known
            else replace(row, note="/proc is not answering")
            for row in listed
        )
