"""`gputop diff`: prints what changed from one trace to another."""

from argparse import ArgumentParser
from pathlib import Path

from gputop.cli.options import common
from gputop.cli.options.values import parse_trace_path
from gputop.cli.startup import fast_imports
from gputop.errors.explain import check_spare_memory


class Options(common.CommandOptions, frozen=True, kw_only=True):
    before: Path
    after: Path
    all: bool


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("before", type=parse_trace_path, metavar="BEFORE", help=common.TRACE_HELP)
    add("after", type=parse_trace_path, metavar="AFTER", help="the same, after the change")
    common.add_report_flags(parser)


def run(options: Options) -> int:
    check_spare_memory()
    with fast_imports():
        from gputop.cli.output.trace_files import print_diff
    print_diff(options.before, options.after, options, show_all=options.all)
    return 0
