"""Watches one process and its children for about a second."""

import logging
import math
import os
import re
import time
from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from gputop.base.suppress import log_errors
from gputop.base.units import SECOND
from gputop.diagnose.evidence import threads
from gputop.diagnose.evidence.members import Member
from gputop.errors.failure import GputopError
from gputop.linux import cgroups, procfs
from gputop.linux.blocking import map_with_timeout
from gputop.linux.process import ProcessHandle
from gputop.linux.threads import ThreadState, read_threads
from gputop.model.evidence import Phase, RankEvidence, ThreadEvidence, Wait
from gputop.profiler.host import py_spy
from gputop.profiler.host.py_spy import PySpyError, SampledThread
from gputop.profiler.inject import permission
from gputop.sources.processes.table import user_name
from gputop.stacks.frames import FrameKind, classify_frame

logger = logging.getLogger(__name__)

MIN_WATCH_S = 0.9
_STACKS_TIMEOUT_S = py_spy.PY_SPY_TIMEOUT_S + 1.5
_WORKERS_TIMEOUT_S = 1.5
_MAX_CHILDREN = 256
_MAX_DUMPED_WORKERS = 8
_MAX_RELATED = 3
_STEP_THREADS = "pt_autograd_", "pt_gloo_runloop"  # they wake only when the job gives them work
_IO_COUNTS = re.compile(rb"rchar: (\d+)\nwchar: (\d+)")
_WORKER_NAME = "pt_data_worker"


class _Reading(NamedTuple):
    """The counters of a process and its children at one moment."""

    time: float
    threads: dict[int, ThreadState]
    stats: dict[int, procfs.ProcStat]
    io_bytes: dict[int, tuple[int, int]]  # read, and written
    throttled_ns: int | None

    @property
    def steps(self) -> int:
        return sum(t.switches for t in self.threads.values() if t.name.startswith(_STEP_THREADS))


def _list_family(pid: int, ranks: Collection[int]) -> list[int]:
    """List a process and its descendants, without any that are other ranks or theirs."""
    family = [pid]
    for parent in family:
        if len(family) < _MAX_CHILDREN:
            family += [child for child in procfs.read_child_pids(parent) if child not in ranks]
    return family[:_MAX_CHILDREN]


def _read_io(pid: int) -> tuple[int, int]:
    found = _IO_COUNTS.match(procfs.read_proc(pid, "io"))
    return (int(found[1]), int(found[2])) if found else (0, 0)


def _take_reading(pid: int, ranks: Collection[int], cpu_files: list[Path]) -> _Reading:
    stats = {each: stat for each in _list_family(pid, ranks) if (stat := procfs.read_stat(each))}
    io = {each: _read_io(each) for each in stats}
    throttled_ns = cgroups.read_throttled_ns(cpu_files)
    return _Reading(time.monotonic(), read_threads(pid), stats, io, throttled_ns)


def _explain_refusal(process: ProcessHandle) -> str:
    """Say why we may not read a process's memory, and what would allow it."""
    command = f"{permission.gputop_command()} why {process.pid}"
    scope = permission.read_yama_scope()
    if scope >= 3:
        return "This machine lets nobody read stacks (kernel.yama.ptrace_scope is 3)."
    if permission.has_cap_sys_ptrace():
        return "A security policy (seccomp, SELinux or AppArmor) forbids reading stacks."
    if os.geteuid() == 0 or not permission.has_cap_sys_ptrace("CapBnd"):
        return (
            "To read stacks, this container needs --cap-add SYS_PTRACE. Or run gputop on the host."
        )
    if int(process.status()["Uid"].split()[0]) != os.geteuid():
        return f"Only its owner or root may read its stacks. Run: sudo {command}"
    cause = f"kernel.yama.ptrace_scope is {scope}" if scope else "it has privileges that you lack"
    return f"Only root may read its stacks here, as {cause}. Run: sudo {command}"


def _sample_stacks(member: Member) -> tuple[list[threads.PythonThread], str | None]:
    """Return the Python threads with their source, or a note on why they could not be read."""
    with log_errors(logger, f"read the stacks of process {member.pid}", OSError, GputopError):
        process = ProcessHandle(member.pid, member.start_ticks, allow_stopped=True)
        if not py_spy.runs_python(process):
            return [], None
        try:
            sampled = py_spy.sample_threads(member.pid)
        except PySpyError as error:
            return [], _explain_refusal(process) if error.is_refusal else f"No stacks: {error}"
        return threads.add_source(process, sampled), None
    return [], None


def _describe_worker(pid: int) -> ThreadEvidence | None:
    """Describe a loader's worker, unless it only waits to be given work."""
    with log_errors(logger, f"read worker {pid}", OSError, GputopError, PySpyError, IndexError):
        process, before = ProcessHandle(pid, allow_stopped=True), read_threads(pid).get(pid)
        stack = py_spy.dump_threads(pid)[0].to_stack()
        # A forked worker's outer frames are its parent's.
        loops = (n for n, frame in enumerate(stack) if frame.function == "_worker_loop")
        stack = stack[: next(loops, len(stack)) + 1]
        (sampled,) = threads.add_source(process, [SampledThread(None, None, Counter([stack]))])
        after = read_threads(pid).get(pid)
        worker = threads.describe_thread(pid, sampled, before, after, is_distributed=False)
        has_work = any(classify_frame(frame) <= FrameKind.LIBRARY for frame in stack)
        if has_work or worker.waits_on is not Wait.QUEUE:
            return threads.with_asleep_time(worker, after)
    return None


