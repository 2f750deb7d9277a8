"""`gputop usage`: adds up who held the GPUs, and who left them idle."""

import shutil
import sys
from argparse import ArgumentParser

from gputop.cli.options.period import PeriodOptions, add_period_arguments
from gputop.cli.startup import fast_imports
from gputop.model.past import Grouping, Usage, UsageQuestion


class Options(PeriodOptions, frozen=True, kw_only=True):
    default_period_s = 7 * 86400

    by: str
    csv: bool


def add_arguments(parser: ArgumentParser) -> None:
    add_period_arguments(parser, "7d")
    parser.add_argument(
        "--by", choices=[each.value for each in Grouping], default="user", help="default: user"
    )
    add_format = parser.add_mutually_exclusive_group().add_argument
    add_format("--json", action="store_true", help="print the rows as JSON")
    add_format("--csv", action="store_true", help="print the rows as CSV")


def run(options: Options) -> int:
    with fast_imports():
        from gputop.cli.output.console import print_json, print_note, print_text
        from gputop.cli.output.past import ask_hosts
        from gputop.history.answers.usage import merge_usage
        from gputop.present.past.usage import format_usage, list_notes, write_usage_csv

    question = UsageQuestion(
        since=options.since,
        until=options.until,
        selection=options.selection,
        by=Grouping(options.by),
    )
    parts, failed = ask_hosts(
        question, Usage, options.socket, options.fleet, options.demo, options.file
    )
    usage = merge_usage(parts)
    if options.json:
        print_json(usage)
    elif options.csv:
        write_usage_csv(usage, sys.stdout)
        for note in list_notes(usage):
            print_note(f"gputop: {note}")
    else:
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
        print_text(format_usage(usage, width), options.ascii)
    return 1 if failed else 0
