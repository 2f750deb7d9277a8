"""`gputop`: the monitor, on screen, as a plain table, as JSON or as CSV."""

import argparse
import itertools
import sys
import time

from gputop.cli.config import resolve_config, sampling_from_config
from gputop.cli.output import SnapshotPrinter, print_json, print_note
from gputop.cli.screen import has_terminal, show_monitor
from gputop.cli.startup import fast_imports, import_asyncio_without_ssl
from gputop.errors.fleet import FLEET_FAILURES
from gputop.model.config import Config
from gputop.model.snapshot import SnapshotFilter, filter_snapshot
from gputop.present.monitor.snapshot_text import format_snapshot as format_snapshot
from gputop.service.sample_once import is_collector_absent, sample_once

_MAX_REPLAY_PAUSE_S = 60
_OUTAGE_CODES = ("collector_silent", *FLEET_FAILURES)


def _make_printer(options: argparse.Namespace, config: Config) -> SnapshotPrinter:
    if options.json:
        return print_json
    if options.csv:
        from gputop.present.monitor.snapshot_csv import CsvWriter

        return CsvWriter(sys.stdout).write
    gaps = itertools.chain([""], itertools.repeat("\n"))
    return lambda snapshot: print(
        next(gaps) + format_snapshot(snapshot, config.columns), flush=True
    )


def _replay(
    options: argparse.Namespace, config: Config, selection: SnapshotFilter, count: int | None
) -> None:
    from gputop.history.recording import RecordingReader

    recording, show, last = (
        RecordingReader(options.replay, *options.host),
        _make_printer(options, config),
        None,
    )
    for snapshot in itertools.islice(recording, count):
        if options.speed and last is not None:
            time.sleep(
                max(0, min(snapshot.steady_time - last, _MAX_REPLAY_PAUSE_S)) / options.speed
            )
        # A collector that was silent is data, and so is another host that was down.
        down = snapshot.error and (len(recording.hosts) > 1 or snapshot.error.code in _OUTAGE_CODES)
        show(snapshot if down else filter_snapshot(snapshot, selection))
        last = snapshot.steady_time
    for warning in recording.warnings:
        print_note(f"gputop: {warning}")


def run(options: argparse.Namespace) -> int:
    selection = SnapshotFilter(
        frozenset(options.gpu), frozenset(options.user), frozenset(options.pid)
    )
    streams = options.json or options.csv
    if has_terminal() and not (options.once or options.count or streams or options.window):
        return show_monitor(options, selection)
    config = resolve_config(options)
    count = options.count or (None if streams and not options.once else 1)
    elsewhere = options.socket or options.demo or options.host or options.job
    if options.replay:
        _replay(options, config, selection, count)
    elif (
        count == 1 and not (elsewhere or options.window) and (options.dcgm or is_collector_absent())
    ):
        with fast_imports():
            snapshot = sample_once(sampling_from_config(config))
        _make_printer(options, config)(filter_snapshot(snapshot, selection))
    else:
        with fast_imports():
            import_asyncio_without_ssl()
            from gputop.cli.commands.monitor.stream import print_snapshots
        print_snapshots(options, config, selection, count, _make_printer(options, config))
    return 0
