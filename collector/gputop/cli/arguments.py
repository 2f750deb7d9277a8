"""Finds the command on a command line, and parses its flags into its options."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NoReturn

from gputop.base.masking import mask_command
from gputop.cli.commands import COMMANDS, DEFAULT_COMMAND, load_command
from gputop.cli.options.common import CommandOptions, UsageError, flag_name
from gputop.cli.output.console import report_failure
from gputop.errors.failure import make_failure

_DESCRIPTION = "Watch GPUs and their processes. Press c on a running job to see its kernels."
# These may stand before any command, as a shell alias puts them, even one with no use for them.
_GLOBAL_FLAGS = ("--interval", "--ascii", "--api", "--json", "--socket", "--config")


class _Parser(ArgumentParser):
    """A parser that reports wrong usage as text or as JSON, and with secrets masked."""

    command_line: Sequence[str]  # all of gputop's, since --json may stand before the command

    def error(self, message: str) -> NoReturn:
        cause = mask_command(message)  # it may repeat arguments that were meant for a job
        if not _asks_for_json(self.command_line):
            super().error(cause)
        report_failure(make_failure("wrong_usage", cause=cause, command=self.prog), as_json=True)
        self.exit(2)


class _CommandPlaceholder(ArgumentParser):
    """Stands for a command in the monitor's parser, and hands back its arguments unparsed."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        return Namespace(command_arguments=args), []


def add_flags(parser: ArgumentParser, command: str) -> None:
    """Add the command's own flags, and the one that every command has."""
    load_command(command).add_arguments(parser)
    parser.add_argument("--verbose", action="store_true", help="log what gputop does to stderr")


def build_parser(command: str, command_line: Sequence[str] = ()) -> ArgumentParser:
    """Return one command's parser. The monitor's also lists the others, without their flags."""
    if command == DEFAULT_COMMAND:
        parser = _Parser("gputop", description=_DESCRIPTION, allow_abbrev=False)
        others = parser.add_subparsers(
            dest="command", metavar="[COMMAND]", parser_class=_CommandPlaceholder
        )
        for name, summary in COMMANDS.items():
            others.add_parser(name, help=summary, description=summary)
    else:
        parser = _Parser(f"gputop {command}", description=COMMANDS[command], allow_abbrev=False)
    parser.command_line = command_line
    parser.set_defaults(command=command)
    add_flags(parser, command)
    return parser


def _asks_for_json(arguments: Sequence[str]) -> bool:
    """Return whether --json is given to gputop itself, and not to the job of `run`."""
    command = DEFAULT_COMMAND
    flags = build_parser(command)._option_string_actions
    for previous, word in pairwise(["", *arguments]):
        if word.partition("=")[0] in ("--json", "--"):
            return word != "--"
        if word.startswith("-") or (previous in flags and flags[previous].nargs != 0):
            continue
        if command == "run":
            break
        if command == DEFAULT_COMMAND and word in COMMANDS:
            command = word
            flags = build_parser(command)._option_string_actions
    return False


def _inherit_flags(parser: ArgumentParser, args: Namespace, leading: dict[str, object]) -> None:
    """Give a command the flags that stood before its name, unless they are repeated after it."""
    for dest, value in leading.items():
        if dest not in args and flag_name(dest) not in _GLOBAL_FLAGS:
            parser.error(f"{flag_name(dest)} does not go with {args.command}")
        if getattr(args, dest, None) == parser.get_default(dest):
            setattr(args, dest, value)


def parse_arguments(arguments: list[str] | None) -> CommandOptions:
    """Return the `Options` of the command that is named. Wrong usage exits with status 2."""
    arguments = sys.argv[1:] if arguments is None else arguments
    command, words = DEFAULT_COMMAND, arguments
    if arguments and arguments[0] in COMMANDS:
        command, *words = arguments
    parser = build_parser(command, arguments)
    args, unknown = parser.parse_known_args(words)
    if "command_arguments" in args:  # the monitor's flags, and then another command
        words = vars(args).pop("command_arguments")
        leading = {dest: v for dest, v in vars(args).items() if v != parser.get_default(dest)}
        parser = build_parser(args.command, arguments)
        args, more_unknown = parser.parse_known_args(words)
        _inherit_flags(parser, args, leading)
        unknown += more_unknown
    options_type: type[CommandOptions] = load_command(args.command).Options
    if unknown and not options_type.takes_unknown_flags:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    args.unknown_flags = unknown
    try:
        return options_type.from_args(args)
    except UsageError as error:
        parser.error(str(error))
