"""`gputop`: the monitor, on screen, as a plain table, as JSON or as CSV."""

import argparse
import asyncio
import itertools
import sys
import time
from collections.abc import Callable
from contextlib import aclosing

from gputop.cli.config import configured, sampling_of
from gputop.cli.output import end_with_reader, note, print_failure, print_json
from gputop.cli.screen import can_draw, show_monitor
from gputop.cli.snapshot_text import as_text as as_text
from gputop.model.config import Config
from gputop.model.fleet_failures import FLEET_FAILURES
from gputop.model.snapshot import Selection, Snapshot
from gputop.service.client import connect
from gputop.service.stream import selected, stream

Printer = Callable[[Snapshot], None]
_LONGEST_PAUSE_S = 60


def _printer(options: argparse.Namespace, config: Config) -> Printer:
    if options.json:
        return print_json
    if options.csv:
        from gputop.formats.snapshot_csv import CsvWriter

        return CsvWriter(sys.stdout).write
    gaps = itertools.chain([""], itertools.repeat("\n"))
    return lambda snapshot: print(next(gaps) + as_text(snapshot, config.columns), flush=True)


async def _print(
    options: argparse.Namespace, config: Config, selection: Selection, count: int | None
) -> None:
    end_with_reader()
    show = _printer(options, config)
    async with (
        connect(
            options.socket,
            interval_s=max(config.interval, options.window or 0),
            demo=options.demo,
            own=bool(options.dcgm),
            sampling=sampling_of(config),
            warn=print_failure,
        ) as client,
        aclosing(stream(client, config.interval, options.window, selection)) as snapshots,
    ):
        for _ in range(count) if count else itertools.count():
            show(await anext(snapshots))


def _replay(
    options: argparse.Namespace, config: Config, selection: Selection, count: int | None
) -> None:
    from gputop.formats.recording import Recording

    recording, show, last = (
        Recording(options.replay, *options.host),
        _printer(options, config),
        None,
    )
    for snapshot in itertools.islice(recording, count):
        if options.speed and last is not None:
            time.sleep(max(0, min(snapshot.time - last, _LONGEST_PAUSE_S)) / options.speed)
        # In a recording of other hosts, one that was down is data.
        down = snapshot.error and (
            len(recording.hosts) > 1 or snapshot.error.code in FLEET_FAILURES
        )
        show(snapshot if down else selected(snapshot, selection))
        last = snapshot.time
    for warning in recording.warnings:
        note(f"gputop: {warning}")


def run(options: argparse.Namespace) -> int:
    selection = Selection(frozenset(options.gpu), frozenset(options.user), frozenset(options.pid))
    streams = options.json or options.csv
    if can_draw() and not (options.once or options.count or streams or options.window):
        return show_monitor(options, selection)
    config = configured(options)
    count = options.count or (None if streams and not options.once else 1)
    try:
        if options.replay:
            _replay(options, config, selection, count)
        elif options.host or options.job:
            from gputop.cli.fleet_output import print_fleet

            asyncio.run(print_fleet(options, config, selection, count, _printer(options, config)))
        else:
            asyncio.run(_print(options, config, selection, count))
    except asyncio.CancelledError:
        raise BrokenPipeError from None
    return 0
