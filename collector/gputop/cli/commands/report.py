"""`gputop report`: the analysis of trace files."""

import argparse

from gputop.analysis.report import analyse
from gputop.cli.commands.capture.results import to_ascii
from gputop.cli.output import print_json
from gputop.cli.read_traces import read_with_progress
from gputop.model.combined import combined
from gputop.model.report import Report
from gputop.model.trace import Trace
from gputop.present.report import tables
from gputop.present.report.counters import counter_blocks
from gputop.present.report.headline import describe_trace, headline_facts
from gputop.present.report.paragraphs import text_blocks
from gputop.present.text import (
    FLOPS_HINT,
    MAX_COUNTER_ROWS,
    MAX_ROWS,
    format_blocks,
    format_tables,
    format_text_blocks,
)

_MAX_GRAPH_TABLES = 3
_MAX_COUNTER_TABLES = 3


def format_report(trace: Trace, report: Report, everything: bool) -> str:
    graphs, counters = tables.graph_tables(report), counter_blocks(report, FLOPS_HINT)
    shown = [
        *tables.kernel_tables(report),
        *(graphs if everything else graphs[: 1 + _MAX_GRAPH_TABLES]),
        *tables.time_tables(report),
        *tables.host_tables(report),
    ]
    if not everything and not report.counter_summary:  # Kineto's have a table for each counter
        lesser = tables.counter_tables(report)[_MAX_COUNTER_TABLES:]
        counters = [block for block in counters if block not in lesser]
    lines = ["  ".join(describe_trace(trace)), "  ".join(headline_facts(trace.info, report)), ""]
    lines += format_text_blocks(text_blocks(report, "Record for longer."))
    rows = MAX_COUNTER_ROWS if report.counter_summary else MAX_ROWS
    lines += format_blocks(counters, None if everything else rows, "--all lists them")
    lines += format_tables(shown, None if everything else MAX_ROWS, "--all lists them")
    return "\n".join(lines).rstrip()


def run(options: argparse.Namespace) -> int:
    trace = combined(read_with_progress(options.files))
    report = analyse(trace)
    if options.json:
        print_json(report)
    else:
        text = format_report(trace, report, options.all)
        print(to_ascii(text) if options.ascii else text)
    return 0
