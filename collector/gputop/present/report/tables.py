"""A report's lists as tables of text, for the terminal's tabs and for plain output alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gputop.analysis.gpu.launches import LONG_DELAY_NS, SLOW_CALL_NS
from gputop.base.units import UNKNOWN, format_bytes, format_count, format_ns, format_pct_of
from gputop.model.report import CriticalPath, GraphSummary, KernelTotal, Report, ScopeTotal


class TableRow(NamedTuple):
    """The last cell is a name. `weight` says which rows a shortened table keeps."""

    cells: tuple[str, ...]
    at_us: float | None = None
    weight: float = 0


@dataclass(frozen=True)
class ReportTable:
    title: str
    head: tuple[str, ...]
    rows: list[TableRow]
    remark: str = ""


def format_us(us: float | None) -> str:
    return UNKNOWN if us is None else format_ns(us * 1000)


def format_share_or_dash(us: float | None, whole_us: float) -> str:
    return UNKNOWN if us is None else format_pct_of(us, whole_us)


def _format_number(value: float | None, form: str = ",.0f") -> str:
    return UNKNOWN if value is None else format(value, form)


def totals_table(title: str, noun: str, totals: Sequence[KernelTotal]) -> ReportTable:
    rows = [
        (
            format_share_or_dash(t.share_pct, 100),
            format_us(t.total_us),
            f"{t.calls:,}",
            *map(format_us, (t.mean_us, t.median_us, t.p99_us)),
            t.name,
        )
        for t in totals
    ]
    return ReportTable(
        title, ("SHARE", "TOTAL", "CALLS", "MEAN", "MEDIAN", "P99", noun), [*map(TableRow, rows)]
    )


def kernel_tables(report: Report) -> list[ReportTable]:
    return [totals_table("Kernels", "KERNEL", report.kernels)]


def _graph_name(graph: GraphSummary, report: Report) -> str:
    return f"Graph {graph.id}" + f" on {graph.label}" * (len(report.devices) > 1)


def _node_tables(name: str, graph: GraphSummary, costliest: int) -> list[ReportTable]:
    rows = [
        TableRow(
            (
                str(n),
                format_share_or_dash(e.share_pct, 100),
                format_us(e.mean_us),
                format_us(e.gap_us),
                e.name,
            ),
            e.at_us,
            e.mean_us,
        )
        for n, e in enumerate(graph.nodes, 1)
    ]
    head = "#", "SHARE", "MEAN", "GAP BEFORE", "NODE"
    remark = (
        f"{format_count(len(rows), 'node')}, {format_count(graph.launches, 'launch', 'launches')}"
    )
    top = sorted(rows, key=lambda row: -row.weight)[:costliest]
    first = [ReportTable(f"Costliest nodes of {name[0].lower()}{name[1:]}", head, top)]
    return first * (0 < 2 * costliest < len(rows)) + [ReportTable(name, head, rows, remark)]


def graph_tables(report: Report, costliest: int = 0) -> list[ReportTable]:
    """So many of a long graph's `costliest` nodes are listed ahead of them all."""
    if not report.graphs:
        return []
    rows, tables = [], []
    for graph in report.graphs:
        name, nodes = _graph_name(graph, report), graph.nodes
        cells = (
            format_share_or_dash(graph.share_pct, 100),
            format_us(graph.total_us),
            f"{graph.launches:,}",
        )
        rows.append(
            TableRow((*cells, format_us(graph.launch_us), f"{len(nodes):,}", name), nodes[0].at_us)
        )
        tables += _node_tables(name, graph, costliest)
    whole = (report.eager_us or 0) + sum(graph.total_us or 0 for graph in report.graphs)
    eager = (
        format_share_or_dash(report.eager_us, whole),
        format_us(report.eager_us),
        "",
        "",
        "",
        "Eager work",
    )
    head = "SHARE", "TOTAL", "LAUNCHES", "EACH", "NODES", "WORK"
    return [ReportTable("GPU time by graph", head, [*rows, TableRow(eager, weight=1)]), *tables]


