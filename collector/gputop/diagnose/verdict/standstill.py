"""Judges a job in which nothing moves: is it hung, idle, or too early to say?"""

from collections.abc import Sequence
from statistics import median

from gputop.base.text import join_names
from gputop.base.units import format_lower_bound, format_rough_time
from gputop.diagnose.verdict import wording
from gputop.diagnose.verdict.groups import split_by_place
from gputop.diagnose.verdict.jobs import Job
from gputop.diagnose.verdict.judgement import Judgement
from gputop.diagnose.verdict.ranks import Rank, Status
from gputop.model.evidence import NcclPeer, NcclState, Phase, Wait
from gputop.model.gpu import GpuState
from gputop.model.verdict import Culprit, Verdict
from gputop.sources.health.spinning import SPINNING_STATES
from gputop.stacks.waits import ASYNC_WAIT_CALL

# How long a job must stand still to be called hung.
DEADLOCK_S = 5.0  # if its ranks wait only for each other, or for one that has gone
OUTSIDE_WAIT_S = 10.0  # if one waits for something that may yet come
LONG_WAIT_S = 120.0  # if that often takes long, or data may be moving
_MIN_POLLING_WATCH_S = 1.5
_MAX_ABSENT = 64
_STORAGE_WAITS = Wait.DISK, Wait.NETWORK_FILE_SYSTEM
_FAULT_WAITS = *_STORAGE_WAITS, Wait.DRIVER, Wait.LOADER, Wait.DEAD_WORKER, Wait.LOCK
_LONG_PHASES = Phase.CHECKPOINT, Phase.COMPILATION, Phase.START_UP
# How a server's other ranks wait for their leader's next order, and how its leader waits.
_ORDER_CALLS = "broadcast", "bcast", "scatter"
_SERVER_CALLS = "recv", "barrier", ASYNC_WAIT_CALL  # which a pipeline or a trainer makes too
_ORDER_WAITS = Wait.REQUESTS, Wait.QUEUE, Wait.NETWORK, Wait.PIPE
_FINAL_CALLS = "barrier", "monitored_barrier", "destroy_process_group"
_ADVICE = {
    Wait.DEBUGGER: "Answer the debugger's prompt, or detach it. Look for a forgotten breakpoint().",
    Wait.DEAD_WORKER: "A worker often dies for lack of RAM or of /dev/shm: see dmesg and the log.",
    Wait.LOCK: "Find who holds the lock. One that was held across a fork is never released.",
    Wait.DISK: "Check the file system, and look in dmesg.",
    Wait.NETWORK_FILE_SYSTEM: "Check the file server and the mount, and look in dmesg.",
    Wait.DRIVER: "Look for Xid errors in dmesg.",
}


def _may_wake_to_work(rank: Rank) -> bool:
    """Return whether a thread that wakes is not known to poll, or may be printing its progress."""
    only_polls = rank.thread.polls or rank.thread.waits_on in (Wait.LOADER, Wait.DEAD_WORKER)
    return rank.thread.woke and not (only_polls and not rank.seen.written_bytes_per_s)


def _patience_s(rank: Rank, waiting: Sequence[Rank] = ()) -> float:
    held, is_loading = rank.worker or rank.thread, rank.thread.phase is Phase.DATA_LOADING
    is_long = (
        rank.thread.phase in _LONG_PHASES
        or held.waits_on in _STORAGE_WAITS
        or (held.waits_on in (Wait.NETWORK, Wait.CHILD) and not is_loading)
        or _may_wake_to_work(rank)
        or any(other.thread.phase is Phase.START_UP for other in waiting[:1])
    )
    return LONG_WAIT_S if is_long else OUTSIDE_WAIT_S


def _least_still_s(ranks: Sequence[Rank]) -> float:
    return min((rank.still_s for rank in ranks), default=0.0)


def _conclude(still_s: float, patience_s: float, is_proven: bool = False) -> Judgement:
    time = format_lower_bound(max(still_s, 1))
    if is_proven or still_s >= patience_s:
        return Judgement(Verdict.HUNG, f"Hung for at least {time}.", still_s=still_s)
    headline = f"Not sure: nothing has moved for {time}, which may be only a pause."
    again = f"Ask again: after {format_rough_time(patience_s)} of this, it counts as hung."
    is_open = patience_s - still_s <= OUTSIDE_WAIT_S
    return Judgement(Verdict.UNKNOWN, headline, advice=[again], still_s=still_s, is_open=is_open)


def _advise(rank: Rank) -> list[str]:
    held = rank.worker if rank.worker and rank.worker.waits_on else rank.thread
    if held.waits_on is Wait.STOPPED:
        return [f"To let it go on, run on {rank.host}: kill -CONT {held.pid}"]
    return [_ADVICE[held.waits_on]] if held.waits_on in _ADVICE else []


