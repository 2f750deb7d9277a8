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
from gputop.cli.config import sampling_of
from gputop.cli.output import Printer, end_with_reader, note, print_failure
from gputop.errors.failure import Failure
from gputop.model.config import Config
from gputop.model.snapshot import Selection, Snapshot
from gputop.service.client import connect
from gputop.service.client.stream import stream


class _Output:
    """Prints a collector's snapshots, and says when they stop and when they come again."""

    def __init__(self, show: Printer, as_json: bool) -> None:
        self._show, self._as_json = show, as_json
        self._host = safe_text(socket.gethostname())
        self._ahead_s = 0.0  # of the collector's monotonic clock, over ours
        self._stale = False

    def show(self, snapshot: Snapshot) -> None:
        if self._stale:
            note("gputop: The collector is sending data again.")
        self._stale, self._host = False, snapshot.host
        self._ahead_s = snapshot.steady_time - monotonic.now()
        self._show(snapshot)

    def show_stale(self, cause: Failure) -> None:
        self._stale = True
        print_failure(cause)
        if self._as_json:
            now, steady = round(time.time(), 3), round(monotonic.now() + self._ahead_s, 3)
            self._show(Snapshot(time=now, monotonic_s=steady, host=self._host, error=cause))


async def _print(
    options: argparse.Namespace,
    config: Config,
    selection: Selection,
    count: int | None,
    show: Printer,
) -> None:
    end_with_reader()
    output = _Output(show, options.json)
    on_stale = None if count == 1 else output.show_stale
    async with (
        connect(
            options.socket,
            interval_s=max(config.interval, options.window or 0),
            demo=options.demo,
            own=bool(options.dcgm),
            sampling=dataclasses.replace(sampling_of(config), history=False),
            warn=print_failure,
        ) as client,
        aclosing(stream(client, config.interval, options.window, selection, on_stale)) as snapshots,
    ):
        for _ in range(count) if count else itertools.count():
            output.show(await anext(snapshots))


def follow(
    options: argparse.Namespace,
    config: Config,
    selection: Selection,
    count: int | None,
    show: Printer,
) -> None:
    try:
        if options.host or options.job:
            from gputop.cli.commands.monitor.fleet import print_fleet

            asyncio.run(print_fleet(options, config, selection, count, show))
        else:
            asyncio.run(_print(options, config, selection, count, show))
    except asyncio.CancelledError:
        raise BrokenPipeError from None
