"""Lays out a report as plain text: in full for a file, and in brief after a capture."""

from collections.abc import Sequence

from gputop.model.capture import CaptureInfo
from gputop.model.report import Report
from gputop.model.trace import Trace
from gputop.present.blocks import ReportBlock
from gputop.present.layout.text import MAX_ROWS, format_blocks
from gputop.present.report import source, tables
from gputop.present.report.categories import category_table
from gputop.present.report.counters import counter_blocks
from gputop.present.report.headline import describe_trace, headline_facts
from gputop.present.report.paragraphs import text_blocks, warning_blocks
from gputop.present.report.phases import phase_summary

_MAX_GRAPH_TABLES = 3
_MAX_KINETO_TABLES = 3
_MAX_COUNTER_ROWS = 26
_MAX_BRIEF_ROWS = 5
_MAX_LONE_ROWS = 40


def _format_heading(trace: Trace, report: Report) -> list[str]:
    return ["  ".join(describe_trace(trace)), "  ".join(headline_facts(trace.info, report)), ""]


def format_report(trace: Trace, report: Report, show_all: bool) -> str:
    graphs = tables.graph_tables(report)
    shown = [
        *source.source_tables(report, show_all),
        *tables.kernel_tables(report),
        *(graphs if show_all else graphs[: 1 + _MAX_GRAPH_TABLES]),
        *tables.time_tables(report),
        *tables.host_tables(report),
    ]
    counters = counter_blocks(report, max_kineto_tables=None if show_all else _MAX_KINETO_TABLES)
    lines = _format_heading(trace, report)
    lines += format_blocks([category_table(report), *phase_summary(report)])
    lines += format_blocks(text_blocks(report, "Record for longer."))
    counter_rows = _MAX_COUNTER_ROWS if report.counter_summary else MAX_ROWS
    lines += format_blocks(counters, None if show_all else counter_rows, "--all lists them")
    lines += format_blocks(shown, None if show_all else MAX_ROWS, "--all lists them")
    return "\n".join(lines).rstrip()


def format_part(trace: Trace, report: Report, part: Sequence[ReportBlock], show_all: bool) -> str:
    """Return the head of the report, its warnings, and one part of it at length."""
    lines = _format_heading(trace, report)
    lines += format_blocks(warning_blocks(report))
    lines += format_blocks(part, None if show_all else _MAX_LONE_ROWS, "--all lists them")
    return "\n".join(lines).rstrip()


def format_brief_report(info: CaptureInfo, report: Report, longer_hint: str) -> list[str]:
    """Return the main tables and the findings. `longer_hint` says how to record for longer."""
    calls = ("Runtime calls", "RUNTIME CALL") if info.via else ("Driver calls", "DRIVER CALL")
    ranges = ("Annotations", "ANNOTATION") if info.via else ("Ranges", "RANGE")
    host_tables = [
        source.module_table(report),
        source.shape_table(report),
        tables.operator_table(report),
        tables.totals_table(*calls, report.api_calls),
        tables.totals_table(*ranges, report.ranges),
    ]
    counters = counter_blocks(report, with_errors=False)
    # The findings come last, where a terminal still shows them.
    paragraphs = sorted(text_blocks(report, longer_hint), key=lambda block: bool(block.finding))
    return [
        "  ".join(headline_facts(info, report)),
        "",
        *format_blocks([category_table(report), *phase_summary(report)]),
        *format_blocks(tables.kernel_tables(report), MAX_ROWS, "--json lists all"),
        *format_blocks([source.line_table(report)], MAX_ROWS, "--json lists all"),
        *format_blocks(host_tables, _MAX_BRIEF_ROWS, "--json lists all"),
        *format_blocks(paragraphs),
        *format_blocks(counters, _MAX_COUNTER_ROWS, "--json lists all"),
    ]
