"""A report's hardware counters as tables, a plot and notes."""

import string
from collections.abc import Callable, Iterator

from gputop.base.units import UNKNOWN, format_count, format_dims, format_pct, format_si
from gputop.model.counter_names import uses_tensor_cores
from gputop.model.counters import METRIC_PRESETS
from gputop.model.report import KernelCounters, Report
from gputop.present.report.paragraphs import TextBlock
from gputop.present.report.roofline_plot import RooflinePlot, roofline_point
from gputop.present.report.tables import (
    ReportTable,
    TableRow,
    counter_tables,
    format_share_or_dash,
    format_us,
)

ReportBlock = ReportTable | TextBlock | RooflinePlot
CounterColumns = dict[str, Callable[[KernelCounters], str]]

_PRESET_FIELDS = {"flops": "flops", "occupancy": "occupancy_pct", "cache": "l2_hit_pct"}
_KERNEL_LETTERS = string.ascii_uppercase + string.ascii_lowercase


def _format_intensity(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}" if value >= 99.5 else f"{value:.2g}"


_RATE_COLUMNS: CounterColumns = {
    "BOUND": lambda k: (k.verdict or UNKNOWN).removesuffix("-bound"),
    "TIME": lambda k: format_us(k.duration_us),
    "DRAM B/S": lambda k: format_si(k.dram_bytes_per_s, ""),
    "PEAK": lambda k: format_pct(k.dram_peak_pct),
    "FLOP/S": lambda k: format_si(k.flops_per_s, ""),
    "PEAK ": lambda k: format_pct(k.flops_peak_pct),  # the space tells the two apart
    "FLOP/B": lambda k: _format_intensity(k.flops_per_byte),
    "SHARE": lambda k: format_share_or_dash(k.share_pct, 100),
}
_PER_LAUNCH_COLUMNS: CounterColumns = {
    "READ": lambda k: format_si(k.dram_read_bytes, "B"),
    "WRITTEN": lambda k: format_si(k.dram_write_bytes, "B"),
    "TENSOR INST": lambda k: format_si(k.tensor_instructions, ""),
    "BUSIEST": lambda k: (
        f"{k.busiest_unit} {format_pct(k.busiest_pct):>4}" if k.busiest_unit else UNKNOWN
    ),
    "GRID": lambda k: format_dims(k.grid),
    "BLOCK": lambda k: format_dims(k.block),
}
_OCCUPANCY_COLUMNS: CounterColumns = {
    "OCCUPANCY": lambda k: format_pct(k.occupancy_pct),
    "SMS ACTIVE": lambda k: format_pct(k.sm_active_pct),
    "L1 HITS": lambda k: format_pct(k.l1_hit_pct),
    "L2 HITS": lambda k: format_pct(k.l2_hit_pct),
}


def _counter_table(
    title: str, marked: list[tuple[str, KernelCounters]], columns: CounterColumns, remark: str = ""
) -> ReportTable:
    """Without the columns in which nothing is known."""
    cells = {head: [cell(kernel) for _, kernel in marked] for head, cell in columns.items()}
    known = {head: column for head, column in cells.items() if set(column) != {UNKNOWN}}
    rows = [
        TableRow((mark, *figures, kernel.title), kernel.at_us)
        for (mark, kernel), *figures in zip(marked, *known.values(), strict=True)
    ]
    return ReportTable(
        title, ("#", *map(str.strip, known), "KERNEL"), rows if known else [], remark
    )


def _metric_table(marked: list[tuple[str, KernelCounters]], metric: str) -> ReportTable:
    def value(kernel: KernelCounters) -> str:
        number = kernel.values.get(metric)
        return UNKNOWN if number is None else f"{number:,.3f}".rstrip("0").rstrip(".")

    return _counter_table(metric, marked, {"EACH LAUNCH": value})


def _missing_value_notes(report: Report, for_flops: str) -> Iterator[str]:
    """Why a figure is missing."""
    kernels, summary = report.counters, report.counter_summary
    if not summary:
        if not any(map(roofline_point, kernels)):
            yield (
                "Rates and a roofline need each kernel's time, DRAM traffic and FLOPs, and this "
                "trace lacks some. gputop capture --counters --metrics flops measures them all."
            )
    elif "flops" not in summary.metrics and any(k.flops is None for k in kernels):
        yield f"FLOPs were counted on tensor cores only. For every kernel's, {for_flops}."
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
        yield from (
            f"{metric} gave no value, or the hold ran out first."
            for metric in summary.metrics
            if metric not in METRIC_PRESETS
            and kernels
            and not any(metric in k.values for k in kernels)
        )


def counter_blocks(report: Report, for_flops: str, with_errors: bool = True) -> list[ReportBlock]:
    """`for_flops` says how to have them counted. Tables may have no rows."""
    summary, kernels = report.counter_summary, report.counters
    marked = [("".join(_KERNEL_LETTERS[n : n + 1]), kernel) for n, kernel in enumerate(kernels)]
    blocks: list[ReportBlock] = [
        TextBlock(
            "Counters were cut short" if kernels else "No counters",
            [error.message, *error.fix.split("\n")],
            is_warning=True,
        )
        for error in (summary.errors if summary and with_errors else ())
    ]
    if not kernels:
        return blocks
    held = summary and (
        f"{format_count(summary.launch_count, 'launch', 'launches')} measured, "
        f"job held for {format_us(summary.held_us)}"
    )
    blocks.append(_counter_table("Counters", marked, _RATE_COLUMNS, held or ""))
    if points := {mark: kernel for mark, kernel in marked if mark and roofline_point(kernel)}:
        blocks.append(RooflinePlot(points))
    blocks.append(_counter_table("Each launch", marked, _PER_LAUNCH_COLUMNS))
    blocks.append(_counter_table("Occupancy and caches", marked, _OCCUPANCY_COLUMNS))
    if summary:
        blocks += [
            _metric_table(marked, name) for name in summary.metrics if name not in METRIC_PRESETS
        ]
    else:
        blocks += counter_tables(report)
    notes = list(_missing_value_notes(report, for_flops))
    return blocks + [TextBlock("About these counters", notes)] * bool(notes)
