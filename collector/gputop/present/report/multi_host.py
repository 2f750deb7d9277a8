"""The report on a capture across hosts, in words."""

import os
from pathlib import Path
from shlex import quote

from gputop.base.text import join_names, safe_text
from gputop.base.units import SECOND, format_count, format_ns
from gputop.model.multi_host import CaptureIndex, RankEntry
from gputop.model.report import Report
from gputop.present.blocks import ReportBlock, TextBlock
from gputop.present.capture_text import suggest_longer_window
from gputop.present.layout.text import format_blocks
from gputop.present.report.categories import category_table
from gputop.present.report.paragraphs import text_blocks
from gputop.present.report.tables import rank_table
from gputop.present.units import format_us

_MAX_RANK_ROWS = 16
_LATE_START_US = 50_000
_MAX_CLOCK_OFFSET_US = 1000


def straggler_label(report: Report) -> str | None:
    """Return the label of the rank that the others wait for, if there is one."""
    return next((finding.label for finding in report.findings if finding.kind == "straggler"), None)


def _describe_timing(index: CaptureIndex) -> TextBlock:
    lines = []
    if late := [c for c in index.captures if (c.start_delay_us or 0) > _LATE_START_US]:
        names = join_names([f"{c.label} by {format_us(c.start_delay_us)}" for c in late])
        lines.append(f"Late, and so not of quite the same steps: {names}.")
    if skewed := [
        f"{h.host} is {format_us(abs(offset))} {'ahead' if offset > 0 else 'behind'}"
        for h in index.hosts
        if abs(offset := h.clock_offset_us or 0) > _MAX_CLOCK_OFFSET_US + (h.clock_error_us or 0)
    ]:
        lines.append(f"Of this machine's clock, {join_names(skewed)}. That is allowed for.")
    saved = {capture.host for capture in index.captures if capture.file}
    if unread := [h.host for h in index.hosts if h.clock_offset_us is None and h.host in saved]:
        lines.append(f"The clock of {join_names(unread)} could not be read, and is taken as right.")
    if sum(bool(capture.file) for capture in index.captures) == 1:
        return TextBlock("Only one rank was captured", lines)
    if index.start_spread_us is None:
        return TextBlock("Every rank was asked for the same iterations", lines)
    return TextBlock(f"The windows began within {format_us(index.start_spread_us)}", lines)


def _format_part_of(part: int, total: int, noun: str) -> str:
    return f"{part} of {format_count(total, noun)}" if part < total else format_count(total, noun)


def format_multi_host_report(
    index: CaptureIndex, report: Report, traced: list[RankEntry], folder: Path
) -> str:
    """Return the whole report as text. `traced` are the ranks that it covers, saved or not."""
    ranks = _format_part_of(len(traced), sum(c.pid is not None for c in index.captures), "rank")
    hosts = _format_part_of(len({rank.host for rank in traced}), len(index.hosts), "host")
    title = [f"Job {index.job}"] if index.job else []
    title.append(f"{ranks} on {hosts}")
    duration_ns = round((index.window_s or 0) * SECOND)
    if duration_ns:
        title.append(format_ns(duration_ns))
    title.append(format_count(report.kernel_count, "kernel"))

    blocks: list[ReportBlock] = [category_table(report), rank_table(report)]
    if missing := [capture.label for capture in index.captures if capture.error]:
        caveat = "The figures leave them out, and a straggler may be among them."
        blocks.append(TextBlock(f"Not captured: {join_names(missing)}", [caveat]))
    elif len(traced) > 1 and straggler_label(report) is None:
        even = "No rank keeps the others waiting much more than they keep it."
        unknown = "The ranks recorded no collective in common, so no waiting can be seen."
        blocks.append(TextBlock("No straggler", [even if report.ranks else unknown]))
    longer_s = suggest_longer_window(duration_ns) // SECOND
    blocks += text_blocks(report, f"For a longer window, add -d {longer_s}s")
    if tasks := [f"{c.task} is {c.host} pid {c.pid}" for c in index.captures if c.task and c.file]:
        blocks.append(TextBlock("Tasks", [f"{join_names(tasks)}."]))
    blocks.append(_describe_timing(index))

    lines = ["  ".join(title), "", *format_blocks(blocks, _MAX_RANK_ROWS, "--json lists all")]
    if any(capture.file for capture in index.captures):
        path = quote(safe_text(os.path.abspath(folder)))
        lines.append(f"Saved. For the timeline: gputop view {path}")
    return "\n".join(lines)
