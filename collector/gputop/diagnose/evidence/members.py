"""Finds the processes of a user's jobs on this host, and which of them belong together."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from gputop.base.masking import mask_arguments
from gputop.base.text import strip_digits
from gputop.linux import procfs, pytorch
from gputop.linux.blocking import map_with_timeout
from gputop.linux.ranks import RankInfo, parse_rank
from gputop.model.evidence import LOCAL_JOB_PREFIX, DeadRank
from gputop.model.snapshot import Process, ProcessType
from gputop.sources.processes.owners import read_owners

_READ_TIMEOUT_S = 1.0
_MAX_COMMAND_CHARS = 400
_COLLECTIVE_THREAD = re.compile(rb"gloo_tcp_loop|pt_gloo_runloop|pt_nccl_")


@dataclass
class Member:
    """A process that may be part of a job."""

    pid: int
    parent_pid: int
    start_ticks: int
    uid: int
    has_context: bool
    has_collectives: bool  # the threads of Gloo or of PyTorch's NCCL
    is_listed: bool  # by a snapshot
    info: RankInfo = field(default_factory=RankInfo)
    command: str | None = None
    slurm_job: str | None = None
    ras_address: str | None = None
    is_helper: bool = False
    job: str = ""

    @property
    def is_certain(self) -> bool:
        """Whether it surely does a job's work. Others merely have a rank's environment."""
        return self.has_context or self.has_collectives or self.is_listed

    @property
    def is_distributed(self) -> bool:
        return self.has_collectives or self.info.group is not None


def _read_member(pid: int, row: Process | None) -> Member | None:
    """Read what can be read of even a process that is stuck in the driver."""
    stat, uids = procfs.read_stat(pid), procfs.read_uids(pid)
    if not (stat and uids) or (stat.state in "ZX" and stat.threads < 2):
        return None
    names = procfs.read_thread_names(pid)
    has_context = any(map(procfs.CONTEXT_THREAD_NAME.fullmatch, names))
    has_collectives = any(map(_COLLECTIVE_THREAD.match, names))
    row = row if row and row.start_ticks == stat.start_ticks else None
    identity = pid, stat.parent_pid, stat.start_ticks, uids[0]
    member = Member(*identity, has_context, has_collectives, is_listed=row is not None)
    if row:
        member.info = RankInfo(row.rank, row.world_size, row.rank_group)
        member.command, member.slurm_job = row.command, row.slurm_job
    return member


def _read_from_memory(member: Member) -> None:
    """Add what is kept in the process's memory. This blocks while the process is stuck."""
    pid = member.pid
    if variables := procfs.parse_environment(procfs.read_proc(pid, "environ")):
        member.info = parse_rank(variables)
        member.ras_address = variables.get("NCCL_RAS_ADDR")
    if not member.is_certain:
        is_spawned = b"multiprocessing" in procfs.read_proc(pid, "cmdline")
        member.is_helper = is_spawned or procfs.is_fork(pid) or pytorch.helper_role(pid) is not None
    member.slurm_job = read_owners(Path(f"/proc/{pid}"))["slurm_job"]
    arguments = procfs.read_arguments(pid)
    if "--multiprocessing-fork" in arguments:  # which says nothing of the job
        arguments = procfs.read_arguments(member.parent_pid) or arguments
    member.command = mask_arguments(arguments)[:_MAX_COMMAND_CHARS] or None


def _ancestors(pid: int) -> Iterator[int]:
    seen = set()
    while (pid := procfs.read_parent_pid(pid)) > 0 and pid not in seen:
        seen.add(pid)
        yield pid


def _drop_helpers(members: dict[int, Member]) -> dict[int, Member]:
    """Drop the wrappers and the workers, which have a rank's environment without being it."""
    ranked = {
        p: m for p, m in members.items() if m.is_certain or (m.info.group and not m.is_helper)
    }
    dropped = set()
    for pid, member in ranked.items():
        for above in filter(None, map(ranked.get, _ancestors(pid))):
            if member.is_certain or member.info[:3] != above.info[:3]:
                if not above.is_certain:
                    dropped.add(above.pid)
            else:
                dropped.add(pid)
    # What a dead rank had started is nobody's child, but runs another command than the ranks.
    commands: dict[str | None, set[str]] = defaultdict(set)
    for member in ranked.values():
        if member.is_certain:
            commands[member.info.group].add(strip_digits(member.command or ""))
    return {
        pid: member
        for pid, member in ranked.items()
        if pid not in dropped
        if not commands[member.info.group]
        or strip_digits(member.command or "") in commands[member.info.group]
    }


