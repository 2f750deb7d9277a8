"""Other hosts off the screen: their snapshots merged, or a table of them."""

import argparse
import asyncio
import time
from collections import Counter
from collections.abc import Callable

from gputop.cli.connect import wanted_by
from gputop.cli.output import end_with_reader, note, print_failure
from gputop.errors.failure import GputopError
from gputop.fleet.fleet import Fleet
from gputop.fleet.host import Following, Host
from gputop.fleet.table import Board
from gputop.model.config import Config
from gputop.model.snapshot import Selection, Snapshot
from gputop.present.monitor.host_rows import HOST_COLUMNS, HostRow, in_order
from gputop.present.monitor.snapshot_text import as_text
from gputop.present.table import table

_LOOK_S = 0.05


def _begin(fleet: Fleet, count: int | None) -> None:
    """Only an endless stream waits for a job to start."""
    if fleet.failure and (count or fleet.failure.code != "job_not_running"):
        raise GputopError(fleet.failure)
    if fleet.failure:
        note(f"gputop: {fleet.failure.message} Waiting for it.")


async def _merge(
    options: argparse.Namespace, how: Following, count: int | None, show: Callable[[Snapshot], None]
) -> None:
    """A host that is down gives a snapshot with only an error, and is not waited for."""
    given: Counter[Host] = Counter()
    lines: asyncio.Queue[Snapshot] = asyncio.Queue()

    def hear(host: Host) -> None:
        if count and (given[host] >= count or host.slow):
            return
        given[host] += bool(count)
        if host.failure:
            now = round(time.time(), 3)
            lines.put_nowait(Snapshot(time=now, host=host.place.host, error=host.failure))
        elif host.snapshot:
            lines.put_nowait(host.snapshot)

    def done(host: Host) -> bool:
        return bool(count and (given[host] >= count or (host.failure and not host.slow)))

    async with Fleet(wanted_by(options), how, hear) as fleet:
        _begin(fleet, count)
        while (
            not (fleet.ended or (count and all(map(done, fleet.hosts.values())))) or lines.qsize()
        ):
            await asyncio.sleep(_LOOK_S)
            while lines.qsize():
                show(snapshot := lines.get_nowait())
                if snapshot.error and not options.json:
                    print_failure(snapshot.error)
        if fleet.failure and fleet.ended:
            note(
                f"gputop: Job {options.job} is over."
                if fleet.failure.code == "no_such_job"
                else fleet.failure.message
            )


def _as_table(rows: list[HostRow]) -> str:
    rows = in_order(rows, HOST_COLUMNS[-1], False)
    cells = [[c.title for c in HOST_COLUMNS], *([c.text(r) for c in HOST_COLUMNS] for r in rows)]
    return "\n".join(table(cells, [column.left for column in HOST_COLUMNS]))


async def _tabulate(
    options: argparse.Namespace, config: Config, how: Following, count: int
) -> None:
    board = Board()
    async with Fleet(wanted_by(options), how, board.hear) as fleet:
        for number in range(count):
            await asyncio.sleep(how.interval_s * bool(number))
            await fleet.settled()
            board.compare(fleet)
            first, *_ = rows = board.rows(fleet)
            if len(rows) == 1 and first.snapshot and not first.trouble:
                text = as_text(first.snapshot, config.columns)
            else:
                text = _as_table(rows)
            print("\n" * bool(number) + text, flush=True)
    troubles = (row.trouble for row in rows if row.trouble)
    for trouble in {trouble.code: trouble for trouble in troubles}.values():
        print_failure(trouble)


async def print_fleet(
    options: argparse.Namespace,
    config: Config,
    selection: Selection,
    count: int | None,
    show: Callable[[Snapshot], None],
) -> None:
    end_with_reader()
    how = Following(config.interval, selection, options.window)
    if options.json or options.csv:
        await _merge(options, how, count, show)
    else:
        await _tabulate(options, config, how, count or 1)
