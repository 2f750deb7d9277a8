"""Reads trace files, with a progress bar on a terminal, and prints their report or diff."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from gputop.analysis.diff import diff
from gputop.analysis.report import analyse
from gputop.cli.options.common import CommandOptions
from gputop.cli.output.console import print_json, print_text
from gputop.errors.failure import GputopError
from gputop.formats.read import read
from gputop.model.combined import combined
from gputop.model.trace import EventKind, Trace
from gputop.present.report.diff import format_diff
from gputop.present.report.plain import format_report

_PROGRESS_DELAY_S = 0.5
_BAR_WIDTH = 30


def _read_with_progress(paths: Sequence[Path]) -> list[Trace]:
    if not os.isatty(2):
        return read(paths)
    draw_from = time.monotonic() + _PROGRESS_DELAY_S
    shown_pct = None

    def draw(done: float) -> None:
        nonlocal shown_pct
        if time.monotonic() > draw_from and shown_pct != int(done * 100):
            shown_pct = int(done * 100)
            bar = ("#" * round(done * _BAR_WIDTH)).ljust(_BAR_WIDTH, ".")
            os.write(2, f"\rReading {bar} {shown_pct:3}%".encode())

    try:
        return read(paths, draw)
    finally:
        if shown_pct is not None:
            os.write(2, b"\r" + b" " * (_BAR_WIDTH + 13) + b"\r")


def print_report(paths: Sequence[Path], options: CommandOptions, show_all: bool = False) -> None:
    trace = combined(_read_with_progress(paths))
    report = analyse(trace)
    if options.json:
        print_json(report)
    else:
        print_text(format_report(trace, report, show_all), options.ascii)


def _read_kernels(path: Path) -> Trace:
    trace = combined(_read_with_progress([path]))
    if not (trace.kind == EventKind.KERNEL).any():
        raise GputopError("nothing_to_compare", path=path)
    return trace


def print_diff(before: Path, after: Path, options: CommandOptions, show_all: bool) -> None:
    result = diff(_read_kernels(before), _read_kernels(after))
    if options.json:
        print_json(result)
    else:
        print_text(format_diff(result, show_all, options.ascii), options.ascii)
