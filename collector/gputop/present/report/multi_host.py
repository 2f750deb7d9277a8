"""The report on a capture across hosts, in words."""

import os
from pathlib import Path
from shlex import quote

from gputop.base.text import safe_text
from gputop.base.units import SECOND, format_count, format_ns
from gputop.model.capture import suggest_longer_window
from gputop.model.multi_host import CaptureIndex, RankEntry
from gputop.model.report import Report
from gputop.present.report.paragraphs import TextBlock, text_blocks
from gputop.present.report.tables import format_us, rank_table
from gputop.present.text import format_tables, format_text_blocks

_MAX_RANK_ROWS, _MAX_NAMES_LISTED = 16, 8
_LATE_START_US = 50_000
_MAX_CLOCK_OFFSET_US = 1000


def join_names(names: list[str]) -> str:
    return ", ".join(names[:_MAX_NAMES_LISTED]) + f" and {len(names) - _MAX_NAMES_LISTED} more" * (
        len(names) > _MAX_NAMES_LISTED
    )


def find_straggler(report: Report) -> str | None:
    return next((each.label for each in report.findings if each.kind == "straggler"), None)


def _describe_timing(index: CaptureIndex) -> TextBlock:
    lines = []
    if late := [c for c in index.captures if (c.start_delay_us or 0) > _LATE_START_US]:
        names = join_names([f"{c.label} by {format_us(c.start_delay_us)}" for c in late])
        lines.append(f"Late, and so not of quite the same steps: {names}.")
    if off := [
        f"{h.host} is {format_us(abs(offset))} {'ahead' if offset > 0 else 'behind'}"
        for h in index.hosts
        if abs(offset := h.clock_offset_us or 0) > _MAX_CLOCK_OFFSET_US + (h.clock_error_us or 0)
    ]:
        lines.append(f"Of this machine's clock, {join_names(off)}. That is allowed for.")
    saved = {capture.host for capture in index.captures if capture.file}
    if unread := [h.host for h in index.hosts if h.clock_offset_us is None and h.host in saved]:
        lines.append(f"The clock of {join_names(unread)} could not be read, and is taken as right.")
    if sum(bool(capture.file) for capture in index.captures) == 1:
        return TextBlock("Only one rank was captured", lines)
    if index.start_spread_us is None:
        return TextBlock("Every rank was asked for the same iterations", lines)
    return TextBlock(f"The windows began within {format_us(index.start_spread_us)}", lines)


def format_multi_host_report(
    index: CaptureIndex, report: Report, traced: list[RankEntry], duration_ns: int, folder: Path
) -> str:
    """`traced` are the ranks that the report covers, saved or not."""
    known = sum(capture.pid is not None for capture in index.captures)
    hosts = {capture.host for capture in traced}
    title = (
        f"Job {index.job}  " * bool(index.job)
        + f"{len(traced)} of " * (known > len(traced))
        + f"{format_count(known, 'rank')} on "
        + f"{len(hosts)} of " * (len(hosts) < len(index.hosts))
        + format_count(len(index.hosts), "host")
        + f"  {format_ns(duration_ns)}" * bool(index.window_s)
        + f"  {format_count(report.kernel_count, 'kernel')}"
    )
    more = f"For a longer window, add -d {suggest_longer_window(duration_ns) // SECOND}s"
    told = text_blocks(report, more)
    if missing := [capture.label for capture in index.captures if capture.error]:
        unknown = "The figures leave them out, and a straggler may be among them."
        told.insert(0, TextBlock(f"Not captured: {join_names(missing)}", [unknown]))
    elif len(traced) > 1 and find_straggler(report) is None:
        why = "No rank keeps the others waiting much more than they keep it."
        unseen = "The ranks recorded no collective in common, so no waiting can be seen."
        told.insert(0, TextBlock("No straggler", [why if report.ranks else unseen]))
    lines = [title, "", *format_tables([rank_table(report)], _MAX_RANK_ROWS, "--json lists all")]
    if tasks := [f"{c.task} is {c.host} pid {c.pid}" for c in index.captures if c.task and c.file]:
        told.append(TextBlock("Tasks", [f"{join_names(tasks)}."]))
    lines += format_text_blocks([*told, _describe_timing(index)])
    if any(capture.file for capture in index.captures):
        path = quote(safe_text(os.path.abspath(folder)))
        lines.append(f"Saved. For the timeline: gputop view {path}")
    return "\n".join(lines)