def _time_breakdown_tables(report: Report) -> list[ReportTable]:
    split, idle = [], []
    for d in report.devices:
        kinds = (
            format_share_or_dash(us, d.span_us)
            for us in (d.compute_us, d.communication_us, d.memory_us, d.idle_us)
        )
        split.append(
            TableRow(
                (
                    format_us(d.span_us),
                    *kinds,
                    format_share_or_dash(d.overlap_pct, 100),
                    d.label or "",
                )
            )
        )
        if causes := d.idle:
            times = causes.host_wait_us, causes.launch_us, causes.kernel_wait_us, causes.other_us
            cells = (format_share_or_dash(us, d.idle_us or 0) for us in (*times, causes.unknown_us))
            idle.append(TableRow((format_us(d.idle_us), *cells, d.label or "")))
    talks = any(device.communication_total_us for device in report.devices)
    return [
        ReportTable(
            "Time by kind",
            ("SPAN", "COMPUTE", "COMM", "MEMORY", "IDLE", "OVERLAP", "GPU"),
            split,
            "overlap is the communication that compute hides" * talks,
        ),
        ReportTable(
            "Idle time by cause",
            ("IDLE", "HOST", "LAUNCH", "NEXT KERNEL", "OTHER", "UNKNOWN", "GPU"),
            idle,
            "" if report.launches else "no launch calls were recorded",
        ),
    ]


def rank_table(report: Report) -> ReportTable:
    """A shortened one keeps those that delay the others most, and then the longest steps."""
    delays, rows = {rank.label: rank.delayed_us for rank in report.ranks}, []
    for d in report.devices:
        kinds = (
            format_share_or_dash(us, d.span_us)
            for us in (d.compute_us, d.communication_us, d.idle_us)
        )
        delay, label = delays.get(d.label or ""), d.label or ""
        name = label + f" on {d.host}" * bool(d.host and not label.startswith(d.host))
        cells = format_us(d.step_us), _format_number(d.step_count), *kinds, format_us(delay), name
        rows.append(TableRow(cells, weight=(delay or 0) + (d.step_us or 0) / 1e6))
    head = "STEP", "STEPS", "COMPUTE", "EXPOSED COMM", "IDLE", "DELAYED OTHERS", "RANK"
    return ReportTable("Ranks", head, rows)


def _critical_path_tables(path: CriticalPath) -> list[ReportTable]:
    times = path.compute_us, path.communication_us, path.memory_us, path.host_us, path.launch_us
    cells = (format_share_or_dash(us, path.total_us) for us in (*times, path.gap_us))
    head = "LENGTH", "COMPUTE", "COMM", "MEMORY", "HOST", "LAUNCH", "GAPS", "GPU"
    rows = [
        TableRow(
            (
                format_share_or_dash(k.total_us, path.total_us),
                format_us(k.total_us),
                f"{k.calls:,}",
                k.name,
            )
        )
        for k in path.kernels[:5]
        if k.total_us * 1000 >= path.total_us
    ]
    return [
        ReportTable(
            "Critical path", head, [TableRow((format_us(path.total_us), *cells, path.label))]
        ),
        ReportTable("On the critical path", ("SHARE", "TOTAL", "CALLS", "KERNEL"), rows),
    ]


def _launch_tables(report: Report) -> list[ReportTable]:
    if not (each := report.launches):
        return []
    call = format_us(each.call_median_us), format_us(each.call_p99_us)
    delay = format_us(each.delay_median_us), format_us(each.delay_p99_us)
    slow = f"{each.slow_call_count:,} over {format_ns(SLOW_CALL_NS)}"
    late = f"{each.long_delay_count:,} over {format_ns(LONG_DELAY_NS)}"
    rows = [
        TableRow((*call, slow, "the call on the host")),
        TableRow((*delay, late, "from then to the start on the GPU")),
    ]
    remark = f"{each.count:,}, of which {each.short_kernel_count:,} took longer than their kernel"
    queues = [
        TableRow(
            (
                f"{q.mean_depth:,.1f}",
                f"{q.max_depth:,}",
                format_us(q.full_us),
                f"{q.label} stream {q.stream}",
            )
        )
        for q in sorted(report.queues, key=lambda queue: -queue.mean_depth)
    ]
    return [
        ReportTable("Launches", ("MEDIAN", "P99", "SLOW", "PART"), rows, remark),
        ReportTable("Queue depth", ("MEAN", "MOST", "FULL FOR", "STREAM"), queues),
    ]


