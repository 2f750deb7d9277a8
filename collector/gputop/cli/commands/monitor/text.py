"""Prints the monitor's snapshots as a plain table, as JSON or as CSV."""

import itertools
import sys
import time
from collections.abc import Callable
from pathlib import Path

from gputop.cli.commands.monitor import Options
from gputop.cli.options.config import resolve_config, sampling_options
from gputop.cli.output.console import print_json, print_note
from gputop.cli.startup import fast_imports, import_asyncio_without_ssl
from gputop.errors.codes.fleet import FLEET_FAILURES
from gputop.errors.failure import GputopError
from gputop.model.config import Config
from gputop.model.snapshot import Snapshot, filter_snapshot
from gputop.present.monitor.snapshot_text import format_snapshot
from gputop.service.sample_once import is_collector_absent, sample_once

SnapshotPrinter = Callable[[Snapshot], None]

_MAX_REPLAY_PAUSE_S = 60
_OUTAGE_CODES = ("collector_silent", *FLEET_FAILURES)


def _make_printer(options: Options, config: Config) -> SnapshotPrinter:
    if options.json:
        return print_json
    if options.csv:
        from gputop.present.monitor.snapshot_csv import CsvWriter

        return CsvWriter(sys.stdout).write
    gaps = itertools.chain([""], itertools.repeat("\n"))
    not_live = "DEMO" if options.demo else "RECORDING" if options.at is None else "PAST"

    def print_table(snapshot: Snapshot) -> None:
        print(next(gaps) + format_snapshot(snapshot, config.columns, not_live), flush=True)

    return print_table


def _replay(path: Path, options: Options, config: Config) -> None:
    from gputop.history.recording import RecordingReader

    recording = RecordingReader(path, options.fleet.hosts[0] if options.fleet else None)
    show = _make_printer(options, config)
    last_time = None
    for snapshot in itertools.islice(recording, options.max_samples):
        if options.speed and last_time is not None:
            pause_s = max(0, min(snapshot.steady_time - last_time, _MAX_REPLAY_PAUSE_S))
            time.sleep(pause_s / options.speed)
        # A collector that was silent is data, and so is another host that was down.
        down = snapshot.error and (len(recording.hosts) > 1 or snapshot.error.code in _OUTAGE_CODES)
        show(snapshot if down else filter_snapshot(snapshot, options.selection))
        last_time = snapshot.steady_time
    for warning in recording.warnings:
        print_note(f"gputop: {warning}")


def _print_moment(at: float, options: Options, config: Config) -> None:
    from gputop.cli.output.past import ask_hosts
    from gputop.model.past import Moment, MomentQuestion
    from gputop.present.past.times import describe_nearest, format_day_and_time

    question = MomentQuestion(at, selection=options.selection)
    (moment,), _ = ask_hosts(question, Moment, options.socket, options.fleet, options.demo)
    if not moment.is_found:
        asked = format_day_and_time(at, with_seconds=True)
        raise GputopError("not_recorded_then", time=asked, nearest=describe_nearest(moment))
    _make_printer(options, config)(filter_snapshot(moment.snapshot, options.selection))


def print_snapshots(options: Options) -> None:
    config = resolve_config(options)
    needs_collector = options.socket or options.demo or options.fleet or options.window_s
    is_one_local_sample = options.max_samples == 1 and not needs_collector
    if options.replay:
        _replay(options.replay, options, config)
    elif options.at is not None:
        _print_moment(options.at, options, config)
    elif is_one_local_sample and (options.dcgm or is_collector_absent()):
        with fast_imports():
            snapshot = sample_once(sampling_options(config))
        _make_printer(options, config)(filter_snapshot(snapshot, options.selection))
    else:
        with fast_imports():
            import_asyncio_without_ssl()
            from gputop.cli.signals import run_until_pipe_closes

            if options.fleet:
                from gputop.cli.commands.monitor.fleet import print_stream
            else:
                from gputop.cli.commands.monitor.stream import print_stream
        run_until_pipe_closes(print_stream(options, config, _make_printer(options, config)))
