"""A report's lists as tables, for the TUI's tabs and for plain output alike."""

from collections.abc import Sequence

from gputop.analysis.gpu.launches import LONG_DELAY_NS, SLOW_CALL_NS
from gputop.base.units import format_bytes, format_count, format_ns
from gputop.model.report import CriticalPath, GraphSummary, KernelTotal, Report, ScopeTotal
from gputop.present.blocks import ReportTable, TableRow
from gputop.present.units import format_number, format_share, format_us

_MAX_CRITICAL_KERNELS = 5


def _row(*cells: str, at_us: float | None = None, priority: float = 0) -> TableRow:
    return TableRow(cells, at_us, priority)


def _shares(total: float, *parts: float | None) -> list[str]:
    return [format_share(part, total) for part in parts]


def totals_table(title: str, name_heading: str, totals: Sequence[KernelTotal]) -> ReportTable:
    rows = []
    for total in totals:
        sums = format_share(total.share_pct), format_us(total.total_us), f"{total.calls:,}"
        per_call = map(format_us, (total.mean_us, total.median_us, total.p99_us))
        rows.append(_row(*sums, *per_call, total.name))
    headings = "SHARE", "TOTAL", "CALLS", "MEAN", "MEDIAN", "P99", name_heading
    return ReportTable(title, headings, rows)


def kernel_tables(report: Report) -> list[ReportTable]:
    return [totals_table("Kernels", "KERNEL", report.kernels)]


def _node_tables(name: str, graph: GraphSummary, top_count: int) -> list[ReportTable]:
    rows = []
    for number, node in enumerate(graph.nodes, 1):
        values = format_share(node.share_pct), format_us(node.mean_us), format_us(node.gap_us)
        rows.append(_row(str(number), *values, node.name, at_us=node.at_us, priority=node.mean_us))
    headings = "#", "SHARE", "MEAN", "GAP BEFORE", "NODE"
    launches = format_count(graph.launches, "launch", "launches")
    table = ReportTable(name, headings, rows, f"{format_count(len(rows), 'node')}, {launches}")
    if not 0 < 2 * top_count < len(rows):
        return [table]
    top = sorted(rows, key=lambda row: -row.priority)[:top_count]
    return [ReportTable(f"Costliest nodes of {name[0].lower()}{name[1:]}", headings, top), table]


def graph_tables(report: Report, top_count: int = 0) -> list[ReportTable]:
    """Return a table of the graphs, then each one's nodes, after its `top_count` costliest."""
    if not report.graphs:
        return []
    rows, node_tables = [], []
    for graph in report.graphs:
        name = f"Graph {graph.id}" + (f" on {graph.label}" if len(report.devices) > 1 else "")
        sums = format_share(graph.share_pct), format_us(graph.total_us), f"{graph.launches:,}"
        per_launch = format_us(graph.launch_us), f"{len(graph.nodes):,}"
        rows.append(_row(*sums, *per_launch, name, at_us=graph.nodes[0].at_us))
        node_tables += _node_tables(name, graph, top_count)
    total_us = report.eager_us + sum(graph.total_us for graph in report.graphs)
    eager = format_share(report.eager_us, total_us), format_us(report.eager_us)
    rows.append(_row(*eager, "", "", "", "Eager work", priority=1))
    headings = "SHARE", "TOTAL", "LAUNCHES", "EACH", "NODES", "WORK"
    return [ReportTable("GPU time by graph", headings, rows), *node_tables]


def _work_kind_table(report: Report) -> ReportTable:
    rows = []
    for gpu in report.devices:
        times = gpu.compute_us, gpu.communication_us, gpu.memory_us, gpu.idle_us
        shares = *_shares(gpu.span_us, *times), format_share(gpu.overlap_pct)
        rows.append(_row(format_us(gpu.span_us), *shares, gpu.label))
    headings = "SPAN", "COMPUTE", "COMM", "MEMORY", "IDLE", "OVERLAP", "GPU"
    communicates = any(gpu.communication_total_us for gpu in report.devices)
    subtitle = "overlap is the communication that compute hides" if communicates else ""
    return ReportTable("Time by kind", headings, rows, subtitle)


def _idle_cause_table(report: Report) -> ReportTable:
    rows = []
    for gpu in report.devices:
        idle = gpu.idle
        known = idle.host_wait_us, idle.launch_us, idle.kernel_wait_us, idle.other_us
        shares = _shares(gpu.idle_us, *known, idle.unknown_us)
        rows.append(_row(format_us(gpu.idle_us), *shares, gpu.label))
    headings = "IDLE", "HOST", "LAUNCH", "NEXT KERNEL", "OTHER", "UNKNOWN", "GPU"
    subtitle = "" if report.launches else "no launch calls were recorded"
    return ReportTable("Idle time by cause", headings, rows, subtitle)


def rank_table(report: Report) -> ReportTable:
    """Return a row for each rank. Those that delay the others, then the slowest, have priority."""
    delays = {rank.label: rank.delayed_us for rank in report.ranks}
    rows = []
    for gpu in report.devices:
        label, delay_us = gpu.label, delays.get(gpu.label)
        if gpu.host and not label.startswith(gpu.host):
            label += f" on {gpu.host}"
        step = format_us(gpu.step_us), format_number(gpu.step_count)
        shares = _shares(gpu.span_us, gpu.compute_us, gpu.communication_us, gpu.idle_us)
        priority = (delay_us or 0) + (gpu.step_us or 0) / 1e6
        rows.append(_row(*step, *shares, format_us(delay_us), label, priority=priority))
    headings = "STEP", "STEPS", "COMPUTE", "EXPOSED COMM", "IDLE", "DELAYED OTHERS", "RANK"
    return ReportTable("Ranks", headings, rows)


