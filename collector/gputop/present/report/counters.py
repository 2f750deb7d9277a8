"""A report's hardware counters as tables, a plot and notes."""

import string
from collections.abc import Callable, Iterator

from gputop.base.units import UNKNOWN, counted, percent, scaled, shape
from gputop.model.counter_names import uses_tensor_cores
from gputop.model.counters import PRESETS
from gputop.model.report import KernelCounters, Report
from gputop.present.report.paragraphs import Passage
from gputop.present.report.roofline_plot import Plot, place_of
from gputop.present.report.tables import Row, Table, counter_tables, part, time

Block = Table | Passage | Plot
Columns = dict[str, Callable[[KernelCounters], str]]

_PRESET_KEYS = {"flops": "flops", "occupancy": "occupancy_pct", "cache": "l2_hit_pct"}
_MARKS = string.ascii_uppercase + string.ascii_lowercase


def _plain(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.0f}" if value >= 99.5 else f"{value:.2g}"


_RATES: Columns = {
    "BOUND": lambda k: (k.verdict or UNKNOWN).removesuffix("-bound"),
    "TIME": lambda k: time(k.duration_us),
    "DRAM B/S": lambda k: scaled(k.dram_bytes_per_s, ""),
    "PEAK": lambda k: percent(k.dram_peak_pct),
    "FLOP/S": lambda k: scaled(k.flops_per_s, ""),
    "PEAK ": lambda k: percent(k.flops_peak_pct),  # the space tells the two apart
    "FLOP/B": lambda k: _plain(k.flops_per_byte),
    "SHARE": lambda k: part(k.share_pct, 100),
}
_TOTALS: Columns = {
    "READ": lambda k: scaled(k.dram_read_bytes, "B"),
    "WRITTEN": lambda k: scaled(k.dram_write_bytes, "B"),
    "TENSOR INST": lambda k: scaled(k.tensor_instructions, ""),
    "BUSIEST": lambda k: (
        f"{k.busiest_unit} {percent(k.busiest_pct):>4}" if k.busiest_unit else UNKNOWN
    ),
    "GRID": lambda k: shape(k.grid),
    "BLOCK": lambda k: shape(k.block),
}
_FILLING: Columns = {
    "OCCUPANCY": lambda k: percent(k.occupancy_pct),
    "SMS ACTIVE": lambda k: percent(k.sm_active_pct),
    "L1 HITS": lambda k: percent(k.l1_hit_pct),
    "L2 HITS": lambda k: percent(k.l2_hit_pct),
}


def _table(
    title: str, marked: list[tuple[str, KernelCounters]], columns: Columns, remark: str = ""
) -> Table:
    """Without the columns in which nothing is known."""
    cells = {head: [cell(kernel) for _, kernel in marked] for head, cell in columns.items()}
    known = {head: column for head, column in cells.items() if set(column) != {UNKNOWN}}
    rows = [
        Row((mark, *figures, kernel.title), kernel.at_us)
        for (mark, kernel), *figures in zip(marked, *known.values(), strict=True)
    ]
    return Table(title, ("#", *map(str.strip, known), "KERNEL"), rows if known else [], remark)


def _named(marked: list[tuple[str, KernelCounters]], metric: str) -> Table:
    def value(kernel: KernelCounters) -> str:
        number = kernel.values.get(metric)
        return UNKNOWN if number is None else f"{number:,.3f}".rstrip("0").rstrip(".")

    return _table(metric, marked, {"EACH LAUNCH": value})


def _gaps(report: Report, for_flops: str) -> Iterator[str]:
    """Why a figure is missing."""
    kernels, summary = report.counters, report.counter_summary
    if not summary:
        if not any(map(place_of, kernels)):
            yield (
                "Rates and a roofline need each kernel's time, DRAM traffic and FLOPs, and this "
                "trace lacks some. gputop capture --counters --metrics flops measures them all."
            )
    elif "flops" not in summary.metrics and any(k.flops is None for k in kernels):
        yield f"FLOPs were counted on tensor cores only. For every kernel's, {for_flops}."
    for preset, key in _PRESET_KEYS.items():
        if summary and preset in summary.metrics and any(getattr(k, key) is None for k in kernels):
            yield (
                f"Not every kernel has the figures of the preset {preset}. They need further "
                "launches of the same shape, within the hold."
            )
    if any(k.tensor_instructions and not uses_tensor_cores(k.values) for k in kernels):
        yield "Tensor instructions include plain FP16 ones that this GPU sends down the same pipe."
    if any(k.dram_peak_pct is None or (k.flops and k.flops_peak_pct is None) for k in kernels):
        yield "Where this GPU's peak is unknown, no share of it or verdict rests on it."
    if marks := [mark for mark, k in zip(_MARKS, kernels, strict=False) if k.sizes_vary]:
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
            if metric not in PRESETS and kernels and not any(metric in k.values for k in kernels)
        )


def counter_blocks(report: Report, for_flops: str, with_errors: bool = True) -> list[Block]:
    """`for_flops` says how to have them counted. Tables may have no rows."""
    summary, kernels = report.counter_summary, report.counters
    marked = [("".join(_MARKS[n : n + 1]), kernel) for n, kernel in enumerate(kernels)]
    blocks: list[Block] = [
        Passage(
            "Counters were cut short" if kernels else "No counters",
            [error.message, *error.fix.split("\n")],
            alarming=True,
        )
        for error in (summary.errors if summary and with_errors else ())
    ]
    if not kernels:
        return blocks
    held = summary and (
        f"{counted(summary.launch_count, 'launch', 'launches')} measured, "
        f"job held for {time(summary.held_us)}"
    )
    blocks.append(_table("Counters", marked, _RATES, held or ""))
    if points := {mark: kernel for mark, kernel in marked if mark and place_of(kernel)}:
        blocks.append(Plot(points))
    blocks.append(_table("Each launch", marked, _TOTALS))
    blocks.append(_table("Occupancy and caches", marked, _FILLING))
    if summary:
        blocks += [_named(marked, name) for name in summary.metrics if name not in PRESETS]
    else:
        blocks += counter_tables(report)
    notes = list(_gaps(report, for_flops))
    return blocks + [Passage("About these counters", notes)] * bool(notes)
