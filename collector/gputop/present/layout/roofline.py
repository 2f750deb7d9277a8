"""Draws a roofline plot in text. Both axes are logarithmic, so values here are powers of ten."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from gputop.base.units import format_si
from gputop.model.report import KernelCounters
from gputop.present.blocks import RooflinePlot

_SLOPE_CHAR, _ROOF_CHAR, _OVERLAP_CHAR = "·", "─", "*"
_BACKGROUND = (" ", _SLOPE_CHAR, _ROOF_CHAR)
_MIN_WIDTH, _MAX_WIDTH = 24, 110
_MAX_ROWS = 14
_MAX_DECADES = 7
_LEFT_MARGIN = 6
_ROOF_LABEL_WIDTH = 11


def _safe_log10(value: float | None) -> float | None:
    return math.log10(value) if value and 1e-30 < value < 1e30 else None


def roofline_point(kernel: KernelCounters) -> tuple[float, float] | None:
    """Return the kernel's coordinates, or None if it cannot be plotted."""
    x, y = _safe_log10(kernel.flops_per_byte), _safe_log10(kernel.flops_per_s)
    return None if x is None or y is None else (x, y)


@dataclass(frozen=True)
class _LogAxis:
    """Maps the values from `low` to `high` onto a number of character cells."""

    low: float
    high: float
    cells: int

    @classmethod
    def fit(cls, values: list[float], max_cells: int) -> "_LogAxis":
        """Return an axis over the values, with a whole number of cells to each decade."""
        high = max(values)
        low = max(min(min(values), high - 1.5), high - _MAX_DECADES)
        per_decade = max(1, int((max_cells - 2) / (high - low)))
        first, last = math.floor(low * per_decade), round(high * per_decade)
        return cls(first / per_decade, last / per_decade, last - first + 1)

    def position(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low) * (self.cells - 1)

    def cell(self, value: float) -> int:
        return max(0, min(round(self.position(value)), self.cells - 1))

    def value(self, cell: int) -> float:
        return self.low + cell * (self.high - self.low) / (self.cells - 1)

    def ticks(self) -> Iterator[tuple[int, str]]:
        for power in range(math.ceil(self.low), math.floor(self.high) + 1):
            yield self.cell(power), format_si(10.0**power, "")


def _find_roofs(plot: RooflinePlot) -> dict[str, float]:
    """Return the peak FLOP/s of each precision, the highest first."""
    roofs: dict[str, float] = {}
    for kernel in plot.points.values():
        if kernel.precision and (peak := _safe_log10(kernel.peak_flops_per_s)):
            roofs[kernel.precision] = max(peak, roofs.get(kernel.precision, peak))
    return dict(sorted(roofs.items(), key=lambda item: -item[1]))


def _draw_roofs(
    x: _LogAxis, y: _LogAxis, dram_peak: float | None, roofs: list[float]
) -> list[list[str]]:
    grid = [[" "] * x.cells for _ in range(y.cells)]
    for column in range(x.cells):
        slope = dram_peak + x.value(column) if dram_peak else math.inf
        if -0.5 < y.position(slope) < y.cells - 0.5 and slope < max(roofs, default=math.inf):
            grid[y.cell(slope)][column] = _SLOPE_CHAR
        for roof in roofs:
            if roof <= slope:
                grid[y.cell(roof)][column] = _ROOF_CHAR
    return grid


def _place_mark(row: list[str], column: int, mark: str) -> None:
    """Put the mark in its cell or, if that is taken, a little to the right."""
    free = [n for n in range(column, min(column + 4, len(row))) if row[n] in _BACKGROUND]
    row[free[0] if free else column] = mark if free else _OVERLAP_CHAR


def _draw_x_axis(x: _LogAxis) -> list[str]:
    labels = [" "] * (x.cells + _LEFT_MARGIN + 4)
    for cell, text in x.ticks():
        start = _LEFT_MARGIN + 1 + cell - len(text) // 2
        if not "".join(labels[start - 1 :]).strip():
            labels[start : start + len(text)] = text
    return [" " * _LEFT_MARGIN + "└" + _ROOF_CHAR * x.cells, "".join(labels)]


def _draw_legend(dram_peak: float | None, roofs: dict[str, float], width: int) -> list[str]:
    memory = "DRAM's peak is unknown"
    if dram_peak:
        memory = f"{_SLOPE_CHAR * 3} DRAM {format_si(10**dram_peak, 'B/s')}"
    peaks = ", ".join(f"{name} {format_si(10**roof, 'FLOP/s')}" for name, roof in roofs.items())
    compute = f"{_ROOF_CHAR * 3} {peaks}" if peaks else "the peak FLOP/s is unknown"
    indent = " " * (_LEFT_MARGIN + 1)
    return textwrap.wrap(
        f"{memory}   {compute}", max(width, 40) - 1, initial_indent=indent, subsequent_indent=indent
    )


def draw_roofline(plot: RooflinePlot, width: int) -> list[list[tuple[str, bool]]]:
    """Return lines as pieces of text, each with whether it is a kernel's mark."""
    points = {mark: xy for mark, kernel in plot.points.items() if (xy := roofline_point(kernel))}
    dram_peak = _safe_log10(max(k.peak_dram_bytes_per_s or 0 for k in plot.points.values()))
    roofs = _find_roofs(plot)
    xs, ys = zip(*points.values(), strict=True)
    ridges = [roof - dram_peak + side for roof in roofs.values() for side in (-1, 1) if dram_peak]
    columns = max(_MIN_WIDTH, min(width, _MAX_WIDTH) - _LEFT_MARGIN - _ROOF_LABEL_WIDTH - 2)
    x = _LogAxis.fit([min(xs) - 0.1, max(xs) + 0.2, *ridges], columns)
    y = _LogAxis.fit([*ys, *roofs.values()], _MAX_ROWS)
    grid = _draw_roofs(x, y, dram_peak, list(roofs.values()))
    for mark, (intensity, rate) in points.items():
        _place_mark(grid[y.cell(rate)], x.cell(intensity), mark)
    y_labels = dict(y.ticks())
    lines = []
    for row in reversed(range(y.cells)):
        left = f"{y_labels.get(row, ''):>{_LEFT_MARGIN - 1}} │"
        cells = ((cell, cell not in _BACKGROUND) for cell in grid[row])
        names = ", ".join(name.split()[0] for name, roof in roofs.items() if y.cell(roof) == row)
        lines.append([(left, False), *cells, (f" {names}"[:_ROOF_LABEL_WIDTH], False)])
    below = _draw_x_axis(x) + _draw_legend(dram_peak, roofs, width)
    return lines + [[(text, False)] for text in below]


def format_roofline(plot: RooflinePlot, width: int) -> list[str]:
    return ["".join(text for text, _ in line).rstrip() for line in draw_roofline(plot, width)]
