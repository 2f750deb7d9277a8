"""Prints other hosts: their snapshots merged into one stream, or a table of them."""

import asyncio
import time
from collections import Counter, deque

from gputop.cli.commands.monitor import Options
from gputop.cli.commands.monitor.text import SnapshotPrinter
from gputop.cli.output.console import print_failure, print_note
from gputop.errors.failure import GputopError
from gputop.fleet.fleet import Fleet
from gputop.fleet.host import RemoteHost, WatchOptions
from gputop.fleet.table import FleetTable
from gputop.fleet.targets import HostSelection
from gputop.model.config import Config
from gputop.model.snapshot import Snapshot
from gputop.present.layout.align import align_columns
from gputop.present.monitor.host_rows import HOST_COLUMNS, HostRow, sort_host_rows
from gputop.present.monitor.snapshot_text import format_snapshot

_POLL_INTERVAL_S = 0.05


async def _stream_snapshots(
    hosts: HostSelection, watch: WatchOptions, options: Options, show: SnapshotPrinter
) -> None:
    """Print each host's snapshots. One that is down gives an error, and is not awaited."""
    count = options.max_samples
    received: Counter[RemoteHost] = Counter()
    pending: deque[Snapshot] = deque()

    def on_update(host: RemoteHost) -> None:
        if count and (received[host] >= count or host.is_slow):
            return
        if count:  # an endless stream must not hold on to hosts that have left
            received[host] += 1
        if host.failure:
            now = round(time.time(), 3)
            pending.append(Snapshot(time=now, host=host.target.host, error=host.failure))
        elif host.snapshot:
            pending.append(host.snapshot)

    def is_done(host: RemoteHost) -> bool:
        return bool(count and (received[host] >= count or (host.failure and not host.is_slow)))

    async with Fleet(hosts, watch, on_update) as fleet:
        if fleet.failure:
            if count or fleet.failure.code != "job_not_running":  # only an endless stream waits
                raise GputopError(fleet.failure)
            print_note(f"gputop: {fleet.failure.message} Waiting for it.")
        while pending or not (fleet.ended or (count and all(map(is_done, fleet.hosts.values())))):
            await asyncio.sleep(_POLL_INTERVAL_S)
            while pending:
                show(snapshot := pending.popleft())
                if snapshot.error and not options.json:
                    print_failure(snapshot.error)
        if fleet.failure and fleet.ended:
            is_over = fleet.failure.code == "no_such_job"
            print_note(f"gputop: Job {hosts.job} is over." if is_over else fleet.failure.message)


def _format_hosts(rows: list[HostRow], config: Config) -> str:
    """Return a row for each host, or the whole snapshot if there is only one host."""
    if len(rows) == 1 and rows[0].snapshot and not rows[0].error:
        return format_snapshot(rows[0].snapshot, config.columns)
    rows = sort_host_rows(rows, HOST_COLUMNS[-1], False)
    cells = [[c.title for c in HOST_COLUMNS], *([c.format(r) for c in HOST_COLUMNS] for r in rows)]
    return "\n".join(align_columns(cells, [column.align_left for column in HOST_COLUMNS]))


async def _print_tables(
    hosts: HostSelection, watch: WatchOptions, count: int, config: Config
) -> None:
    table = FleetTable()
    async with Fleet(hosts, watch, table.add_sample) as fleet:
        for index in range(count):
            await asyncio.sleep(watch.interval_s if index else 0)
            await fleet.wait_for_hosts()
            table.update_outliers(fleet)
            rows = table.rows(fleet)
            print(("\n" if index else "") + _format_hosts(rows, config), flush=True)
    for failure in {row.error.code: row.error for row in rows if row.error}.values():
        print_failure(failure)


async def print_stream(options: Options, config: Config, show: SnapshotPrinter) -> None:
    """Print the hosts that the options name."""
    assert options.fleet
    hosts = options.fleet.select_hosts()
    watch = WatchOptions(config.interval, options.selection, options.window_s)
    if options.json or options.csv:
        await _stream_snapshots(hosts, watch, options, show)
    else:
        await _print_tables(hosts, watch, options.count or 1, config)
