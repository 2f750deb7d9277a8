"""From a command line to the collectors that it names."""

import argparse
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from gputop.cli.output import print_failure
from gputop.service.client import Client, connect

if TYPE_CHECKING:
    from gputop.fleet.targets import HostSelection


def host_selection(options: argparse.Namespace) -> "HostSelection":
    from gputop.fleet.targets import HostSelection

    capturing = options.command == "capture"
    return HostSelection(tuple(options.host), options.job, options.reach, options.remote, capturing)


def remote_host(options: argparse.Namespace) -> str | None:
    """The one that --host names, for a command that works on a single host."""
    return options.host[0] if getattr(options, "host", None) else None


@asynccontextmanager
async def connect_client(options: argparse.Namespace) -> AsyncIterator[Client]:
    """Of this host, or of the one that --host names."""
    if not (host := remote_host(options)):
        async with connect(options.socket, warn=print_failure) as client:
            yield client
        return
    from gputop.fleet.routes import Route
    from gputop.fleet.transport import Transport

    async with Transport(Route(host), options.remote, 1.0) as link:
        remote = await link.open()
        remote.start_watchdog(
            lambda since: remote.lost_failure(f"it has sent nothing since {since}")
        )
        yield remote
