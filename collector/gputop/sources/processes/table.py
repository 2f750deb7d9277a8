"""Names the processes that the driver lists, and finds those that it lists under other pids."""

import logging
import os
import pwd
import re
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gputop.base.masking import mask_arguments
from gputop.base.suppress import log_errors
from gputop.base.text import safe_text
from gputop.linux import procfs
from gputop.linux.procfs import read_proc
from gputop.linux.ranks import RankInfo, read_rank
from gputop.model.snapshot import Process, RunState
from gputop.sources.processes.kineto_jobs import KinetoProcessFinder, PollerPids
from gputop.sources.processes.owners import read_owners

if TYPE_CHECKING:
    from gputop.linux.agent_memory import StepTimeReader

logger = logging.getLogger(__name__)

OUTSIDE_CONTAINER_NOTE = "a host pid, outside this container"
GONE_NOTE = "ended, or hidden from you"

_HOST_PID_NAMESPACE_INODE = 0xEFFFFFFC
_RUN_STATES = {
    "R": RunState.RUNNING,
    "D": RunState.WAITING_FOR_IO,
    "T": RunState.STOPPED,
    "t": RunState.STOPPED,
    "Z": RunState.ZOMBIE,
}
_DRIVER_FIELDS = (
    *("gpu", "gpu_memory_bytes", "type", "gpu_instance", "compute_instance"),
    *("sm_pct", "memory_busy_pct", "encoder_pct", "decoder_pct"),
)
_REFRESH_INTERVAL_S = 10.0  # servers retitle themselves after they start
_GPU_DEVICE_PATTERN = re.compile(rb"/dev/(nvidia|kfd|dri/)")
_UID_PATTERN = re.compile(rb"\nUid:\s*\d+")
_AGENT_THREAD_NAMES = procfs.AGENT_THREAD_NAME, procfs.ATTACHED_THREAD_NAME
_MAX_ANCESTOR_COMMAND_CHARS = 400
_MAX_SCAN_CPU_SHARE = 0.001  # of one core


def is_in_container() -> bool:
    with log_errors(logger, "read our pid namespace", OSError):
        return os.stat("/proc/self/ns/pid").st_ino != _HOST_PID_NAMESPACE_INODE
    return False


def _has_cuda_context(names: list[bytes]) -> bool:
    return any(map(procfs.CONTEXT_THREAD_NAME.fullmatch, names))


def _uses_cuda(pid: int) -> bool:
    names = procfs.read_thread_names(pid)
    if _has_cuda_context(names):
        return True
    # NVML starts the driver's first thread too, in every monitor, this one included.
    has_driver = any(map(procfs.DRIVER_THREAD_NAME.fullmatch, names))
    maps = read_proc(pid, "maps") if has_driver else b""
    return bool(maps) and b"libnvidia-ml" not in maps


class _AgentDetector:
    """Tells whether gputop has CUPTI attached. Of a job's hundreds of threads, it rereads few."""

    def __init__(self) -> None:
        self._count = 0
        self._threads: set[str] = set()
        self._watched: set[str] = set()
        self.has_agent = False

    def is_attached(self, pid: int, thread_count: int) -> bool:
        if thread_count == self._count and not self._watched:
            return False
        new: set[str] = set()
        if thread_count != self._count and (threads := set(procfs.list_proc(pid, "task"))):
            new = threads - self._threads
            self._threads = threads
            self._count = thread_count
        names = {thread: read_proc(pid, f"task/{thread}/comm") for thread in new | self._watched}
        ours = {thread: name for thread, name in names.items() if name in _AGENT_THREAD_NAMES}
        self.has_agent = bool(ours)
        self._watched = new.union(ours)  # a new thread may not have taken its name yet
        return len(ours) > 1 or procfs.ATTACHED_THREAD_NAME in ours.values()


@dataclass
class _CachedProcess:
    process: Process
    title: tuple[bytes, ...]
    title_read_at: float
    cpu_ticks: int
    cpu_read_at: float
    agent: _AgentDetector = field(default_factory=_AgentDetector)
    steps: "StepTimeReader | None" = None

    def read_step_ms(self) -> float | None:
        if self.agent.has_agent and self.steps is None:
            from gputop.linux.agent_memory import StepTimeReader

            self.steps = StepTimeReader(self.process.pid)
        return self.steps.read_ms() if self.steps else None


