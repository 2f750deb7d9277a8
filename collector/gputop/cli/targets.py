"""The processes that a command line names, and their progress on stderr."""

import os

from gputop.cli.output import note
from gputop.model.capture import (
    ATTACHING,
    COUNTING,
    DRAINING,
    EXIT_RISK,
    HELD,
    POLLING,
    QUEUED,
    RECORDING,
    WARMING,
    WRITING,
    Target,
)
from gputop.model.failure import GputopError
from gputop.service.client import Client, OnStage


async def _only_process(client: Client) -> Target:
    client.subscribe(1.0)
    snapshot = await client.snapshot()
    if snapshot.error:
        raise GputopError(snapshot.error)
    local = {p.pid: p for p in snapshot.processes if p.start_ticks is not None}
    own = [process for process in local.values() if process.uid == os.geteuid()]
    own = [process for process in own if process.gpu is not None or not process.kineto] or own
    # Root may trace anybody's job, but only by naming it.
    if len(own) == 1:
        return Target(own[0].pid, own[0].start_ticks)
    if not own:
        raise GputopError("no_process")
    choices = [f"  {process.pid}  {(process.command or '')[:100]}" for process in own]
    raise GputopError("several_processes", choices=choices)


async def targets_of(client: Client, pids: list[int]) -> list[Target]:
    return [Target(pid) for pid in dict.fromkeys(pids)] or [await _only_process(client)]


def stage_notes(recording: str) -> OnStage:
    words = {
        ATTACHING: "attaching",
        DRAINING: "waiting for a pause in the job's GPU work",
        POLLING: "waiting for the job's poll",
        QUEUED: "waiting for an earlier trace to end",
        HELD: "the job is inside its own torch.profiler; holding the request until it is free",
        WARMING: f"warming up. {EXIT_RISK}",
        RECORDING: recording,
        COUNTING: "reading counters",
        WRITING: "the job is writing its trace",
    }
    return lambda pid, stage: note(f"{pid}: {words[stage]}") if stage in words else None
