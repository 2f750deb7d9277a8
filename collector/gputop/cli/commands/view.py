"""`gputop view`: trace files on screen."""

import argparse
import importlib

from gputop.cli.output import note
from gputop.cli.screen import can_draw, checked_config, show_files
from gputop.errors.explain import check_spare_memory


def run(options: argparse.Namespace) -> int:
    if can_draw():
        importlib.import_module("numpy")  # now, before the screen's threads take address space
        check_spare_memory()
        return show_files(options.files, checked_config(options))
    from gputop.cli.commands import report

    note("gputop view needs a terminal, so this is the report.")
    return report.run(argparse.Namespace(**vars(options), all=False))
