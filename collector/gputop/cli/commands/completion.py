"""`gputop completion`: a script that completes commands, options and files."""

import argparse
from pathlib import Path

import shtab

from gputop.cli.arguments import FILE_ARGUMENT_TYPES, build_parser


def _mark_file_arguments(parser: argparse.ArgumentParser) -> None:
    for action in parser._actions:
        if action.type in (Path, *FILE_ARGUMENT_TYPES):
            vars(action)["complete"] = shtab.FILE
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                _mark_file_arguments(command)


def run(options: argparse.Namespace) -> int:
    parser, _ = build_parser()
    _mark_file_arguments(parser)
    print(shtab.complete(parser, options.shell))
    return 0
