"""A report's lists as tables of text, for the terminal's tabs and for plain output alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gputop.analysis.gpu.launches import LONG_DELAY_NS, SLOW_CALL_NS
from gputop.base.units import UNKNOWN, counted, duration, share, size
from gputop.model.report import CriticalPath, Graph, KernelTotal, Report, Scope


class Row(NamedTuple):
    """The last cell is a name. `weight` says which rows a shortened table keeps."""

    cells: tuple[str, ...]
    at_us: float | None = None
    weight: float = 0


@dataclass(frozen=True)
class Table:
    title: str
    head: tuple[str, ...]
    rows: list[Row]
    remark: str = ""


def time(us: float | None) -> str:
    return UNKNOWN if us is None else duration(us * 1000)


def part(us: float | None, whole_us: float) -> str:
    return UNKNOWN if us is None else share(us, whole_us)


def _number(value: float | None, form: str = ",.0f") -> str:
    return UNKNOWN if value is None else format(value, form)


def totals_table(title: str, noun: str, totals: Sequence[KernelTotal]) -> Table:
    rows = [
        (
            part(t.share_pct, 100),
            time(t.total_us),
            f"{t.calls:,}",
            *map(time, (t.mean_us, t.median_us, t.p99_us)),
            t.name,
        )
        for t in totals
    ]
    return Table(
        title, ("SHARE", "TOTAL", "CALLS", "MEAN", "MEDIAN", "P99", noun), [*map(Row, rows)]
    )


def kernel_tables(report: Report) -> list[Table]:
    return [totals_table("Kernels", "KERNEL", report.kernels)]


def _graph_name(graph: Graph, report: Report) -> str:
    return f"Graph {graph.id}" + f" on {graph.label}" * (len(report.devices) > 1)


def _node_tables(name: str, graph: Graph, costliest: int) -> list[Table]:
    rows = [
        Row(
            (str(n), part(e.share_pct, 100), time(e.mean_us), time(e.gap_us), e.name),
            e.at_us,
            e.mean_us,
        )
        for n, e in enumerate(graph.nodes, 1)
    ]
    head = "#", "SHARE", "MEAN", "GAP BEFORE", "NODE"
    remark = f"{counted(len(rows), 'node')}, {counted(graph.launches, 'launch', 'launches')}"
    top = sorted(rows, key=lambda row: -row.weight)[:costliest]
    first = [Table(f"Costliest nodes of {name[0].lower()}{name[1:]}", head, top)]
    return first * (0 < 2 * costliest < len(rows)) + [Table(name, head, rows, remark)]


def graph_tables(report: Report, costliest: int = 0) -> list[Table]:
    """So many of a long graph's `costliest` nodes are listed ahead of them all."""
    if not report.graphs:
        return []
    rows, tables = [], []
    for graph in report.graphs:
        name, nodes = _graph_name(graph, report), graph.nodes
        cells = part(graph.share_pct, 100), time(graph.total_us), f"{graph.launches:,}"
        rows.append(Row((*cells, time(graph.launch_us), f"{len(nodes):,}", name), nodes[0].at_us))
        tables += _node_tables(name, graph, costliest)
    whole = (report.eager_us or 0) + sum(graph.total_us or 0 for graph in report.graphs)
    eager = part(report.eager_us, whole), time(report.eager_us), "", "", "", "Eager work"
    head = "SHARE", "TOTAL", "LAUNCHES", "EACH", "NODES", "WORK"
    return [Table("GPU time by graph", head, [*rows, Row(eager, weight=1)]), *tables]


def _split(report: Report) -> list[Table]:
    split, idle = [], []
    for d in report.devices:
        kinds = (
            part(us, d.span_us) for us in (d.compute_us, d.communication_us, d.memory_us, d.idle_us)
        )
        split.append(Row((time(d.span_us), *kinds, part(d.overlap_pct, 100), d.label or "")))
        if causes := d.idle:
            times = causes.host_wait_us, causes.launch_us, causes.kernel_wait_us, causes.other_us
            cells = (part(us, d.idle_us or 0) for us in (*times, causes.unknown_us))
            idle.append(Row((time(d.idle_us), *cells, d.label or "")))
    talks = any(device.communication_total_us for device in report.devices)
    return [
        Table(
            "Time by kind",
            ("SPAN", "COMPUTE", "COMM", "MEMORY", "IDLE", "OVERLAP", "GPU"),
            split,
            "overlap is the communication that compute hides" * talks,
        ),
        Table(
            "Idle time by cause",
            ("IDLE", "HOST", "LAUNCH", "NEXT KERNEL", "OTHER", "UNKNOWN", "GPU"),
            idle,
            "" if report.launches else "no launch calls were recorded",
        ),
    ]


def rank_table(report: Report) -> Table:
    """A shortened one keeps those that delay the others most, and then the longest steps."""
    delays, rows = {rank.label: rank.delayed_us for rank in report.ranks}, []
    for d in report.devices:
        kinds = (part(us, d.span_us) for us in (d.compute_us, d.communication_us, d.idle_us))
        delay, label = delays.get(d.label or ""), d.label or ""
        name = label + f" on {d.host}" * bool(d.host and not label.startswith(d.host))
        cells = time(d.step_us), _number(d.step_count), *kinds, time(delay), name
        rows.append(Row(cells, weight=(delay or 0) + (d.step_us or 0) / 1e6))
    head = "STEP", "STEPS", "COMPUTE", "EXPOSED COMM", "IDLE", "DELAYED OTHERS", "RANK"
    return Table("Ranks", head, rows)