def judge_halted(halted: list[Rank]) -> Judgement:
    judgement = _conclude(_least_still_s(halted), 0)
    judgement.odd, judgement.advice = halted, _advise(halted[0])
    return judgement


def _judge_stuck(stuck: list[Rank], waiting: list[Rank]) -> Judgement:
    """Judge by the stuck rank that is the furthest past its time, and name those like it."""
    worst = max(stuck, key=lambda rank: rank.still_s / _patience_s(rank, waiting))
    patience_s, waited_s = _patience_s(worst, waiting), _least_still_s(waiting)
    # One that wakes to poll has no long sleep to show, but those that wait for it may.
    wakes = worst.worker.polls if worst.worker else worst.thread.woke
    polls = wakes and worst.watched_s >= _MIN_POLLING_WATCH_S
    is_proven = polls and waited_s >= patience_s
    # Where a waiter's past is known, it may have been at work until after the other got stuck.
    arrivals = [rank.still_s for rank in waiting if rank.thread.asleep_s and not rank.seen.gpu]
    judgement = _conclude(min([worst.still_s, *arrivals]), patience_s, is_proven)
    if judgement.verdict is Verdict.HUNG:
        judgement = _conclude(max(judgement.still_s or 0, waited_s), 0)
        judgement.advice = _advise(worst)
    elif worst.thread.woke and worst.watched_s < _MIN_POLLING_WATCH_S:
        judgement.is_open = True
    judgement.odd = stuck
    return judgement


def _awaits_requests(stuck: list[Rank], waiting: list[Rank], job: Job) -> bool:
    """Return whether this is a server whose leader waits for work, and the rest for its orders."""
    if any(rank.thread.phase for rank in stuck) or job.gone:
        return False
    lacking = {peer.call for peer in job.nccl.peers} if job.nccl else set()
    calls = {rank.thread.call for rank in waiting if rank.thread.call} or lacking - {None}
    is_listening = all(rank.thread.waits_on is Wait.REQUESTS for rank in stuck)
    is_training = any(rank.seen.is_training for rank in job.ranks)
    if any(rank.thread.waits_on is Wait.BACKWARD for rank in waiting):
        return False
    if not calls:
        return is_listening and not is_training
    has_port = all(rank.seen.is_serving for rank in stuck)
    if is_training and not is_listening:
        return False
    orders = (*_ORDER_CALLS, *(_SERVER_CALLS if is_listening or has_port else ()))
    return all(call and call.lower().startswith(orders) for call in calls) and all(
        rank.thread.waits_on in _ORDER_WAITS
        or (rank.thread.waits_on is Wait.SLEEP and (rank.thread.woke or rank.seen.is_serving))
        for rank in stuck
    )


def _judge_without_waiters(stuck: list[Rank]) -> Judgement:
    """Nobody waits for a rank, so it is a hang only if what it waits on should have come."""
    at_fault = [
        rank
        for rank in stuck
        if rank.thread.waits_on in _FAULT_WAITS
        or rank.thread.phase
        or (rank.thread.waits_on is Wait.QUEUE and rank.seen.is_training and len(stuck) > 1)
    ]
    if at_fault:
        return _judge_stuck(at_fault, [])
    if any(rank.seen.note for rank in stuck):
        return Judgement(Verdict.UNKNOWN, "Idle or hung: without its stacks there is no telling.")
    return Judgement(Verdict.IDLE, "Idle.", still_s=_least_still_s(stuck))


def _find_odd_waiters(waiting: list[Rank]) -> list[Rank]:
    """Return those that wait at another place than most. In a tie, a barrier is one step ahead."""
    groups = split_by_place(waiting)
    if len(groups) < 2 or not all(group[0].frames for group in groups):
        return []
    odd = [group for group in groups if len(group) < len(groups[-1])]
    odd = odd or [group for group in groups if group[0].thread.call in _FINAL_CALLS]
    return [rank for group in odd or groups for rank in group]


def _to_culprit(peer: NcclPeer) -> Culprit:
    return Culprit(peer.address, peer.pid, peer.rank)


def _describe_peers(job: Job, peers: Sequence[NcclPeer]) -> str:
    seen = [job.find_peer(peer) for peer in peers]
    named = [r.to_culprit() if r else _to_culprit(p) for p, r in zip(peers, seen, strict=True)]
    subject = wording.name_culprits(named, len(job.hosts) > 1 or None in seen)
    if peers[0].state is NcclState.UNRESPONSIVE:
        return f"NCCL gets no answer from {subject}."
    return f"By NCCL's count, {subject} has not joined {peers[0].call or 'a collective'}."


def _select_peers(job: Job) -> list[NcclPeer]:
    peers = job.nccl.peers if job.nccl else ()
    return [peer for peer in peers if peer.state is NcclState.UNRESPONSIVE] or list(peers)


