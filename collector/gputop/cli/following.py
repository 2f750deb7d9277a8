"""Prints the snapshots of a collector, or of other hosts', as they come."""

import argparse
import asyncio
import dataclasses
import itertools
from contextlib import aclosing

from gputop.cli.config import sampling_of
from gputop.cli.output import Printer, end_with_reader, print_failure
from gputop.model.config import Config
from gputop.model.snapshot import Selection
from gputop.service.client import connect
from gputop.service.stream import stream


async def _print(
    options: argparse.Namespace,
    config: Config,
    selection: Selection,
    count: int | None,
    show: Printer,
) -> None:
    end_with_reader()
    async with (
        connect(
            options.socket,
            interval_s=max(config.interval, options.window or 0),
            demo=options.demo,
            own=bool(options.dcgm),
            sampling=dataclasses.replace(sampling_of(config), history=False),
            warn=print_failure,
        ) as client,
        aclosing(stream(client, config.interval, options.window, selection)) as snapshots,
    ):
        for _ in range(count) if count else itertools.count():
            show(await anext(snapshots))


def follow(
    options: argparse.Namespace,
    config: Config,
    selection: Selection,
    count: int | None,
    show: Printer,
) -> None:
    try:
        if options.host or options.job:
            from gputop.cli.fleet_output import print_fleet

            asyncio.run(print_fleet(options, config, selection, count, show))
        else:
            asyncio.run(_print(options, config, selection, count, show))
    except asyncio.CancelledError:
        raise BrokenPipeError from None
