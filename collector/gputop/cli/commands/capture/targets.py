"""The processes that a command line names."""

from gputop.cli.commands.capture.progress import make_stage_printer as make_stage_printer
from gputop.errors.failure import GputopError
from gputop.model.capture import CaptureTarget
from gputop.model.snapshot import traceable_processes
from gputop.service.client import Client


def host_flag(host: str | None) -> str:
    """To put before a pid in a command that is suggested."""
    return f"--host {host} " if host else ""


async def _find_only_process(client: Client) -> CaptureTarget:
    client.subscribe(1.0)
    snapshot = await client.snapshot()
    if snapshot.error:
        raise GputopError(snapshot.error)
    own = traceable_processes(
        process for process in snapshot.processes if process.uid == client.uid
    )
    # Root may trace anybody's job, but only by naming it.
    if len(own) == 1:
        return CaptureTarget(own[0].pid, own[0].start_ticks)
    there = host_flag(client.host)
    if not own:
        raise GputopError("no_process", there=there)
    choices = [f"  {process.pid}  {(process.command or '')[:100]}" for process in own]
    raise GputopError("several_processes", choices=choices, there=there)


async def resolve_targets(client: Client, pids: list[int]) -> list[CaptureTarget]:
    return [CaptureTarget(pid) for pid in dict.fromkeys(pids)] or [await _find_only_process(client)]