def _name_job(member: Member, members: dict[int, Member]) -> str:
    """Name the job by its launcher's variables, or else by the process that forked its ranks."""
    if member.info.group:
        return f"{member.uid} {member.info.group}"
    if not member.has_collectives:
        return f"{LOCAL_JOB_PREFIX}{member.pid}"
    if parent := members.get(member.parent_pid):  # as under Lightning and vLLM
        return _name_job(parent, members)
    own, parents = (procfs.read_link(pid, "exe") for pid in (member.pid, member.parent_pid))
    is_spawned = own == parents or procfs.read_name(member.parent_pid) == "raylet"
    return f"{LOCAL_JOB_PREFIX}{member.parent_pid if own and is_spawned else member.pid}"


def _find_candidates(uids: Collection[int] | None, rows: dict[int, Process]) -> list[Member]:
    found = []
    for pid in procfs.list_pids():
        may_be_job = pid in rows or "python" in os.path.basename(procfs.read_link(pid, "exe"))
        if may_be_job and pid != os.getpid():
            member = _read_member(pid, rows.get(pid))
            if member and (uids is None or member.uid in uids):
                found.append(member)
    return found


def _select_jobs(named: Member, members: dict[int, Member]) -> set[str]:
    """Return the jobs that a pid stands for: its own, those that it launched, or its parent's."""
    if named.pid in members:
        return {members[named.pid].job}
    if jobs := {m.job for m in members.values() if named.pid in _ancestors(m.pid)}:
        return jobs
    if parent := members.get(named.parent_pid):
        return {parent.job}
    named.job = _name_job(named, members)
    members[named.pid] = named
    return {named.job}


def find_members(
    pids: Sequence[int], slurm_job: str | None, processes: Sequence[Process]
) -> tuple[list[Member], list[int]]:
    """Return the members of the jobs of these pids, and those pids that are not running.

    With no pids it is all our own jobs, or for root everybody's. `processes` are a snapshot's.
    """
    rows = {p.pid: p for p in processes if p.start_ticks is not None}
    rows = {pid: row for pid, row in rows.items() if row.type is not ProcessType.GRAPHICS}
    # Tools such as htop show thread ids, and /proc answers to those too.
    leaders = {pid: int(procfs.read_status(pid).get("Tgid", pid)) for pid in pids}
    named = {pid: _read_member(leader, rows.get(leader)) for pid, leader in leaders.items()}
    running = [member for member in named.values() if member]
    own = {os.getuid()} if os.getuid() else None
    candidates = _find_candidates({member.uid for member in running} if pids else own, rows)
    map_with_timeout(_read_from_memory, [*running, *candidates], _READ_TIMEOUT_S)
    members = _drop_helpers({member.pid: member for member in candidates})
    for member in members.values():
        member.job = _name_job(member, members)
    jobs = {job for member in running for job in _select_jobs(member, members)}
    chosen = [
        member
        for member in members.values()
        if (member.job in jobs or not pids) and slurm_job in (None, member.slurm_job)
    ]
    return chosen, [pid for pid, member in named.items() if not member]


def find_dead_ranks(members: Sequence[Member]) -> list[DeadRank]:
    """Return the zombies that their launcher has yet to reap, and that bear a rank's name."""
    launchers = {member.parent_pid: member for member in members if member.info.local_ranks}
    return [
        DeadRank(member.job, pid, procfs.read_exit_status(pid))
        for parent, member in launchers.items()
        for pid in procfs.read_child_pids(parent)
        if (stat := procfs.read_stat(pid)) and stat.state == "Z"
        if procfs.read_name(pid) == procfs.read_name(member.pid)
    ]
