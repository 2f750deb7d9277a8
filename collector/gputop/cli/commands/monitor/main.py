"""`gputop`: the monitor, on screen, as a plain table, as JSON or as CSV."""

import argparse
import itertools
import sys
import time

from gputop.cli.config import configured, sampling_of
from gputop.cli.output import Printer, note, print_json
from gputop.cli.screen import can_draw, show_monitor
from gputop.cli.startup import load_plain_asyncio, loading
from gputop.errors.fleet import FLEET_FAILURES
from gputop.model.config import Config
from gputop.model.snapshot import Selection, selected
from gputop.present.monitor.snapshot_text import as_text as as_text
from gputop.service.sample_once import is_alone, lone_snapshot

_LONGEST_PAUSE_S = 60
_OUTAGES = ("collector_silent", *FLEET_FAILURES)


def _printer(options: argparse.Namespace, config: Config) -> Printer:
    if options.json:
        return print_json
    if options.csv:
        from gputop.present.monitor.snapshot_csv import CsvWriter

        return CsvWriter(sys.stdout).write
    gaps = itertools.chain([""], itertools.repeat("\n"))
    return lambda snapshot: print(next(gaps) + as_text(snapshot, config.columns), flush=True)


def _replay(
    options: argparse.Namespace, config: Config, selection: Selection, count: int | None
) -> None:
    from gputop.history.recording import Recording

    recording, show, last = (
        Recording(options.replay, *options.host),
        _printer(options, config),
        None,
    )
    for snapshot in itertools.islice(recording, count):
        if options.speed and last is not None:
            time.sleep(max(0, min(snapshot.steady_time - last, _LONGEST_PAUSE_S)) / options.speed)
        # A collector that was silent is data, and so is another host that was down.
        down = snapshot.error and (len(recording.hosts) > 1 or snapshot.error.code in _OUTAGES)
        show(snapshot if down else selected(snapshot, selection))
        last = snapshot.steady_time
    for warning in recording.warnings:
        note(f"gputop: {warning}")


def run(options: argparse.Namespace) -> int:
    selection = Selection(frozenset(options.gpu), frozenset(options.user), frozenset(options.pid))
    streams = options.json or options.csv
    if can_draw() and not (options.once or options.count or streams or options.window):
        return show_monitor(options, selection)
    config = configured(options)
    count = options.count or (None if streams and not options.once else 1)
    elsewhere = options.socket or options.demo or options.host or options.job
    if options.replay:
        _replay(options, config, selection, count)
    elif count == 1 and not (elsewhere or options.window) and (options.dcgm or is_alone()):
        with loading():
            snapshot = lone_snapshot(sampling_of(config))
        _printer(options, config)(selected(snapshot, selection))
    else:
        with loading():
            load_plain_asyncio()
            from gputop.cli.commands.monitor.stream import follow
        follow(options, config, selection, count, _printer(options, config))
    return 0