def _rank_wait_table(report: Report) -> ReportTable:
    rows = []
    for rank in sorted(report.ranks, key=lambda rank: -rank.delayed_us):
        came_last = f"{rank.last_count:,} of {rank.collective_count:,}"
        values = format_us(rank.delayed_us), came_last, format_us(rank.waited_us)
        rows.append(_row(*values, rank.label, at_us=rank.at_us))
    headings = "DELAYED OTHERS", "CAME LAST", "WAITED", "RANK"
    return ReportTable("Ranks in collectives", headings, rows)


def _critical_path_tables(path: CriticalPath | None) -> list[ReportTable]:
    if not path:
        return []
    times = path.compute_us, path.communication_us, path.memory_us, path.host_us, path.launch_us
    split = _row(format_us(path.total_us), *_shares(path.total_us, *times, path.gap_us), path.label)
    headings = "LENGTH", "COMPUTE", "COMM", "MEMORY", "HOST", "LAUNCH", "GAPS", "GPU"
    kernels = [
        _row(format_share(k.total_us, path.total_us), format_us(k.total_us), f"{k.calls:,}", k.name)
        for k in path.kernels[:_MAX_CRITICAL_KERNELS]
        if k.total_us * 1000 >= path.total_us
    ]
    return [
        ReportTable("Critical path", headings, [split]),
        ReportTable("On the critical path", ("SHARE", "TOTAL", "CALLS", "KERNEL"), kernels),
    ]


def _launch_tables(report: Report) -> list[ReportTable]:
    if not (stats := report.launches):
        return []
    call = format_us(stats.call_median_us), format_us(stats.call_p99_us)
    delay = format_us(stats.delay_median_us), format_us(stats.delay_p99_us)
    slow = f"{stats.slow_call_count:,} over {format_ns(SLOW_CALL_NS)}"
    late = f"{stats.long_delay_count:,} over {format_ns(LONG_DELAY_NS)}"
    rows = [
        _row(*call, slow, "the call on the host"),
        _row(*delay, late, "from then to the start on the GPU"),
    ]
    counts = f"{stats.count:,}, of which {stats.short_kernel_count:,} took longer than their kernel"
    queues = []
    for queue in sorted(report.queues, key=lambda queue: -queue.mean_depth):
        values = f"{queue.mean_depth:,.1f}", f"{queue.max_depth:,}", format_us(queue.full_us)
        queues.append(_row(*values, f"{queue.label} stream {queue.stream}"))
    return [
        ReportTable("Launches", ("MEDIAN", "P99", "SLOW", "PART"), rows, counts),
        ReportTable("Queue depth", ("MEAN", "MOST", "FULL FOR", "STREAM"), queues),
    ]


def _copy_table(report: Report) -> ReportTable:
    rows = []
    for copy in report.copies:
        sums = format_us(copy.total_us), f"{copy.calls:,}", format_bytes(copy.bytes)
        rates = format_number(copy.gb_per_s, ",.1f"), format_number(copy.peak_gb_per_s, ",.1f")
        rows.append(_row(*sums, *rates, copy.name))
    return ReportTable("Copies", ("TOTAL", "CALLS", "SIZE", "GB/S", "PEAK", "KIND"), rows)


def time_tables(report: Report) -> list[ReportTable]:
    """Return the tables of where the GPUs' time went."""
    processes = {(gpu.host, gpu.rank, gpu.pid) for gpu in report.devices}
    return [
        *([rank_table(report)] if len(processes) > 1 else []),
        _work_kind_table(report),
        _idle_cause_table(report),
        _rank_wait_table(report),
        totals_table("Collectives", "COLLECTIVE", report.collectives),
        *_critical_path_tables(report.critical_path),
        *_launch_tables(report),
        _copy_table(report),
    ]


def _scope_table(title: str, name_heading: str, scopes: list[ScopeTotal]) -> ReportTable:
    rows = []
    for scope in scopes:
        times = map(format_us, (scope.gpu_us, scope.self_gpu_us, scope.host_us))
        counts = f"{scope.calls:,}", format_number(scope.launch_count)
        rows.append(_row(*times, *counts, scope.name, at_us=scope.at_us))
    return ReportTable(title, ("GPU", "SELF GPU", "HOST", "CALLS", "LAUNCHES", name_heading), rows)


def operator_table(report: Report) -> ReportTable:
    """Return the operators that were timed on the host. The tables of source have the others."""
    timed = [operator for operator in report.operators if operator.host_us is not None]
    return _scope_table("Operators", "OPERATOR", timed)


def _sequence_table(report: Report) -> ReportTable:
    rows = []
    for sequence in report.sequences:
        times = format_us(sequence.gpu_us), format_us(sequence.host_us)
        counts = f"{sequence.calls:,}", f"{len(sequence.kernels):,}"
        rows.append(_row(*times, *counts, sequence.operator, at_us=sequence.at_us))
    headings = "GPU", "HOST", "CALLS", "KERNELS", "OPERATOR"
    return ReportTable("Repeated kernel sequences", headings, rows)


def host_tables(report: Report) -> list[ReportTable]:
    return [
        _scope_table("Annotations and NVTX ranges", "ANNOTATION", report.annotations),
        operator_table(report),
        _sequence_table(report),
        totals_table("Runtime and driver calls", "CALL", report.api_calls),
    ]
