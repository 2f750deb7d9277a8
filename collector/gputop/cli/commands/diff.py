"""`gputop diff`: what changed from one trace to another."""

import argparse
from pathlib import Path

from gputop.analysis.diff import diff
from gputop.base.units import UNKNOWN, counted
from gputop.cli.commands.capture.results import in_ascii
from gputop.cli.output import print_json
from gputop.cli.read_traces import read_with_progress
from gputop.errors.failure import GputopError
from gputop.model.combined import combined
from gputop.model.diff import (
    FASTER,
    FEWER_CALLS,
    MISSING,
    MORE_CALLS,
    NEW,
    SAME,
    SLOWER,
    UNSURE,
    Change,
    Diff,
    Measure,
)
from gputop.model.trace import KERNEL, Trace
from gputop.present.report.paragraphs import Passage, signed
from gputop.present.report.tables import Row, Table, time
from gputop.present.text import ROWS_SHOWN, passage_lines, table_lines

_SECTIONS = {
    SLOWER: "Slower",
    FASTER: "Faster",
    MORE_CALLS: "Called more often",
    FEWER_CALLS: "Called less often",
    NEW: "New",
    MISSING: "Missing",
    UNSURE: "Ran too seldom to judge",
}


def _trace(path: Path) -> Trace:
    trace = combined(read_with_progress([path]))
    if not (trace.kind == KERNEL).any():
        raise GputopError("nothing_to_compare", path=path)
    return trace


def _spread(measure: Measure | None) -> str:
    if measure is None:
        return UNKNOWN
    return time(measure.mean_us) + f" ±{time(measure.stddev_us)}" * (measure.stddev_us is not None)


def _relative(change: Change) -> str:
    before = change.before.mean_us if change.before and change.after else 0
    return f"{change.change_us / before:+.1%}" if before else ""


def _row(change: Change, ascii_only: bool) -> Row:
    sides = change.before, change.after
    calls = " → ".join(dict.fromkeys(f"{side.calls or 0:g}" for side in sides if side))
    cells = signed(change.change_us), _relative(change), *map(_spread, sides), calls, change.name
    # Before the columns are measured, since some signs are wider in ASCII.
    return Row(tuple(map(in_ascii, cells)) if ascii_only else cells)


def _summary(title: str, change: Change) -> str:
    verdict = "within the noise" if change.verdict == SAME else _relative(change) or change.verdict
    sides = f"{_spread(change.before)} → {_spread(change.after)}"
    return f"{title}: {sides}  {signed(change.change_us)}, {verdict}"


def as_text(result: Diff, everything: bool, ascii_only: bool = False) -> str:
    lines = []
    if result.step and result.idle:
        lines += [_summary("Step", result.step), _summary("Idle", result.idle), ""]
    lines += passage_lines([Passage("Warnings", result.warnings)] * bool(result.warnings))
    head = "CHANGE", "", "BEFORE", "AFTER", "CALLS", "KERNEL"
    sections = _SECTIONS | ({SAME: "Within the noise"} if everything else {})
    tables = [
        Table(
            title,
            head,
            [_row(c, ascii_only) for c in result.kernels if c.verdict == verdict],
            f"per {result.per}",
        )
        for verdict, title in sections.items()
    ]
    lines += table_lines(tables, None if everything else ROWS_SHOWN, "--all lists them")
    same = sum(change.verdict == SAME for change in result.kernels)
    lines.append(
        f"Within the noise: {same:,} of {counted(len(result.kernels), 'kernel')}. "
        f"± is the standard deviation between {result.per}s."
    )
    return "\n".join(lines)


def run(options: argparse.Namespace) -> int:
    result = diff(_trace(options.before), _trace(options.after))
    if options.json:
        print_json(result)
    else:
        text = as_text(result, options.all, options.ascii)
        print(in_ascii(text) if options.ascii else text)
    return 0
