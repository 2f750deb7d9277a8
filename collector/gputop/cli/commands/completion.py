"""`gputop completion`: prints a script that completes commands, flags and files."""

from argparse import ArgumentParser

from gputop.cli.arguments import add_flags, build_parser
from gputop.cli.commands import DEFAULT_COMMAND
from gputop.cli.options.common import CommandOptions

_FILE_METAVARS = ("FILE", "BEFORE", "AFTER")


class Options(CommandOptions, frozen=True, kw_only=True):
    shell: str


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish", "tcsh"))


def _prepare_for_shtab(parser: ArgumentParser, file_completion: object) -> None:
    """Give every command its flags, and mark the arguments that name a file."""
    for action in parser._actions:
        if action.metavar in _FILE_METAVARS or action.dest == "socket":
            vars(action)["complete"] = file_completion
        if isinstance(action.choices, dict):
            for name, command_parser in action.choices.items():
                add_flags(command_parser, name)
                _prepare_for_shtab(command_parser, file_completion)


def run(options: Options) -> int:
    import shtab

    parser = build_parser(DEFAULT_COMMAND)
    _prepare_for_shtab(parser, shtab.FILE)
    print(shtab.complete(parser, options.shell))
    return 0
