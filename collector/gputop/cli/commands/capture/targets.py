"""The processes that a command line names."""

from gputop.cli.commands.capture.progress import stage_notes as stage_notes
from gputop.errors.failure import GputopError
from gputop.model.capture import Target
from gputop.model.snapshot import traceable
from gputop.service.client import Client


def host_flag(host: str | None) -> str:
    """To put before a pid in a command that is suggested."""
    return f"--host {host} " if host else ""


async def _only_process(client: Client) -> Target:
    client.subscribe(1.0)
    snapshot = await client.snapshot()
    if snapshot.error:
        raise GputopError(snapshot.error)
    own = traceable(process for process in snapshot.processes if process.uid == client.uid)
    # Root may trace anybody's job, but only by naming it.
    if len(own) == 1:
        return Target(own[0].pid, own[0].start_ticks)
    there = host_flag(client.host)
    if not own:
        raise GputopError("no_process", there=there)
    choices = [f"  {process.pid}  {(process.command or '')[:100]}" for process in own]
    raise GputopError("several_processes", choices=choices, there=there)


async def targets_of(client: Client, pids: list[int]) -> list[Target]:
    return [Target(pid) for pid in dict.fromkeys(pids)] or [await _only_process(client)]
