"""A report's hardware counters as tables, a plot and notes."""

import string
from collections.abc import Callable, Iterator

from gputop.base.units import UNKNOWN, format_count, format_dims, format_pct, format_si
from gputop.kernels.counters import uses_tensor_cores
from gputop.model.counters import METRIC_PRESETS
from gputop.model.report import KernelCounters, Report
from gputop.present.blocks import ReportBlock, ReportTable, RooflinePlot, TableRow, TextBlock
from gputop.present.layout.roofline import roofline_point
from gputop.present.units import format_number, format_share, format_us

_Columns = list[tuple[str, Callable[[KernelCounters], str]]]  # a heading, and what makes a cell

_PRESET_FIELDS = {"flops": "flops", "occupancy": "occupancy_pct", "cache": "l2_hit_pct"}
_KERNEL_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _kernel_title(kernel: KernelCounters) -> str:
    where = kernel.operator or kernel.label
    return f"{kernel.name}  in {where}" if where else kernel.name


def _format_intensity(value: float | None) -> str:
    return format_number(value, ",.0f" if value and value >= 99.5 else ".2g")


def _format_busiest(kernel: KernelCounters) -> str:
    unit = kernel.busiest_unit
    return f"{unit} {format_pct(kernel.busiest_pct):>4}" if unit else UNKNOWN


_RATE_COLUMNS: _Columns = [
    ("BOUND", lambda k: k.verdict.name.lower() if k.verdict else UNKNOWN),
    ("TIME", lambda k: format_us(k.duration_us)),
    ("DRAM B/S", lambda k: format_si(k.dram_bytes_per_s, "")),
    ("PEAK", lambda k: format_pct(k.dram_peak_pct)),
    ("FLOP/S", lambda k: format_si(k.flops_per_s, "")),
    ("PEAK", lambda k: format_pct(k.flops_peak_pct)),
    ("FLOP/B", lambda k: _format_intensity(k.flops_per_byte)),
    ("SHARE", lambda k: format_share(k.share_pct)),
]
_PER_LAUNCH_COLUMNS: _Columns = [
    ("READ", lambda k: format_si(k.dram_read_bytes, "B")),
    ("WRITTEN", lambda k: format_si(k.dram_write_bytes, "B")),
    ("TENSOR INST", lambda k: format_si(k.tensor_instructions, "")),
    ("BUSIEST", _format_busiest),
    ("GRID", lambda k: format_dims(k.grid)),
    ("BLOCK", lambda k: format_dims(k.block)),
]
_OCCUPANCY_COLUMNS: _Columns = [
    ("OCCUPANCY", lambda k: format_pct(k.occupancy_pct)),
    ("SMS ACTIVE", lambda k: format_pct(k.sm_active_pct)),
    ("L1 HITS", lambda k: format_pct(k.l1_hit_pct)),
    ("L2 HITS", lambda k: format_pct(k.l2_hit_pct)),
]


def _counter_table(
    title: str, kernels: list[KernelCounters], columns: _Columns, subtitle: str = ""
) -> ReportTable:
    """Return a table of the kernels, without the columns in which nothing is known."""
    known = [(name, cell) for name, cell in columns if any(cell(k) != UNKNOWN for k in kernels)]
    rows = []
    for n, kernel in enumerate(kernels):
        values = (cell(kernel) for _, cell in known)
        letter = _KERNEL_LETTERS[n : n + 1]
        rows.append(TableRow((letter, *values, _kernel_title(kernel)), kernel.at_us))
    headings = "#", *(name for name, _ in known), "KERNEL"
    return ReportTable(title, headings, rows if known else [], subtitle)


def _metric_table(kernels: list[KernelCounters], metric: str) -> ReportTable:
    def format_value(kernel: KernelCounters) -> str:
        return format_number(kernel.values.get(metric), ",.3f").rstrip("0").rstrip(".")

    return _counter_table(metric, kernels, [("EACH LAUNCH", format_value)])


