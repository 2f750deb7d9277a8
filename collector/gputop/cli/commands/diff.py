"""`gputop diff`: what changed from one trace to another."""

import argparse
from pathlib import Path

from gputop.analysis.diff import diff
from gputop.base.units import UNKNOWN, format_count
from gputop.cli.commands.capture.results import to_ascii
from gputop.cli.output import print_json
from gputop.cli.read_traces import read_with_progress
from gputop.errors.failure import GputopError
from gputop.model.combined import combined
from gputop.model.diff import (
    Change,
    Diff,
    DurationStats,
    Verdict,
)
from gputop.model.trace import EventKind, Trace
from gputop.present.report.paragraphs import TextBlock, format_signed_us
from gputop.present.report.tables import ReportTable, TableRow, format_us
from gputop.present.text import MAX_ROWS, format_tables, format_text_blocks

_SECTION_TITLES = {
    Verdict.SLOWER: "Slower",
    Verdict.FASTER: "Faster",
    Verdict.MORE_CALLS: "Called more often",
    Verdict.FEWER_CALLS: "Called less often",
    Verdict.NEW: "New",
    Verdict.MISSING: "Missing",
    Verdict.UNSURE: "Ran too seldom to judge",
}


def _load_trace(path: Path) -> Trace:
    trace = combined(read_with_progress([path]))
    if not (trace.kind == EventKind.KERNEL).any():
        raise GputopError("nothing_to_compare", path=path)
    return trace


def _format_measure(measure: DurationStats | None) -> str:
    if measure is None:
        return UNKNOWN
    return format_us(measure.mean_us) + f" ±{format_us(measure.stddev_us)}" * (
        measure.stddev_us is not None
    )


def _format_relative_change(change: Change) -> str:
    before = change.before.mean_us if change.before and change.after else 0
    return f"{change.change_us / before:+.1%}" if before else ""


def _change_row(change: Change, ascii_only: bool) -> TableRow:
    sides = change.before, change.after
    calls = " → ".join(dict.fromkeys(f"{side.calls or 0:g}" for side in sides if side))
    cells = (
        format_signed_us(change.change_us),
        _format_relative_change(change),
        *map(_format_measure, sides),
        calls,
        change.name,
    )
    # Before the columns are measured, since some signs are wider in ASCII.
    return TableRow(tuple(map(to_ascii, cells)) if ascii_only else cells)


def _format_summary(title: str, change: Change) -> str:
    verdict = (
        "within the noise"
        if change.verdict == Verdict.SAME
        else _format_relative_change(change) or change.verdict
    )
    sides = f"{_format_measure(change.before)} → {_format_measure(change.after)}"
    return f"{title}: {sides}  {format_signed_us(change.change_us)}, {verdict}"


def format_diff(result: Diff, everything: bool, ascii_only: bool = False) -> str:
    lines = []
    if result.step and result.idle:
        lines += [_format_summary("Step", result.step), _format_summary("Idle", result.idle), ""]
    lines += format_text_blocks([TextBlock("Warnings", result.warnings)] * bool(result.warnings))
    head = "CHANGE", "", "BEFORE", "AFTER", "CALLS", "KERNEL"
    sections = _SECTION_TITLES | ({Verdict.SAME: "Within the noise"} if everything else {})
    tables = [
        ReportTable(
            title,
            head,
            [_change_row(c, ascii_only) for c in result.kernels if c.verdict == verdict],
            f"per {result.per}",
        )
        for verdict, title in sections.items()
    ]
    lines += format_tables(tables, None if everything else MAX_ROWS, "--all lists them")
    same = sum(change.verdict == Verdict.SAME for change in result.kernels)
    lines.append(
        f"Within the noise: {same:,} of {format_count(len(result.kernels), 'kernel')}. "
        f"± is the standard deviation between {result.per}s."
    )
    return "\n".join(lines)


def run(options: argparse.Namespace) -> int:
    result = diff(_load_trace(options.before), _load_trace(options.after))
    if options.json:
        print_json(result)
    else:
        text = format_diff(result, options.all, options.ascii)
        print(to_ascii(text) if options.ascii else text)
    return 0
