"""Watches all the chosen processes of this host side by side."""

import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from gputop.diagnose.evidence import gpus
from gputop.diagnose.evidence.members import Member, find_dead_ranks, find_members
from gputop.diagnose.evidence.rank import watch_rank
from gputop.diagnose.evidence.ras import ask_ras
from gputop.model.evidence import HostEvidence
from gputop.model.gpu import GpuState
from gputop.model.snapshot import Snapshot

MAX_PROCESSES = 128


def _has_work_on_gpu(members: Sequence[Member], snapshot: Snapshot) -> bool:
    found = [gpu for member in members if (gpu := gpus.find_own_gpu(member.pid, [snapshot]))]
    states = [gpu.state for gpu in found] or gpus.list_unclaimed_states([snapshot])
    return GpuState.WORKING in states


def gather_evidence(
    pids: Sequence[int], slurm_job: str | None, with_nccl: bool, snapshot: Snapshot
) -> HostEvidence:
    """Return all the evidence but the GPUs'. It takes a second, and a few if a process is stuck.

    NCCL is asked only about a job whose GPUs do no work in the snapshot.
    """
    found, unknown_pids = find_members(pids, slurm_job, snapshot.processes)
    members = sorted(found, key=lambda member: member.job)[:MAX_PROCESSES]
    jobs: dict[str, list[Member]] = defaultdict(list)
    for member in members:
        jobs[member.job].append(member)
    stalled = [job for job in jobs.values() if with_nccl and not _has_work_on_gpu(job, snapshot)]
    member_pids, began = {member.pid for member in found}, time.monotonic()
    with ThreadPoolExecutor(len(members) + len(stalled) or 1) as pool:
        answers = pool.map(ask_ras, stalled)
        ranks = tuple(filter(None, pool.map(lambda m: watch_rank(m, member_pids), members)))
        duration_s = round(time.monotonic() - began, 2)
        nccl = tuple(filter(None, answers))
    ended = {member.pid for member in members} - {rank.pid for rank in ranks}
    return HostEvidence(
        duration_s=duration_s,
        ranks=ranks,
        dead=tuple(find_dead_ranks(members)),
        nccl=nccl,
        unknown_pids=(*unknown_pids, *sorted(ended.intersection(pids))),
        omitted=len(found) - len(members),
    )
