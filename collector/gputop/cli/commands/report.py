"""`gputop report`: prints the analysis of trace files."""

from argparse import ArgumentParser
from pathlib import Path

from gputop.cli.options import common
from gputop.cli.startup import fast_imports
from gputop.errors.explain import check_spare_memory


class Options(common.CommandOptions, frozen=True, kw_only=True):
    files: list[Path]
    all: bool


def add_arguments(parser: ArgumentParser) -> None:
    common.add_trace_files(parser)
    common.add_report_flags(parser)


def run(options: Options) -> int:
    check_spare_memory()
    with fast_imports():
        from gputop.cli.output.trace_files import print_report
    print_report(options.files, options, show_all=options.all)
    return 0
