"""Lays out the difference between two traces as plain text."""

from gputop.base.units import UNKNOWN, format_count
from gputop.model.diff import Change, ChangeVerdict, Diff, DurationStats
from gputop.present.ascii import to_ascii
from gputop.present.blocks import ReportTable, TableRow, TextBlock
from gputop.present.layout.text import MAX_ROWS, format_blocks
from gputop.present.units import format_signed_us, format_us

_HEADINGS = ("CHANGE", "", "BEFORE", "AFTER", "CALLS", "KERNEL")
_SECTION_TITLES = {
    ChangeVerdict.SLOWER: "Slower",
    ChangeVerdict.FASTER: "Faster",
    ChangeVerdict.MORE_CALLS: "Called more often",
    ChangeVerdict.FEWER_CALLS: "Called less often",
    ChangeVerdict.NEW: "New",
    ChangeVerdict.MISSING: "Missing",
    ChangeVerdict.UNSURE: "Ran too seldom to judge",
}


def _format_stats(stats: DurationStats | None) -> str:
    if stats is None:
        return UNKNOWN
    spread = "" if stats.stddev_us is None else f" ±{format_us(stats.stddev_us)}"
    return format_us(stats.mean_us) + spread


def _format_relative_change(change: Change) -> str:
    before = change.before.mean_us if change.before and change.after else 0
    return f"{change.change_us / before:+.1%}" if before else ""


def _change_row(change: Change, ascii_only: bool) -> TableRow:
    sides = change.before, change.after
    calls = " → ".join(dict.fromkeys(f"{side.calls or 0:g}" for side in sides if side))
    cells = (
        format_signed_us(change.change_us),
        _format_relative_change(change),
        *map(_format_stats, sides),
        calls,
        change.name,
    )
    # Before the columns are measured, since some signs are wider in ASCII.
    return TableRow(tuple(map(to_ascii, cells)) if ascii_only else cells)


def _format_summary(title: str, change: Change) -> str:
    if change.verdict == ChangeVerdict.SAME:
        verdict = "within the noise"
    else:
        verdict = _format_relative_change(change) or change.verdict
    sides = f"{_format_stats(change.before)} → {_format_stats(change.after)}"
    return f"{title}: {sides}  {format_signed_us(change.change_us)}, {verdict}"


def format_diff(result: Diff, show_all: bool, ascii_only: bool) -> str:
    lines = []
    if result.step and result.idle:
        lines += [_format_summary("Step", result.step), _format_summary("Idle", result.idle), ""]
    if result.warnings:
        lines += format_blocks([TextBlock("Warnings", result.warnings)])
    sections = _SECTION_TITLES | ({ChangeVerdict.SAME: "Within the noise"} if show_all else {})
    for verdict, title in sections.items():
        rows = [_change_row(c, ascii_only) for c in result.kernels if c.verdict == verdict]
        table = ReportTable(title, _HEADINGS, rows, f"per {result.per}")
        lines += format_blocks([table], None if show_all else MAX_ROWS, "--all lists them")
    same = sum(change.verdict == ChangeVerdict.SAME for change in result.kernels)
    lines.append(
        f"Within the noise: {same:,} of {format_count(len(result.kernels), 'kernel')}. "
        f"± is the standard deviation between {result.per}s."
    )
    return "\n".join(lines)