def _path(path: CriticalPath) -> list[Table]:
    times = path.compute_us, path.communication_us, path.memory_us, path.host_us, path.launch_us
    cells = (part(us, path.total_us) for us in (*times, path.gap_us))
    head = "LENGTH", "COMPUTE", "COMM", "MEMORY", "HOST", "LAUNCH", "GAPS", "GPU"
    rows = [
        Row((part(k.total_us, path.total_us), time(k.total_us), f"{k.calls:,}", k.name))
        for k in path.kernels[:5]
        if k.total_us * 1000 >= path.total_us
    ]
    return [
        Table("Critical path", head, [Row((time(path.total_us), *cells, path.label))]),
        Table("On the critical path", ("SHARE", "TOTAL", "CALLS", "KERNEL"), rows),
    ]


def _launches(report: Report) -> list[Table]:
    if not (each := report.launches):
        return []
    call = time(each.call_median_us), time(each.call_p99_us)
    delay = time(each.delay_median_us), time(each.delay_p99_us)
    slow = f"{each.slow_call_count:,} over {duration(SLOW_CALL_NS)}"
    late = f"{each.long_delay_count:,} over {duration(LONG_DELAY_NS)}"
    rows = [
        Row((*call, slow, "the call on the host")),
        Row((*delay, late, "from then to the start on the GPU")),
    ]
    remark = f"{each.count:,}, of which {each.short_kernel_count:,} took longer than their kernel"
    queues = [
        Row(
            (
                f"{q.mean_depth:,.1f}",
                f"{q.max_depth:,}",
                time(q.full_us),
                f"{q.label} stream {q.stream}",
            )
        )
        for q in sorted(report.queues, key=lambda queue: -queue.mean_depth)
    ]
    return [
        Table("Launches", ("MEDIAN", "P99", "SLOW", "PART"), rows, remark),
        Table("Queue depth", ("MEAN", "MOST", "FULL FOR", "STREAM"), queues),
    ]


def time_tables(report: Report) -> list[Table]:
    copies = [
        (
            time(c.total_us),
            f"{c.calls:,}",
            size(c.bytes),
            *(_number(n, ",.1f") for n in (c.gb_per_s, c.peak_gb_per_s)),
            c.name,
        )
        for c in report.copies
    ]
    ranks = [
        Row(
            (
                time(r.delayed_us),
                f"{r.last_count:,} of {r.collective_count:,}",
                time(r.waited_us),
                r.label,
            ),
            r.at_us,
        )
        for r in sorted(report.ranks, key=lambda rank: -rank.delayed_us)
    ]
    several = len({(device.host, device.rank, device.pid) for device in report.devices}) > 1
    return [
        *([rank_table(report)] if several else ()),
        *_split(report),
        Table("Ranks in collectives", ("DELAYED OTHERS", "CAME LAST", "WAITED", "RANK"), ranks),
        totals_table("Collectives", "COLLECTIVE", report.collectives),
        *(_path(report.critical_path) if report.critical_path else ()),
        *_launches(report),
        Table("Copies", ("TOTAL", "CALLS", "SIZE", "GB/S", "PEAK", "KIND"), [*map(Row, copies)]),
    ]


def _scopes(title: str, noun: str, scopes: list[Scope]) -> Table:
    rows = [
        Row(
            (
                time(s.gpu_us),
                time(s.self_gpu_us),
                time(s.host_us),
                f"{s.calls:,}",
                _number(s.launch_count),
                s.name,
            ),
            s.at_us,
        )
        for s in scopes
    ]
    return Table(title, ("GPU", "OWN GPU", "HOST", "CALLS", "LAUNCHES", noun), rows)


def host_tables(report: Report) -> list[Table]:
    sequences = [
        Row(
            (time(s.gpu_us), time(s.host_us), f"{s.calls:,}", f"{len(s.kernels):,}", s.operator),
            s.at_us,
        )
        for s in report.sequences
    ]
    return [
        _scopes("Annotations and NVTX ranges", "ANNOTATION", report.annotations),
        operator_table(report),
        Table(
            "Repeated kernel sequences", ("GPU", "HOST", "CALLS", "KERNELS", "OPERATOR"), sequences
        ),
        totals_table("Runtime and driver calls", "CALL", report.api_calls),
    ]


def operator_table(report: Report) -> Table:
    return _scopes("Operators", "OPERATOR", report.operators)


def counter_tables(report: Report) -> list[Table]:
    """A table for each counter, since their names are too long to head columns."""
    values: dict[str, list[Row]] = {"Floating-point operations": []}
    for each in report.counters:
        for counter, value in {"Floating-point operations": each.flops, **each.values}.items():
            if value:
                row = Row((_number(value), f"{each.calls:,}", each.title), weight=value)
                values.setdefault(counter, []).append(row)
    return [
        Table(counter, ("TOTAL", "CALLS", "KERNEL"), sorted(rows, key=lambda row: -row.weight))
        for counter, rows in values.items()
    ]
