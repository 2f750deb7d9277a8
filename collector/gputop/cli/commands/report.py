"""`gputop report`: the analysis of trace files."""

import argparse

from gputop.analysis.report import analyse
from gputop.cli.commands.capture.results import in_ascii
from gputop.cli.output import print_json
from gputop.cli.read_traces import read_with_progress
from gputop.model.combined import combined
from gputop.model.report import Report
from gputop.model.trace import Trace
from gputop.present.report import tables
from gputop.present.report.counters import counter_blocks
from gputop.present.report.headline import headline, subject
from gputop.present.report.paragraphs import passages
from gputop.present.text import (
    COUNTER_ROWS_SHOWN,
    FOR_FLOPS,
    ROWS_SHOWN,
    block_lines,
    passage_lines,
    table_lines,
)

_GRAPHS_SHOWN = 3
_COUNTERS_SHOWN = 3


def as_text(trace: Trace, report: Report, everything: bool) -> str:
    graphs, counters = tables.graph_tables(report), counter_blocks(report, FOR_FLOPS)
    shown = [
        *tables.kernel_tables(report),
        *(graphs if everything else graphs[: 1 + _GRAPHS_SHOWN]),
        *tables.time_tables(report),
        *tables.host_tables(report),
    ]
    if not everything and not report.counter_summary:  # Kineto's have a table for each counter
        lesser = tables.counter_tables(report)[_COUNTERS_SHOWN:]
        counters = [block for block in counters if block not in lesser]
    lines = ["  ".join(subject(trace)), "  ".join(headline(trace.info, report)), ""]
    lines += passage_lines(passages(report, "Record for longer."))
    rows = COUNTER_ROWS_SHOWN if report.counter_summary else ROWS_SHOWN
    lines += block_lines(counters, None if everything else rows, "--all lists them")
    lines += table_lines(shown, None if everything else ROWS_SHOWN, "--all lists them")
    return "\n".join(lines).rstrip()


def run(options: argparse.Namespace) -> int:
    trace = combined(read_with_progress(options.files))
    report = analyse(trace)
    if options.json:
        print_json(report)
    else:
        text = as_text(trace, report, options.all)
        print(in_ascii(text) if options.ascii else text)
    return 0