def _find_dead_worker(pid: int, after: _Reading) -> int | None:
    """Return a child that has failed, or that is PyTorch's worker and has ended."""
    zombies = (child for child, stat in after.stats.items() if stat.state == "Z" and child != pid)
    failed = (
        child
        for child in zombies
        if procfs.read_name(child) == _WORKER_NAME
        or (procfs.read_exit_status(child) and procfs.read_name(child) == procfs.read_name(pid))
    )
    return next(failed, None)


def _follow_wait(
    lead: ThreadEvidence, others: list[ThreadEvidence], after: _Reading
) -> tuple[ThreadEvidence, list[ThreadEvidence]]:
    """Return the leading thread, and the workers or the threads that it may be waiting for."""
    if lead.moved:
        return lead, []
    if lead.waits_on in (Wait.LOADER, Wait.QUEUE) and (dead := _find_dead_worker(lead.pid, after)):
        return replace(lead, waits_on=Wait.DEAD_WORKER), [ThreadEvidence(pid=dead)]
    if lead.waits_on is Wait.LOADER:
        pids = [pid for pid in after.stats if procfs.read_name(pid) == _WORKER_NAME]
        pids = pids or [pid for pid, stat in after.stats.items() if stat.parent_pid == lead.pid]
        found = map_with_timeout(_describe_worker, pids[:_MAX_DUMPED_WORKERS], _WORKERS_TIMEOUT_S)
        workers = [worker for worker in found if worker]
        lead = replace(lead, progress=sum(worker.progress for worker in workers))
        return lead, sorted(workers, key=lambda worker: -(worker.asleep_s or 0))[:1]
    if lead.waits_on in (Wait.LOCK, Wait.QUEUE):
        own = list(filter(threads.has_own_code, others))
        own.sort(key=lambda t: (t.waits_on is not Wait.LOCK, t.phase is not Phase.DATA_LOADING))
        return lead, own[:_MAX_RELATED]
    return lead, []


def _measure_rates(evidence: RankEvidence, before: _Reading, after: _Reading) -> RankEvidence:
    seconds = after.time - before.time
    cpu = {
        pid: 100 * (stat.cpu_ticks - earlier.cpu_ticks) / procfs.TICKS_PER_S / seconds
        for pid, stat in after.stats.items()
        for earlier in [before.stats.get(pid, stat._replace(cpu_ticks=0))]
    }
    read, written = (
        sum(
            max(0, io[n] - before.io_bytes.get(pid, (0, 0))[n])
            for pid, io in after.io_bytes.items()
        )
        for n in range(2)
    )
    limited_pct = None
    if before.throttled_ns is not None and after.throttled_ns is not None:
        throttled_s = (after.throttled_ns - before.throttled_ns) / SECOND
        limited_pct = min(100, round(100 * throttled_s / seconds))
    return replace(
        evidence,
        cpu_pct=round(cpu.pop(evidence.pid)),
        children_cpu_pct=round(sum(cpu.values())),
        io_bytes_per_s=round((read + written) / seconds),
        written_bytes_per_s=math.ceil(written / seconds),
        cpu_limited_pct=limited_pct,
        steps=after.steps,
        stepped=after.steps != before.steps,
    )


def watch_rank(member: Member, ranks: Collection[int]) -> RankEvidence | None:
    """Return the evidence on a process, or None if it ends meanwhile. `ranks` are all members."""
    pid, cpu_files = member.pid, cgroups.find_cpu_stat_files(Path(f"/proc/{member.pid}"))
    before = _take_reading(pid, ranks, cpu_files)
    (result,) = map_with_timeout(_sample_stacks, [member], _STACKS_TIMEOUT_S)
    sampled, note = result or (
        [],
        "No stacks: its memory cannot be read, as it is stuck in the kernel.",
    )
    time.sleep(max(0, before.time + MIN_WATCH_S - time.monotonic()))
    after = _take_reading(pid, ranks, cpu_files)
    stat = after.stats.get(pid)
    if (
        not stat
        or stat.start_ticks != member.start_ticks
        or (stat.state in "ZX" and stat.threads < 2)
    ):
        return None
    pairs = threads.match_states(pid, sampled, after.threads)
    states = [(before.threads.get(n or 0), after.threads.get(n or 0)) for _, n in pairs]
    described = [
        threads.describe_thread(pid, thread, *pair, member.is_distributed)
        for (thread, _), pair in zip(pairs, states, strict=True)
    ]
    is_serving = any(thread.waits_on is Wait.REQUESTS for thread in described)
    number = threads.choose_thread(described)
    lead = threads.with_asleep_time(described.pop(number), states[number][1])
    lead, related = _follow_wait(lead, described, after)
    evidence = RankEvidence(
        pid=pid,
        parent_pid=member.parent_pid,
        user=user_name(member.uid),
        command=member.command,
        job=member.job,
        rank=member.info.rank if member.info.group else None,
        world_size=member.info.world_size,
        master=member.info.master,
        local_ranks=member.info.local_ranks,
        is_distributed=member.is_distributed,
        has_context=member.has_context,
        is_training=any(t.name.startswith(_STEP_THREADS[0]) for t in after.threads.values()),
        is_serving=is_serving,
        thread=lead,
        related=tuple(related),
        peer_wait_pct=threads.measure_peer_wait_pct(pairs[number][0].stacks, member.is_distributed),
        note=note,
    )
    return _measure_rates(evidence, before, after)
