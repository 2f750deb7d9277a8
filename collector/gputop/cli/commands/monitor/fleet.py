"""Other hosts off the screen: their snapshots merged, or a table of them."""

import argparse
import asyncio
import time
from collections import Counter
from collections.abc import Callable

from gputop.cli.connect import host_selection
from gputop.cli.output import cancel_on_broken_pipe, print_failure, print_note
from gputop.errors.failure import GputopError
from gputop.fleet.fleet import Fleet
from gputop.fleet.host import RemoteHost, WatchOptions
from gputop.fleet.table import FleetTable
from gputop.model.config import Config
from gputop.model.snapshot import Snapshot, SnapshotFilter
from gputop.present.monitor.host_rows import HOST_COLUMNS, HostRow, sort_host_rows
from gputop.present.monitor.snapshot_text import format_snapshot
from gputop.present.table import align_columns

_POLL_INTERVAL_S = 0.05


def _check_fleet_started(fleet: Fleet, count: int | None) -> None:
    """Only an endless stream waits for a job to start."""
    if fleet.failure and (count or fleet.failure.code != "job_not_running"):
        raise GputopError(fleet.failure)
    if fleet.failure:
        print_note(f"gputop: {fleet.failure.message} Waiting for it.")


async def _stream_snapshots(
    options: argparse.Namespace,
    how: WatchOptions,
    count: int | None,
    show: Callable[[Snapshot], None],
) -> None:
    """A host that is down gives a snapshot with only an error, and is not waited for."""
    given: Counter[RemoteHost] = Counter()
    lines: asyncio.Queue[Snapshot] = asyncio.Queue()

    def hear(host: RemoteHost) -> None:
        if count and (given[host] >= count or host.is_slow):
            return
        given[host] += bool(count)
        if host.failure:
            now = round(time.time(), 3)
            lines.put_nowait(Snapshot(time=now, host=host.place.host, error=host.failure))
        elif host.snapshot:
            lines.put_nowait(host.snapshot)

    def done(host: RemoteHost) -> bool:
        return bool(count and (given[host] >= count or (host.failure and not host.is_slow)))

    async with Fleet(host_selection(options), how, hear) as fleet:
        _check_fleet_started(fleet, count)
        while (
            not (fleet.ended or (count and all(map(done, fleet.hosts.values())))) or lines.qsize()
        ):
            await asyncio.sleep(_POLL_INTERVAL_S)
            while lines.qsize():
                show(snapshot := lines.get_nowait())
                if snapshot.error and not options.json:
                    print_failure(snapshot.error)
        if fleet.failure and fleet.ended:
            print_note(
                f"gputop: Job {options.job} is over."
                if fleet.failure.code == "no_such_job"
                else fleet.failure.message
            )


def _format_host_table(rows: list[HostRow]) -> str:
    rows = sort_host_rows(rows, HOST_COLUMNS[-1], False)
    cells = [[c.title for c in HOST_COLUMNS], *([c.text(r) for c in HOST_COLUMNS] for r in rows)]
    return "\n".join(align_columns(cells, [column.left for column in HOST_COLUMNS]))


async def _print_tables(
    options: argparse.Namespace, config: Config, how: WatchOptions, count: int
) -> None:
    board = FleetTable()
    async with Fleet(host_selection(options), how, board.hear) as fleet:
        for number in range(count):
            await asyncio.sleep(how.interval_s * bool(number))
            await fleet.wait_for_hosts()
            board.update_outliers(fleet)
            first, *_ = rows = board.rows(fleet)
            if len(rows) == 1 and first.snapshot and not first.error:
                text = format_snapshot(first.snapshot, config.columns)
            else:
                text = _format_host_table(rows)
            print("\n" * bool(number) + text, flush=True)
    troubles = (row.error for row in rows if row.error)
    for trouble in {trouble.code: trouble for trouble in troubles}.values():
        print_failure(trouble)


async def print_fleet(
    options: argparse.Namespace,
    config: Config,
    selection: SnapshotFilter,
    count: int | None,
    show: Callable[[Snapshot], None],
) -> None:
    cancel_on_broken_pipe()
    how = WatchOptions(config.interval, selection, options.window)
    if options.json or options.csv:
        await _stream_snapshots(options, how, count, show)
    else:
        await _print_tables(options, config, how, count or 1)
