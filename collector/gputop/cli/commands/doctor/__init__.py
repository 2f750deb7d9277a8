"""`gputop doctor`: says what works on this machine, what does not, and the fix."""

from argparse import ArgumentParser
from pathlib import Path

from gputop.cli.options import common, values
from gputop.cli.startup import fast_imports


class Options(common.CommandOptions, frozen=True, kw_only=True):
    target_pid: int | None = None
    socket: Path | None = None


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("target_pid", nargs="?", type=values.parse_positive_int, metavar="PID",
        help="check this process too")  # fmt: skip
    add("--json", action="store_true", help="print the checks as JSON")
    add("--socket", type=Path, metavar="PATH", help=common.SOCKET_HELP)


def run(options: Options) -> int:
    with fast_imports():
        from gputop.cli.commands.doctor.checks import print_checks
    return print_checks(options)
