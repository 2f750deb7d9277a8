"""Prints the snapshots of a collector, or of other hosts', as they come."""

import argparse
import asyncio
import dataclasses
import itertools
import socket
import time
from contextlib import aclosing

from gputop.base import monotonic
from gputop.base.text import safe_text
from gputop.cli.config import sampling_from_config
from gputop.cli.output import SnapshotPrinter, cancel_on_broken_pipe, print_failure, print_note
from gputop.errors.failure import Failure
from gputop.model.config import Config
from gputop.model.snapshot import Snapshot, SnapshotFilter
from gputop.service.client import connect
from gputop.service.client.stream import stream_snapshots


class _StreamPrinter:
    """Prints a collector's snapshots, and says when they stop and when they come again."""

    def __init__(self, show: SnapshotPrinter, as_json: bool) -> None:
        self._show, self._as_json = show, as_json
        self._host = safe_text(socket.gethostname())
        self._ahead_s = 0.0  # of the collector's monotonic clock, over ours
        self._stale = False

    def show(self, snapshot: Snapshot) -> None:
        if self._stale:
            print_note("gputop: The collector is sending data again.")
        self._stale, self._host = False, snapshot.host
        self._ahead_s = snapshot.steady_time - monotonic.now()
        self._show(snapshot)

    def show_stale(self, cause: Failure) -> None:
        self._stale = True
        print_failure(cause)
        if self._as_json:
            now, steady = round(time.time(), 3), round(monotonic.now() + self._ahead_s, 3)
            self._show(Snapshot(time=now, monotonic_s=steady, host=self._host, error=cause))


async def _print_local(
    options: argparse.Namespace,
    config: Config,
    selection: SnapshotFilter,
    count: int | None,
    show: SnapshotPrinter,
) -> None:
    cancel_on_broken_pipe()
    output = _StreamPrinter(show, options.json)
    on_stale = None if count == 1 else output.show_stale
    async with (
        connect(
            options.socket,
            interval_s=max(config.interval, options.window or 0),
            demo=options.demo,
            own=bool(options.dcgm),
            sampling=dataclasses.replace(sampling_from_config(config), history=False),
            warn=print_failure,
        ) as client,
        aclosing(
            stream_snapshots(client, config.interval, options.window, selection, on_stale)
        ) as snapshots,
    ):
        for _ in range(count) if count else itertools.count():
            output.show(await anext(snapshots))


def print_snapshots(
    options: argparse.Namespace,
    config: Config,
    selection: SnapshotFilter,
    count: int | None,
    show: SnapshotPrinter,
) -> None:
    try:
        if options.host or options.job:
            from gputop.cli.commands.monitor.fleet import print_fleet

            asyncio.run(print_fleet(options, config, selection, count, show))
        else:
            asyncio.run(_print_local(options, config, selection, count, show))
    except asyncio.CancelledError:
        raise BrokenPipeError from None
