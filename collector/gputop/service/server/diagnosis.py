"""Answers a `diagnose` request: a user's evidence on processes, with the collector's on GPUs."""

import os
import time
from collections.abc import Awaitable, Callable, Sequence

from msgspec.structs import replace

from gputop.diagnose.evidence.gpus import find_gpu
from gputop.history.events import EventLog
from gputop.model.evidence import HostEvidence
from gputop.model.snapshot import Event, Snapshot
from gputop.service import protocol
from gputop.service.server.sampler import Sampler
from gputop.service.server.users import ClientUser
from gputop.service.workers.diagnose_task import DiagnoseTask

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


async def diagnose(
    query: protocol.GetDiagnosis,
    user: ClientUser | None,
    sampler: Sampler,
    event_log: EventLog,
    run_task: Callable[[DiagnoseTask], Awaitable[protocol.Answer]],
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
            task = DiagnoseTask(query.id, next(iter(query.pids), 0), query, first)
            evidence = (await run_task(task)).evidence or HostEvidence()
            if evidence.unknown_pids:  # the next sample tells of a process that has only just ended
                await sampler.next_snapshot(first, _SAMPLE_INTERVAL_S)
    finally:
        sampler.snapshots.remove_listener(later.append)
    # A sample covers the time since the one before, which for the first two may be long or nil.
    snapshots = list(map(redact, later[1:] or later)) or [first]
    events = redact(replace(first, events=event_log.after())).events
    return replace(
        evidence,
        host=first.host,
        time=round(time.time(), 3),
        ranks=tuple(replace(rank, gpu=find_gpu(rank, snapshots)) for rank in evidence.ranks),
        ended=tuple(_select_ended(query, events, uid)),
    )