def _read_title(pid: int) -> tuple[bytes, ...]:
    """Read the raw command line and uid, which are far cheaper to compare than to mask again."""
    return read_proc(pid, "cmdline"), *_UID_PATTERN.findall(read_proc(pid, "status"))


def user_name(uid: int) -> str:
    try:
        return safe_text(pwd.getpwuid(uid).pw_name)
    except KeyError:  # as is common in a container
        return str(uid)


def _with_user_and_command(process: Process) -> Process:
    """Add the user and command. A zombie keeps its last command, or else gets its short name."""
    if not (uids := procfs.read_uids(process.pid)):
        return process
    command = process.command
    if words := procfs.read_arguments(process.pid):
        command = mask_arguments(words)
    elif not command and (name := procfs.read_name(process.pid)):
        command = mask_arguments([name])
    return replace(process, uid=uids[0], user=user_name(uids[0]), command=command)


def _refresh_process(
    pid: int, known: _CachedProcess | None, uses_gpu: bool = False
) -> _CachedProcess | None:
    """Bring what is known of a process up to date. Return None if it has ended."""
    if not (stat := procfs.read_stat(pid)):
        return None
    now = time.monotonic()
    if known is None or known.process.start_ticks != stat.start_ticks:
        proc = Path(f"/proc/{pid}")
        title = _read_title(pid)
        rank, size, group, *_ = read_rank(proc) if uses_gpu else RankInfo()
        process = Process(pid, start_ticks=stat.start_ticks)
        process = replace(process, rank=rank, world_size=size, rank_group=group)
        process = _with_user_and_command(replace(process, **read_owners(proc)))
        known = _CachedProcess(process, title, now, cpu_ticks=stat.cpu_ticks, cpu_read_at=now)
    elif now - known.title_read_at > _REFRESH_INTERVAL_S:
        known.title_read_at = now
        if (title := _read_title(pid)) != known.title:
            known.process = _with_user_and_command(known.process)
            known.title = title
    cpu_pct = known.process.cpu_pct
    if (seconds := now - known.cpu_read_at) > 0.05:
        cpu_pct = round(100 * (stat.cpu_ticks - known.cpu_ticks) / procfs.TICKS_PER_S / seconds, 1)
        known.cpu_ticks = stat.cpu_ticks
        known.cpu_read_at = now
    known.process = replace(
        known.process,
        cpu_pct=cpu_pct,
        run_time_s=round(procfs.process_age_s(stat), 1),
        cupti_attached=known.agent.is_attached(pid, stat.threads) if uses_gpu else None,
        step_ms=known.read_step_ms(),
        ram_bytes=stat.ram_bytes,
        parent_pid=stat.parent_pid,
        state=_RUN_STATES.get(stat.state, RunState.SLEEPING),
    )
    return known


