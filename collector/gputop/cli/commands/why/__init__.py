"""`gputop why`: says whether a job is hung, idle, slow or gone, and where."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from gputop.cli.options import common, values
from gputop.cli.options.fleet import FleetOptions, add_fleet_flags, build_fleet
from gputop.cli.startup import fast_imports
from gputop.model.evidence import MAX_NAMED_PIDS


class Options(common.CommandOptions, frozen=True, kw_only=True):
    pids: list[int]
    all: bool
    socket: Path | None = None
    fleet: FleetOptions | None = None

    @classmethod
    def from_args(cls, args: Namespace) -> "Options":
        pids = list(dict.fromkeys(args.pids))
        if len(pids) > MAX_NAMED_PIDS:
            raise common.UsageError(f"name at most {MAX_NAMED_PIDS} processes")
        return common.build_struct(cls, args, pids=pids, fleet=build_fleet(args))


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("pids", nargs="*", type=values.parse_positive_int, metavar="PID",
        help="a rank, a launcher, or one that has ended (default: all your jobs)")  # fmt: skip
    add("--all", action="store_true", help="print every job, group and frame")
    add("--json", action="store_true", help="print the verdict as JSON")
    common.add_source_flags(parser)
    add_fleet_flags(parser)


def run(options: Options) -> int:
    with fast_imports():
        from gputop.cli.commands.why.answer import print_answer
    return print_answer(options)
