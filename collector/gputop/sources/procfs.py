"""Names the processes that the driver lists, and finds those that it lists under other pids."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil
from msgspec.structs import replace

from gputop.model.snapshot import Process
from gputop.model.text import safe_text
from gputop.model.threads import AGENT_THREAD, ATTACHED_THREAD, CONTEXT_THREAD, DRIVER_THREAD

OUTSIDE = "a host pid, outside this container"
GONE = "ended, or hidden from you"

_HOST_PID_NAMESPACE = 0xEFFFFFFC
_TICKS = os.sysconf("SC_CLK_TCK")
_RENAME_PERIOD_S = 10.0  # servers retitle themselves after they start
_SCAN_SHARE = 0.001  # of one core


def in_container() -> bool:
    try:
        return os.stat("/proc/self/ns/pid").st_ino != _HOST_PID_NAMESPACE
    except OSError:
        return False


def _read(path: str) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def _thread_names(pid: int) -> list[bytes]:
    """Any user may read these."""
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except OSError:
        return []
    return [_read(f"/proc/{pid}/task/{thread}/comm") for thread in threads if thread != str(pid)]


def _has_context(names: list[bytes]) -> bool:
    return any(map(CONTEXT_THREAD.fullmatch, names))


def runs_cuda(pid: int) -> bool:
    names = _thread_names(pid)
    if _has_context(names):
        return True
    # NVML starts the driver's first thread too, in every monitor, this one included.
    maps = _read(f"/proc/{pid}/maps") if any(map(DRIVER_THREAD.fullmatch, names)) else b""
    return bool(maps) and b"libnvidia-ml" not in maps


class _AgentWatch:
    """Whether gputop has CUPTI attached. A job has hundreds of threads, so few are read again."""

    def __init__(self) -> None:
        self._count = 0
        self._threads: set[str] = set()
        self._watched: set[str] = set()

    def attached(self, pid: int, thread_count: int) -> bool:
        new: set[str] = set()
        if thread_count != self._count:
            with suppress(OSError):
                threads = set(os.listdir(f"/proc/{pid}/task"))
                new, self._threads, self._count = threads - self._threads, threads, thread_count
        names = {t: _read(f"/proc/{pid}/task/{t}/comm") for t in new | self._watched}
        ours = {t: name for t, name in names.items() if name in (AGENT_THREAD, ATTACHED_THREAD)}
        self._watched = new.union(ours)  # a new thread may not have taken its name yet
        return len(ours) > 1 or ATTACHED_THREAD in ours.values()


@dataclass
class _Known:
    process: Process
    named_at: float
    cpu_ticks: int
    counted_at: float
    agent: _AgentWatch = field(default_factory=_AgentWatch)


def _name(pid: int, start_ticks: int) -> Process:
    process = Process(pid, start_ticks=start_ticks)
    with suppress(psutil.Error):
        found = psutil.Process(pid)
        process = replace(process, uid=found.uids().real, user=safe_text(found.username()))
        process = replace(process, command=safe_text(" ".join(found.cmdline()) or found.name()))
    return process


class ProcessTable:
    def __init__(self) -> None:
        self._in_container = in_container()
        self._known: dict[int, _Known] = {}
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

    def _describe(self, pid: int) -> Process | None:
        fields = _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()
        if not fields:
            return None
        now, start, cpu = time.monotonic(), int(fields[19]), int(fields[11]) + int(fields[12])
        known = self._known.get(pid)
        if known is None or known.process.start_ticks != start:
            known = self._known[pid] = _Known(_name(pid, start), now, cpu, now)
        elif now - known.named_at > _RENAME_PERIOD_S:
            known.process, known.named_at = _name(pid, start), now
        cpu_pct = known.process.cpu_pct
        if now - known.counted_at > 0.05:
            cpu_pct = round(100 * (cpu - known.cpu_ticks) / _TICKS / (now - known.counted_at), 1)
            known.cpu_ticks, known.counted_at = cpu, now
        age = max(0.0, time.clock_gettime(time.CLOCK_BOOTTIME) - start / _TICKS)
        attached = known.agent.attached(pid, int(fields[17]))
        known.process = replace(
            known.process, cpu_pct=cpu_pct, run_time_s=round(age, 1), cupti_attached=attached
        )
        return known.process

    def read(self, listed: list[Process], complete: bool, gpus: list[int]) -> tuple[Process, ...]:
        """`listed` is what the driver says; `complete`, whether every GPU answered."""
        pids = {row.pid for row in listed}
        local = set(pids)
        if self._in_container or not complete or not all(map(psutil.pid_exists, pids)):
            cuda = self._scan(pids)
            if self._in_container:
                # A host pid may happen to be the pid of something else in here.
                local = {p for p in pids - cuda if b"/dev/nvidia" in _read(f"/proc/{p}/maps")}
            local |= cuda
        found = {pid: process for pid in local if (process := self._describe(pid))}
        self._known = {pid: self._known[pid] for pid in found}

        unplaced = sorted(found.keys() - pids)
        strangers = pids - found.keys()
        # A process with a context is on the driver's list, so a single spare entry must be its.
        one_each = self._in_container and complete and len(unplaced) == len(strangers) == 1
        if one_each and _has_context(_thread_names(unplaced[0])):
            found[strangers.pop()] = found[unplaced.pop()]
        rows = [self._row(row, found.get(row.pid)) for row in listed]
        rows += [replace(found[pid], gpu=gpus[0] if len(gpus) == 1 else None) for pid in unplaced]
        return tuple(
            sorted(rows, key=lambda r: (r.start_ticks is None, r.gpu is None, r.gpu, r.pid))
        )

    def _row(self, listed: Process, local: Process | None) -> Process:
        if local is None:
            return replace(listed, note=OUTSIDE if self._in_container else GONE)
        return replace(
            local, gpu=listed.gpu, gpu_memory_bytes=listed.gpu_memory_bytes, sm_pct=listed.sm_pct
        )

    def recall(self, listed: list[Process]) -> tuple[Process, ...]:
        """The rows from what is already known, for when /proc itself hangs."""
        known = {pid: replace(k.process, cpu_pct=None) for pid, k in self._known.copy().items()}
        return tuple(
            self._row(row, known[row.pid])
            if row.pid in known
            else replace(row, note="/proc is not answering")
            for row in listed
        )
