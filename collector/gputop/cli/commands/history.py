"""`gputop history`: tells what happened in a period."""

import shutil
import sys
from argparse import ArgumentParser

from gputop.cli.options.period import PeriodOptions, add_period_arguments
from gputop.cli.startup import fast_imports


class Options(PeriodOptions, frozen=True, kw_only=True):
    default_period_s = 86400

    all: bool


def add_arguments(parser: ArgumentParser) -> None:
    add_period_arguments(parser, "24h")
    add = parser.add_argument
    add("--all", action="store_true", help="print every job and event")
    add("--ascii", action="store_true", help="draw with ASCII only")
    add("--json", action="store_true", help="print the account as JSON, a line for each host")


def run(options: Options) -> int:
    with fast_imports():
        from gputop.cli.output.console import print_json, print_text
        from gputop.cli.output.past import ask_hosts
        from gputop.model.past import Account, AccountQuestion
        from gputop.present.past.account import count_plot_points, format_account

    width = shutil.get_terminal_size().columns
    question = AccountQuestion(
        since=options.since,
        until=options.until,
        selection=options.selection,
        trim=not options.has_since,
        points=120 if options.json else count_plot_points(width),
    )
    accounts, failed = ask_hosts(
        question, Account, options.socket, options.fleet, options.demo, options.file
    )
    for number, account in enumerate(accounts):
        if options.json:
            print_json(account)
        else:
            cut = sys.stdout.isatty() and not options.all
            text = format_account(account, width, options.all, cut, bool(options.fleet))
            print_text(f"\n{text}" if number else text, options.ascii)
    return 1 if failed else 0
