"""Prints a collector's snapshots as they come."""

import dataclasses
import itertools
import socket
import time
from contextlib import aclosing

from gputop.base import monotonic
from gputop.base.text import safe_text
from gputop.cli.commands.monitor import Options
from gputop.cli.commands.monitor.text import SnapshotPrinter
from gputop.cli.options.config import sampling_options
from gputop.cli.output.console import print_failure, print_note
from gputop.errors.failure import Failure
from gputop.model.config import Config
from gputop.model.snapshot import Snapshot
from gputop.service.client import connect
from gputop.service.client.stream import stream_snapshots


class _StreamPrinter:
    """Prints a collector's snapshots, and says when they stop and when they come again."""

    def __init__(self, show: SnapshotPrinter, as_json: bool) -> None:
        self._show = show
        self._as_json = as_json
        self._host = safe_text(socket.gethostname())
        self._clock_offset_s = 0.0  # the collector's monotonic clock, less ours
        self._is_stale = False

    def show(self, snapshot: Snapshot) -> None:
        if self._is_stale:
            print_note("gputop: The collector is sending data again.")
        self._is_stale = False
        self._host = snapshot.host
        self._clock_offset_s = snapshot.steady_time - monotonic.now()
        self._show(snapshot)

    def show_stale(self, cause: Failure) -> None:
        self._is_stale = True
        print_failure(cause)
        if self._as_json:
            now = round(time.time(), 3)
            monotonic_s = round(monotonic.now() + self._clock_offset_s, 3)
            self._show(Snapshot(time=now, monotonic_s=monotonic_s, host=self._host, error=cause))


async def print_stream(options: Options, config: Config, show: SnapshotPrinter) -> None:
    count = options.max_samples
    printer = _StreamPrinter(show, options.json)
    on_stale = None if count == 1 else printer.show_stale
    async with (
        connect(
            options.socket,
            interval_s=max(config.interval, options.window_s or 0),
            demo=options.demo,
            own=bool(options.dcgm),
            sampling=dataclasses.replace(sampling_options(config), history=False),
            warn=print_failure,
        ) as client,
        aclosing(
            stream_snapshots(client, config.interval, options.window_s, options.selection, on_stale)
        ) as snapshots,
    ):
        for _ in range(count) if count else itertools.count():
            printer.show(await anext(snapshots))
