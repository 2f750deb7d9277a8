"""`gputop view`: opens trace files in the timeline."""

import importlib
from argparse import ArgumentParser, Namespace
from pathlib import Path

from gputop.cli.options import common
from gputop.cli.output.console import print_note
from gputop.cli.output.screen import has_terminal, resolve_tui_config, show_traces
from gputop.errors.explain import check_spare_memory
from gputop.model.config import THEMES


class Options(common.ConfigOptions, frozen=True, kw_only=True):
    files: list[Path]

    @classmethod
    def from_args(cls, args: Namespace) -> "Options":
        if "json" in args:  # from before the command's name
            raise common.UsageError("--json does not go with view; use gputop report --json")
        return common.build_struct(cls, args)


def add_arguments(parser: ArgumentParser) -> None:
    common.add_trace_files(parser)
    parser.add_argument("--ascii", action="store_true", help="draw with ASCII only")
    parser.add_argument("--theme", choices=THEMES, help="default: auto")
    common.add_config_flag(parser)


def run(options: Options) -> int:
    check_spare_memory()
    if not has_terminal():
        from gputop.cli.output.trace_files import print_report

        print_note("gputop view needs a terminal, so this is the report.")
        print_report(options.files, options)
        return 0
    importlib.import_module("numpy")  # now, before the screen's threads take address space
    check_spare_memory()
    return show_traces(options.files, resolve_tui_config(options))
