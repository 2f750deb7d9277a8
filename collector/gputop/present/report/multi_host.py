"""The report on a capture across hosts, in words."""

import os
from pathlib import Path
from shlex import quote

from gputop.base.text import safe_text
from gputop.base.units import SECOND, counted, duration
from gputop.model.capture import longer_window
from gputop.model.multi_host import GatheredRank, Gathering
from gputop.model.report import Report
from gputop.present.report.paragraphs import Passage, passages
from gputop.present.report.tables import rank_table, time
from gputop.present.text import passage_lines, table_lines

_RANKS_SHOWN, _NAMED = 16, 8
_LATE_US = 50_000
_CLOCK_OFF_US = 1000


def listed(names: list[str]) -> str:
    return ", ".join(names[:_NAMED]) + f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)


def straggler_of(report: Report) -> str | None:
    return next((each.label for each in report.findings if each.kind == "straggler"), None)


def _timing(index: Gathering) -> Passage:
    lines = []
    if late := [c for c in index.captures if (c.start_delay_us or 0) > _LATE_US]:
        names = listed([f"{c.label} by {time(c.start_delay_us)}" for c in late])
        lines.append(f"Late, and so not of quite the same steps: {names}.")
    if off := [
        f"{h.host} is {time(abs(offset))} {'ahead' if offset > 0 else 'behind'}"
        for h in index.hosts
        if abs(offset := h.clock_offset_us or 0) > _CLOCK_OFF_US + (h.clock_error_us or 0)
    ]:
        lines.append(f"Of this machine's clock, {listed(off)}. That is allowed for.")
    saved = {capture.host for capture in index.captures if capture.file}
    if unread := [h.host for h in index.hosts if h.clock_offset_us is None and h.host in saved]:
        lines.append(f"The clock of {listed(unread)} could not be read, and is taken as right.")
    if sum(bool(capture.file) for capture in index.captures) == 1:
        return Passage("Only one rank was captured", lines)
    if index.start_spread_us is None:
        return Passage("Every rank was asked for the same iterations", lines)
    return Passage(f"The windows began within {time(index.start_spread_us)}", lines)


def as_text(
    index: Gathering, report: Report, traced: list[GatheredRank], duration_ns: int, folder: Path
) -> str:
    """`traced` are the ranks that the report covers, saved or not."""
    known = sum(capture.pid is not None for capture in index.captures)
    hosts = {capture.host for capture in traced}
    title = (
        f"Job {index.job}  " * bool(index.job)
        + f"{len(traced)} of " * (known > len(traced))
        + f"{counted(known, 'rank')} on "
        + f"{len(hosts)} of " * (len(hosts) < len(index.hosts))
        + counted(len(index.hosts), "host")
        + f"  {duration(duration_ns)}" * bool(index.window_s)
        + f"  {counted(report.kernel_count, 'kernel')}"
    )
    more = f"For a longer window, add -d {longer_window(duration_ns) // SECOND}s"
    told = passages(report, more)
    if missing := [capture.label for capture in index.captures if capture.error]:
        unknown = "The figures leave them out, and a straggler may be among them."
        told.insert(0, Passage(f"Not captured: {listed(missing)}", [unknown]))
    elif len(traced) > 1 and straggler_of(report) is None:
        why = "No rank keeps the others waiting much more than they keep it."
        unseen = "The ranks recorded no collective in common, so no waiting can be seen."
        told.insert(0, Passage("No straggler", [why if report.ranks else unseen]))
    lines = [title, "", *table_lines([rank_table(report)], _RANKS_SHOWN, "--json lists all")]
    if tasks := [f"{c.task} is {c.host} pid {c.pid}" for c in index.captures if c.task and c.file]:
        told.append(Passage("Tasks", [f"{listed(tasks)}."]))
    lines += passage_lines([*told, _timing(index)])
    if any(capture.file for capture in index.captures):
        path = quote(safe_text(os.path.abspath(folder)))
        lines.append(f"Saved. For the timeline: gputop view {path}")
    return "\n".join(lines)
