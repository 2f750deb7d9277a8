"""The flags that choose GPUs, users and processes."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from itertools import chain

from gputop.base.text import safe_text
from gputop.cli.commands import COMMANDS
from gputop.model.snapshot import SnapshotFilter


def _parse_int_list(text: str) -> list[int]:
    if text in COMMANDS:
        raise ArgumentTypeError(f"does not go with {text}")
    if not re.fullmatch(r"[0-9]{1,9}(, ?[0-9]{1,9})*", text):
        raise ArgumentTypeError(f"{text!r} is not a list of numbers such as 0,1")
    return [int(number) for number in text.split(",")]


def add_selection_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("-g", "--gpu", type=_parse_int_list, nargs="+", action="extend", default=[],
        help="only these GPUs, such as 0,1")  # fmt: skip
    add("-u", "--user", action="append", default=[], help="only this user's processes")
    add("-p", "--pid", type=_parse_int_list, nargs="+", action="extend", default=[],
        help="only these processes")  # fmt: skip


def build_selection(args: Namespace) -> SnapshotFilter:
    users = frozenset(map(safe_text, args.user))
    return SnapshotFilter(frozenset(chain(*args.gpu)), users, frozenset(chain(*args.pid)))
