"""`gputop completion`: a script that completes commands, options and files."""

import argparse
from pathlib import Path

import shtab

from gputop.cli.arguments import FILE_TYPES, grammar


def _complete_files(parser: argparse.ArgumentParser) -> None:
    for action in parser._actions:
        if action.type in (Path, *FILE_TYPES):
            vars(action)["complete"] = shtab.FILE
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                _complete_files(command)


def run(options: argparse.Namespace) -> int:
    parser, _ = grammar()
    _complete_files(parser)
    print(shtab.complete(parser, options.shell))
    return 0