def time_tables(report: Report) -> list[ReportTable]:
    copies = [
        (
            format_us(c.total_us),
            f"{c.calls:,}",
            format_bytes(c.bytes),
            *(_format_number(n, ",.1f") for n in (c.gb_per_s, c.peak_gb_per_s)),
            c.name,
        )
        for c in report.copies
    ]
    ranks = [
        TableRow(
            (
                format_us(r.delayed_us),
                f"{r.last_count:,} of {r.collective_count:,}",
                format_us(r.waited_us),
                r.label,
            ),
            r.at_us,
        )
        for r in sorted(report.ranks, key=lambda rank: -rank.delayed_us)
    ]
    several = len({(device.host, device.rank, device.pid) for device in report.devices}) > 1
    return [
        *([rank_table(report)] if several else ()),
        *_time_breakdown_tables(report),
        ReportTable(
            "Ranks in collectives", ("DELAYED OTHERS", "CAME LAST", "WAITED", "RANK"), ranks
        ),
        totals_table("Collectives", "COLLECTIVE", report.collectives),
        *(_critical_path_tables(report.critical_path) if report.critical_path else ()),
        *_launch_tables(report),
        ReportTable(
            "Copies", ("TOTAL", "CALLS", "SIZE", "GB/S", "PEAK", "KIND"), [*map(TableRow, copies)]
        ),
    ]


def _scope_table(title: str, noun: str, scopes: list[ScopeTotal]) -> ReportTable:
    rows = [
        TableRow(
            (
                format_us(s.gpu_us),
                format_us(s.self_gpu_us),
                format_us(s.host_us),
                f"{s.calls:,}",
                _format_number(s.launch_count),
                s.name,
            ),
            s.at_us,
        )
        for s in scopes
    ]
    return ReportTable(title, ("GPU", "OWN GPU", "HOST", "CALLS", "LAUNCHES", noun), rows)


def host_tables(report: Report) -> list[ReportTable]:
    sequences = [
        TableRow(
            (
                format_us(s.gpu_us),
                format_us(s.host_us),
                f"{s.calls:,}",
                f"{len(s.kernels):,}",
                s.operator,
            ),
            s.at_us,
        )
        for s in report.sequences
    ]
    return [
        _scope_table("Annotations and NVTX ranges", "ANNOTATION", report.annotations),
        operator_table(report),
        ReportTable(
            "Repeated kernel sequences", ("GPU", "HOST", "CALLS", "KERNELS", "OPERATOR"), sequences
        ),
        totals_table("Runtime and driver calls", "CALL", report.api_calls),
    ]


def operator_table(report: Report) -> ReportTable:
    return _scope_table("Operators", "OPERATOR", report.operators)


def counter_tables(report: Report) -> list[ReportTable]:
    """A table for each counter, since their names are too long to head columns."""
    values: dict[str, list[TableRow]] = {"Floating-point operations": []}
    for each in report.counters:
        for counter, value in {"Floating-point operations": each.flops, **each.values}.items():
            if value:
                row = TableRow((_format_number(value), f"{each.calls:,}", each.title), weight=value)
                values.setdefault(counter, []).append(row)
    return [
        ReportTable(
            counter, ("TOTAL", "CALLS", "KERNEL"), sorted(rows, key=lambda row: -row.weight)
        )
        for counter, rows in values.items()
    ]