def _describe_spin(waiting: list[Rank]) -> list[str]:
    gpus = [r.seen.gpu for r in waiting if r.seen.gpu and r.gpu_state in SPINNING_STATES]
    watts = [gpu.power_w for gpu in gpus if gpu.power_w is not None]
    if not watts:
        return []
    subject = "The GPUs show" if len(gpus) > 1 else "The GPU shows"
    links = any(gpu.state is GpuState.POLLING for gpu in gpus)
    traffic = ", but some on a link" if links else ""
    return [f"{subject} 100% at {median(watts):.0f} W, with no memory traffic{traffic}."]


def _judge_waiters(job: Job, waiting: list[Rank]) -> Judgement:
    """Every rank that was seen waits, so the cause is among them or is one that was not seen."""
    still_s, peers = _least_still_s(waiting), _select_peers(job)
    named = [rank for rank in map(job.find_peer, peers) if rank]
    is_silent = bool(peers) and peers[0].state is NcclState.UNRESPONSIVE
    is_starting = any(rank.thread.phase is Phase.START_UP for rank in waiting)
    is_counted = bool(job.nccl and job.nccl.collectives is not None)
    odd = named or ([] if job.gone or job.unseen or peers else _find_odd_waiters(waiting))
    has_unknown_size = len(waiting) > 1 and waiting[0].seen.world_size is None
    if job.gone or is_silent:
        judgement = _conclude(still_s, DEADLOCK_S)
    elif job.unreachable or job.vacant or (job.unseen and job.has_all_hosts):
        judgement = _conclude(still_s, LONG_WAIT_S if is_starting else OUTSIDE_WAIT_S)
    elif not odd and (job.unseen or has_unknown_size):
        time = format_rough_time(int(still_s) or 1)
        headline = f"Not sure: it has waited at least {time}, perhaps for a rank that is at work."
        advice = ["To see all its ranks, run: gputop why --job ID, or gputop why --host A,B"]
        judgement = Judgement(Verdict.UNKNOWN, headline, advice=advice, still_s=still_s)
    elif is_starting or not any(rank.may_progress for rank in waiting):
        judgement = _conclude(still_s, LONG_WAIT_S if is_starting else DEADLOCK_S)
    else:
        judgement = _conclude(still_s, OUTSIDE_WAIT_S if odd or is_counted else LONG_WAIT_S)
    judgement.odd, judgement.reasons = odd, _describe_spin(waiting)
    if not named and odd and 2 * len(odd) >= len(waiting):
        judgement.reasons.append("Either side may be the one that went astray.")
    judgement.absent = [_to_culprit(peer) for peer in peers if not job.find_peer(peer)]
    if judgement.verdict is Verdict.HUNG and not (job.gone or job.unseen or is_silent):
        judgement.advice = [_advise_on_deadlock(waiting, odd)]
    return judgement


def _advise_on_deadlock(waiting: list[Rank], odd: list[Rank]) -> str:
    if all(rank.thread.call == "recv" for rank in waiting):
        return "Every rank waits to receive, and none sends."
    if odd:
        return (
            "Every rank must make the same collectives in the same order. Look for a branch, or "
            "for ranks with unequal numbers of batches."
        )
    if len(waiting) > 1:
        return "No rank stands out. Check that their tensors' sizes match, and check the network."
    return "Look for a kernel that waits for a flag, another stream or another process."


def _add_missing(judgement: Judgement, job: Job) -> None:
    """Name the ranks and the hosts that were not seen, which may be what the rest wait for."""
    judgement.absent[:0] = [gone.culprit for gone in job.gone]
    if not (judgement.odd or judgement.absent):
        suspects = job.unreachable or job.vacant
        judgement.absent = [Culprit(host) for host in suspects]
        if suspects:
            fault = "cannot be reached" if job.unreachable else "runs no rank"
            judgement.reasons.append(f"{join_names(suspects, 4)} {fault}, and may be the cause.")
        elif job.has_all_hosts:
            judgement.absent = [Culprit(None, rank=rank) for rank in job.unseen[:_MAX_ABSENT]]
    if peers := _select_peers(job):
        judgement.reasons.append(_describe_peers(job, peers))


def judge_standstill(job: Job) -> Judgement:
    stuck, waiting, unclear = map(job.select, (Status.STUCK, Status.WAITING, Status.UNCLEAR))
    if unclear and not _select_peers(job):
        headline = "Not sure: its stacks stand still, and its GPU's figures do not tell why."
        odd = stuck if len(stuck) < len(unclear) else []
        return Judgement(Verdict.UNKNOWN, headline, odd, advice=["A capture shows what runs."])
    waiting += unclear
    if not waiting:
        return _judge_without_waiters(stuck)
    if stuck and _awaits_requests(stuck, waiting, job):
        return Judgement(Verdict.IDLE, "Idle, like a server with no requests.")
    judgement = _judge_stuck(stuck, waiting) if stuck and not job.gone else None
    judgement = judgement or _judge_waiters(job, waiting)
    _add_missing(judgement, job)
    return judgement
