"""Finds the host and the processes that a capture is for."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from gputop.cli.commands.capture import Options
from gputop.cli.output.capture_results import host_flag
from gputop.cli.output.console import print_failure
from gputop.errors.failure import GputopError
from gputop.model.capture import CaptureTarget
from gputop.model.snapshot import traceable_processes
from gputop.service.client import Client, connect


@asynccontextmanager
async def connect_to_host(options: Options) -> AsyncIterator[Client]:
    """Connect to the collector of this host, or of the one that --host names."""
    if not options.fleet:
        async with connect(options.socket, demo=options.demo, warn=print_failure) as client:
            yield client
        return
    from gputop.fleet.routes import SshRoute
    from gputop.fleet.transport import Transport

    route = SshRoute(options.fleet.hosts[0])
    async with Transport(route, options.fleet.remote, 1.0) as transport:
        remote = await transport.open()
        remote.start_watchdog(
            lambda since: remote.lost_failure(f"it has sent nothing since {since}")
        )
        yield remote


async def _find_only_process(client: Client) -> CaptureTarget:
    client.subscribe(1.0)
    snapshot = await client.snapshot()
    if snapshot.error:
        raise GputopError(snapshot.error)
    # Root may trace anybody's job, but only by naming it.
    own = traceable_processes(
        p for p in snapshot.processes if p.uid == client.uid or snapshot.recording
    )
    if len(own) == 1:
        return CaptureTarget(own[0].pid, own[0].start_ticks)
    if not own:
        raise GputopError("no_process", there=host_flag(client.host))
    choices = [f"  {process.pid}  {(process.command or '')[:100]}" for process in own]
    raise GputopError("several_processes", choices=choices, there=host_flag(client.host))


async def resolve_targets(client: Client, pids: list[int]) -> list[CaptureTarget]:
    """Return a target for each pid, or with no pid, the user's only GPU process."""
    return [CaptureTarget(pid) for pid in dict.fromkeys(pids)] or [await _find_only_process(client)]
