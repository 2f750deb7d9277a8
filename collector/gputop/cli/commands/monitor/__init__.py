"""`gputop`: the monitor, on screen or as text, JSON or CSV."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path

from gputop import __version__
from gputop.cli.options import capture, common, values
from gputop.cli.options.common import UsageError
from gputop.cli.options.fleet import FleetOptions, add_fleet_flags, build_fleet
from gputop.cli.options.selection import add_selection_flags, build_selection
from gputop.cli.options.times import parse_past_moment
from gputop.cli.startup import fast_imports
from gputop.model.capture import Recipe
from gputop.model.config import THEMES
from gputop.model.snapshot import SnapshotFilter


class Options(common.ConfigOptions, frozen=True, kw_only=True):
    selection: SnapshotFilter
    count: int | None = None
    csv: bool
    window_s: float | None = None
    socket: Path | None = None
    replay: Path | None = None
    speed: float | None = None
    at: float | None = None
    fleet: FleetOptions | None = None
    api: bool
    recipe: Recipe

    @property
    def max_samples(self) -> int | None:
        """How many samples to print: by default one table, or an endless stream."""
        return self.count or (None if self.json or self.csv else 1)

    @classmethod
    def from_args(cls, args: Namespace) -> "Options":
        recipe = capture.build_recipe(args)
        if args.speed and not args.replay:
            raise UsageError("--speed needs --replay")
        if args.replay and (args.window_s or args.interval_s):
            raise UsageError("a recording has its own interval; --speed plays it faster")
        fleet = build_fleet(args)
        if args.replay and fleet and fleet.is_multi_host:
            raise UsageError("--replay plays one host of a recording: name it with --host")
        if args.at is not None:
            _check_at(args, fleet)
        selection = build_selection(args)
        count = 1 if args.once else args.count
        return common.build_struct(
            cls, args, selection=selection, count=count, fleet=fleet, recipe=recipe
        )


def _check_at(args: Namespace, fleet: FleetOptions | None) -> None:
    for dest in ("replay", "count", "window_s"):
        if getattr(args, dest):
            raise UsageError(f"{common.flag_name(dest)} does not go with --at")
    if fleet and fleet.is_multi_host:
        raise UsageError("--at shows one host: name it with --host")


def _parse_speed(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*|\.\d+)x?", text)
    if not match or not 0.125 <= float(match[1]) <= 1024:
        raise ArgumentTypeError(f"{text!r} is not a number from 0.125 to 1024")
    return float(match[1])


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--version", action="version", version=f"gputop {__version__}")
    add("-i", "--interval", dest="interval_s", type=values.parse_interval, metavar="SECONDS",
        help="time between samples (default: 1)")  # fmt: skip
    add_selection_flags(parser)
    add("--ascii", action="store_true", help="draw with ASCII only")
    add("--readonly", action="store_true", help="forbid captures and signals")
    add("--api", action="store_true", help=f"in captures, {capture.API_HELP}")
    add_count = parser.add_mutually_exclusive_group().add_argument
    add_count("-1", "--once", action="store_true", help="print one sample and exit")
    add_count("-n", "--count", type=values.parse_positive_int,
        help="print this many samples and exit")  # fmt: skip
    add_format = parser.add_mutually_exclusive_group().add_argument
    add_format("--json", action="store_true", help="print one JSON object a line")
    add_format("--csv", action="store_true", help="print a row for each GPU and sample")
    add("--window", dest="window_s", type=values.parse_interval, metavar="TIME",
        help="wait this long first, to fill the rates that need two samples")  # fmt: skip
    add_source = common.add_source_flags(parser).add_argument
    add_source("--replay", type=values.parse_input_path, metavar="FILE",
        help="play what gputop --json saved")  # fmt: skip
    add_source("--dcgm", type=values.parse_dcgm_source, metavar="SOURCE", help=values.DCGM_HELP)
    add("--at", type=parse_past_moment, metavar="TIME",
        help="show a past moment, such as 03:00, 2h or 'yesterday 3am'")  # fmt: skip
    add("--speed", type=_parse_speed, metavar="FACTOR",
        help="with --replay: play this many times as fast")  # fmt: skip
    add("--theme", choices=THEMES, help="default: auto, which follows COLORFGBG")
    common.add_config_flag(parser)
    add_fleet_flags(parser)
    capture.add_recipe_flags(parser)


def run(options: Options) -> int:
    with fast_imports():
        from gputop.cli.commands.monitor.text import print_snapshots
        from gputop.cli.output import screen

    wants_text = options.count or options.json or options.csv or options.window_s
    if screen.has_terminal() and not wants_text:
        return screen.show_monitor(options)
    print_snapshots(options)
    return 0
