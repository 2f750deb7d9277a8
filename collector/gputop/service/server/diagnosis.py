"""Answers a `diagnose` request: a user's evidence on processes, with the collector's on GPUs."""

import asyncio
import os
import time
from collections.abc import Sequence

from msgspec.structs import replace

from gputop.diagnose.evidence.gpus import find_gpu
from gputop.history.events import EventLog
from gputop.model.evidence import HostEvidence, RankEvidence
from gputop.model.gpu import GpuState
from gputop.model.snapshot import Event, Snapshot
from gputop.service import protocol
from gputop.service.server.past import StoredPast
from gputop.service.server.queries import GatherEvidence
from gputop.service.server.sampler import Sampler
from gputop.service.server.users import ClientUser
from gputop.sources.health.spinning import SPINNING_STATES

_SAMPLE_INTERVAL_S = 0.4
_RECENT_S = 3600
_MAX_ENDED = 64


def _select_ended(query: protocol.GetDiagnosis, events: Sequence[Event], uid: int) -> list[Event]:
    """Return the ends of the named processes and of their siblings, and the user's recent ones."""
    ended = [(event, event.process) for event in events if event.process]
    groups = {(p.uid, p.rank_group) for _, p in ended if p.pid in query.pids and p.rank_group}
    chosen = [
        event
        for event, process in ended
        if query.slurm_job in (None, process.slurm_job)
        if process.pid in query.pids
        or (process.uid, process.rank_group) in groups
        or (uid in (0, process.uid) and time.time() - event.time < _RECENT_S)
    ]
    named = [event for event in chosen if event.pid in query.pids]
    return [event for event in chosen if event in named or event in chosen[-_MAX_ENDED:]]


async def _add_standstills(
    ranks: list[RankEvidence], now: Snapshot, past: StoredPast
) -> list[RankEvidence]:
    """Add what the history knows of each GPU that does nothing for its rank."""
    still = {
        r.pid: r.gpu for r in ranks if r.gpu and r.gpu.state in (GpuState.IDLE, *SPINNING_STATES)
    }
    processes = [
        each for each in now.processes if each.pid in still and each.start_ticks is not None
    ]
    for pid, stored in (await past.find_standstills(now, processes)).items():
        gpu = still[pid]
        if gpu.spinning_s is not None:
            gpu = replace(gpu, spinning_s=round(max(gpu.spinning_s, stored.spinning_s), 1))
        if stored.worked_at:
            idle_s, unseen_s = round(now.time - stored.worked_at, 1), round(stored.unrecorded_s, 1)
            gpu = replace(gpu, since_work_s=idle_s, unrecorded_s=unseen_s)
        still[pid] = gpu
    return [replace(rank, gpu=still.get(rank.pid, rank.gpu)) for rank in ranks]


async def diagnose(
    query: protocol.GetDiagnosis,
    user: ClientUser | None,
    sampler: Sampler,
    event_log: EventLog,
    past: StoredPast,
    gather: GatherEvidence,
) -> HostEvidence:
    """Watch the processes, and sample their GPUs meanwhile."""
    uid = user.rights.uid if user else os.geteuid()

    def redact(snapshot: Snapshot) -> Snapshot:
        return user.policy.redact(snapshot, uid) if user else snapshot

    first = redact(await sampler.fresh_snapshot())
    later: list[Snapshot] = []
    sampler.snapshots.add_listener(later.append)
    try:
        with sampler.sampling_every(_SAMPLE_INTERVAL_S):
            evidence = await gather(query, first)
            if evidence.unknown_pids:  # the next sample tells of a process that has only just ended
                await sampler.next_snapshot(first, _SAMPLE_INTERVAL_S)
    finally:
        sampler.snapshots.remove_listener(later.append)
    # A sample covers the time since the one before, which for the first two may be long or nil.
    snapshots = list(map(redact, later[1:] or later)) or [first]
    ranks = [replace(rank, gpu=find_gpu(rank, snapshots)) for rank in evidence.ranks]
    ranks, stored = await asyncio.gather(
        _add_standstills(ranks, snapshots[-1], past),
        past.find_ends(evidence.unknown_pids, time.time() - _RECENT_S),
    )
    ends = {
        (event.time, event.pid): event for event in (*stored, *event_log.after()) if event.process
    }
    events = redact(replace(first, events=tuple(ends[key] for key in sorted(ends)))).events
    return replace(
        evidence,
        host=first.host,
        time=round(time.time(), 3),
        ranks=tuple(ranks),
        ended=tuple(_select_ended(query, events, uid)),
    )