def _kineto_tables(report: Report) -> list[ReportTable]:
    """Return a table for each of Kineto's counters, whose names are too long to head columns."""
    rows: dict[str, list[TableRow]] = {"Floating-point operations": []}
    for kernel in report.counters:
        for counter, value in {"Floating-point operations": kernel.flops, **kernel.values}.items():
            if value:
                cells = format_number(value), f"{kernel.calls:,}", _kernel_title(kernel)
                rows.setdefault(counter, []).append(TableRow(cells, priority=value))
    headings = "TOTAL", "CALLS", "KERNEL"
    return [ReportTable(c, headings, sorted(rows[c], key=lambda r: -r.priority)) for c in rows]


def _missing_value_notes(report: Report, flops_hint: str) -> Iterator[str]:
    """Yield the reasons why some values are missing or may mislead."""
    kernels, summary = report.counters, report.counter_summary
    if not summary:
        if not any(map(roofline_point, kernels)):
            yield (
                "Rates and a roofline need each kernel's time, DRAM traffic and FLOPs, and this "
                "trace lacks some. gputop capture --counters --metrics flops measures them all."
            )
    elif "flops" not in summary.metrics and any(k.flops is None for k in kernels):
        yield f"FLOPs were counted on tensor cores only. For every kernel's, {flops_hint}."
    for preset, key in _PRESET_FIELDS.items():
        if summary and preset in summary.metrics and any(getattr(k, key) is None for k in kernels):
            yield (
                f"Not every kernel has the figures of the preset {preset}. They need further "
                "launches of the same shape, within the hold."
            )
    if any(k.tensor_instructions and not uses_tensor_cores(k.values) for k in kernels):
        yield "Tensor instructions include plain FP16 ones that this GPU sends down the same pipe."
    if any(k.dram_peak_pct is None or (k.flops and k.flops_peak_pct is None) for k in kernels):
        yield "Where this GPU's peak is unknown, no share of it or verdict rests on it."
    if marks := [mark for mark, k in zip(_KERNEL_LETTERS, kernels, strict=False) if k.sizes_vary]:
        yield (
            f"{', '.join(marks)}: launches of this shape differ much in length, as when it serves "
            "several sizes of problem. The figures are those of one."
        )
    if any(k.busiest_unit and not k.verdict for k in kernels):
        yield "A kernel with no verdict would have needed one more launch to be measured."
    if summary:
        yield from summary.notes
        for metric in summary.metrics:
            if metric not in METRIC_PRESETS and not any(metric in k.values for k in kernels):
                yield f"{metric} gave no value, or the hold ran out first."


def counter_blocks(
    report: Report,
    flops_hint: str = "add --metrics flops",
    with_errors: bool = True,
    max_kineto_tables: int | None = None,
) -> list[ReportBlock]:
    """Return all the blocks about counters. `flops_hint` says how to have FLOPs counted."""
    summary, kernels = report.counter_summary, report.counters
    blocks: list[ReportBlock] = []
    if summary and with_errors:
        title = "Counters were cut short" if kernels else "No counters"
        for error in summary.errors:
            lines = [error.message, *error.fix.split("\n")]
            blocks.append(TextBlock(title, lines, is_warning=True))
    if not kernels:
        return blocks
    subtitle = ""
    if summary:
        launches = format_count(summary.launch_count, "launch", "launches")
        subtitle = f"{launches} measured, job held for {format_us(summary.held_us)}"
    blocks.append(_counter_table("Counters", kernels, _RATE_COLUMNS, subtitle))
    marked = zip(_KERNEL_LETTERS, kernels, strict=False)
    if points := {mark: kernel for mark, kernel in marked if roofline_point(kernel)}:
        blocks.append(RooflinePlot(points))
    blocks.append(_counter_table("Each launch", kernels, _PER_LAUNCH_COLUMNS))
    blocks.append(_counter_table("Occupancy and caches", kernels, _OCCUPANCY_COLUMNS))
    if summary:
        blocks += [_metric_table(kernels, m) for m in summary.metrics if m not in METRIC_PRESETS]
    else:
        blocks += _kineto_tables(report)[:max_kineto_tables]
    if notes := list(_missing_value_notes(report, flops_hint)):
        blocks.append(TextBlock("About these counters", notes))
    return blocks
