"""The options of the commands that ask about a period of the stored history."""

import time
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import ClassVar

from gputop.base.units import format_local_time
from gputop.cli.options import common
from gputop.cli.options.fleet import FleetOptions, add_fleet_flags, build_fleet
from gputop.cli.options.selection import add_selection_flags, build_selection
from gputop.cli.options.times import add_since_and_until
from gputop.model.snapshot import SnapshotFilter


class PeriodOptions(common.CommandOptions, frozen=True, kw_only=True):
    default_period_s: ClassVar[float]

    since: float
    until: float
    has_since: bool  # or it is the default
    selection: SnapshotFilter
    socket: Path | None = None
    file: Path | None = None
    fleet: FleetOptions | None = None

    @classmethod
    def from_args(cls, args: Namespace) -> "PeriodOptions":
        now = time.time()
        until = now if args.until is None else min(now, args.until)
        since = max(0, until - cls.default_period_s) if args.since is None else args.since
        if since >= until:
            first, last = (format_local_time(each, dated=True) for each in (since, until))
            raise common.UsageError(
                f"--since ({first}) must be before --until ({last}); a day means its start"
            )
        if (fleet := build_fleet(args)) and args.file:
            raise common.UsageError("--file goes with neither --host nor --job")
        period = {
            "since": round(since, 3),
            "until": round(until, 3),
            "has_since": args.since is not None,
        }
        return common.build_struct(
            cls, args, **period, selection=build_selection(args), fleet=fleet
        )


def add_period_arguments(parser: ArgumentParser, default_since: str) -> None:
    add_since_and_until(parser, default_since)
    add_selection_flags(parser)
    add_source = common.add_source_flags(parser).add_argument
    add_source("--file", type=Path, metavar="FILE", help="read this history, as from another host")
    add_fleet_flags(parser)