class ProcessReader:
    """Completes the driver's rows from /proc, and keeps their `ancestors`."""

    def __init__(self, poller_pids: PollerPids | None = None) -> None:
        self._in_container = is_in_container()
        self._kineto = KinetoProcessFinder(poller_pids)
        self._known: dict[int, _CachedProcess] = {}
        self._ancestor_cache: dict[int, _CachedProcess] = {}
        self._parents: set[int | None] = set()
        self._ancestors_at = 0.0
        self.ancestors: tuple[Process, ...] = ()
        self._cuda_pids: set[int] = set()
        self._scanned_for: set[int] = set()
        self._next_scan = 0.0

    def _scan_for_cuda(self, listed: set[int]) -> set[int]:
        if listed != self._scanned_for or time.monotonic() >= self._next_scan:
            started = time.thread_time()
            self._cuda_pids = set(filter(_uses_cuda, procfs.list_pids()))
            self._scanned_for = listed
            cost_s = time.thread_time() - started
            self._next_scan = time.monotonic() + min(cost_s / _MAX_SCAN_CPU_SHARE, 10.0)
        return self._cuda_pids

    def _find_local_pids(self, listed: set[int], complete: bool) -> set[int]:
        """Return the GPU processes' local pids. Scan if the driver's may be foreign or too few."""
        new = listed - self._known.keys()
        if complete and not self._in_container and all(map(procfs.pid_exists, new)):
            return listed
        cuda = self._scan_for_cuda(listed)
        if not self._in_container:
            return listed | cuda
        # A host pid may happen to be the pid of something else in here.
        return cuda | {p for p in listed - cuda if _GPU_DEVICE_PATTERN.search(read_proc(p, "maps"))}

    def _refresh(self, pids: set[int]) -> dict[int, Process]:
        """Read these processes, and forget all others."""
        refreshed = (_refresh_process(pid, self._known.get(pid), uses_gpu=True) for pid in pids)
        self._known = {known.process.pid: known for known in refreshed if known}
        for pid, known in self._known.items():
            polls = True if pid in self._kineto.pids else None
            version = self._kineto.version_of(pid)
            if (known.process.kineto, known.process.pytorch_version) != (polls, version):
                known.process = replace(known.process, kineto=polls, pytorch_version=version)
        return {pid: known.process for pid, known in self._known.items()}

    def read(self, listed: list[Process], complete: bool, gpus: list[int]) -> tuple[Process, ...]:
        """Return all rows. `listed` are the driver's, and `complete` whether every GPU gave its."""
        pids = {row.pid for row in listed}
        local = self._find_local_pids(pids, complete) if gpus else pids
        self._kineto.refresh(local)
        found = self._refresh(local | self._kineto.pids)
        self._find_ancestors(found)
        on_cpu = [found.pop(pid) for pid in self._kineto.pids - local if pid in found]

        unlisted = sorted(found.keys() - pids)
        unmatched = pids - found.keys()
        # A process with a context is on the driver's list, so a single spare entry must be its.
        one_each = self._in_container and complete and len(unlisted) == len(unmatched) == 1
        if one_each and _has_cuda_context(procfs.read_thread_names(unlisted[0])):
            found[unmatched.pop()] = found[unlisted.pop()]
        rows = [self._merge(row, found.get(row.pid)) for row in listed]
        rows += [replace(found[pid], gpu=gpus[0] if len(gpus) == 1 else None) for pid in unlisted]
        rows += on_cpu
        rows.sort(key=lambda row: (row.start_ticks is None, row.gpu is None, row.gpu, row.pid))
        return tuple(rows)

    def _find_ancestors(self, found: dict[int, Process]) -> None:
        """Refresh `ancestors`, but only now and then: they are many and mostly asleep."""
        parents = {process.parent_pid for process in found.values()} - found.keys() - {0, None}
        if parents == self._parents and time.monotonic() - self._ancestors_at < _REFRESH_INTERVAL_S:
            return
        cache: dict[int, _CachedProcess] = {}
        for pid in parents:
            while pid and pid not in cache and pid not in found:
                if not (known := _refresh_process(pid, self._ancestor_cache.get(pid))):
                    break
                cache[pid] = known
                pid = known.process.parent_pid
        self._ancestor_cache = cache
        self._parents = parents
        self._ancestors_at = time.monotonic()
        self.ancestors = tuple(
            replace(p, command=p.command and p.command[:_MAX_ANCESTOR_COMMAND_CHARS])
            for p in (cache[pid].process for pid in sorted(cache))
        )

    def _merge(self, listed: Process, local: Process | None) -> Process:
        if local is None:
            return replace(listed, note=OUTSIDE_CONTAINER_NOTE if self._in_container else GONE_NOTE)
        return replace(local, **{key: getattr(listed, key) for key in _DRIVER_FIELDS})

    def read_cached(self, listed: list[Process]) -> tuple[Process, ...]:
        """Return the rows from what is already known, for when /proc itself hangs."""
        known = {pid: replace(k.process, cpu_pct=None) for pid, k in self._known.copy().items()}
        return tuple(
            self._merge(row, known[row.pid])
            if row.pid in known
            else replace(row, note="/proc is not answering")
            for row in listed
        )
