"""`gputop view`: trace files on screen."""

import argparse
import importlib

from gputop.cli.output import print_note
from gputop.cli.screen import has_terminal, resolve_tui_config, show_traces
from gputop.errors.explain import check_spare_memory


def run(options: argparse.Namespace) -> int:
    if has_terminal():
        importlib.import_module("numpy")  # now, before the screen's threads take address space
        check_spare_memory()
        return show_traces(options.files, resolve_tui_config(options))
    from gputop.cli.commands import report

    print_note("gputop view needs a terminal, so this is the report.")
    return report.run(argparse.Namespace(**vars(options), all=False))
