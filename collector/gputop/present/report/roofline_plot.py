"""Kernels under their GPU's roofs, drawn in text. Both axes are logarithmic."""

import math
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from gputop.base.units import format_si
from gputop.model.report import KernelCounters

SLOPE_CHAR, ROOF_CHAR, OVERLAP_CHAR = "·", "─", "*"
_MAX_ROWS, _MAX_WIDTH, _MIN_WIDTH, _LEFT_MARGIN = 14, 110, 24, 6
_ROOF_LABEL_WIDTH, _MAX_DECADES = 11, 7


def _safe_log10(value: float | None) -> float | None:
    return math.log10(value) if value and 1e-30 < value < 1e30 else None


def roofline_point(kernel: KernelCounters) -> tuple[float, float] | None:
    x, y = _safe_log10(kernel.flops_per_byte), _safe_log10(kernel.flops_per_s)
    return None if x is None or y is None else (x, y)


@dataclass(frozen=True)
class _LogAxis:
    """`low` and `high` are powers of ten."""

    low: float
    high: float
    cells: int

    @classmethod
    def over(cls, values: list[float], cells: int) -> "_LogAxis":
        """With at most this many cells, a whole number of them to each decade."""
        high = max(values)
        low = max(min(min(values), high - 1.5), high - _MAX_DECADES)
        each = max(1, int((cells - 2) / (high - low)))
        first, last = math.floor(low * each), round(high * each)
        return cls(first / each, last / each, last - first + 1)

    def exact(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low) * (self.cells - 1)

    def cell(self, value: float) -> int:
        return max(0, min(round(self.exact(value)), self.cells - 1))

    def value(self, cell: int) -> float:
        return self.low + cell * (self.high - self.low) / (self.cells - 1)

    def ticks(self) -> Iterator[tuple[int, str]]:
        for power in range(math.ceil(self.low), math.floor(self.high) + 1):
            yield self.cell(power), format_si(10.0**power, "")


@dataclass(frozen=True)
class RooflinePlot:
    """`points` are by their marks."""

    points: dict[str, KernelCounters]
    title = "Roofline"
    remark = "FLOP/s against FLOPs for each byte of DRAM traffic"

    def _roofs(self) -> tuple[float | None, dict[str, float]]:
        kernels, roofs = self.points.values(), dict[str, float]()
        for kernel in kernels:
            if kernel.precision and (peak := _safe_log10(kernel.peak_flops_per_s)):
                roofs[kernel.precision] = max(peak, roofs.get(kernel.precision, peak))
        return _safe_log10(max(kernel.peak_dram_bytes_per_s or 0 for kernel in kernels)), roofs

    def _mark(self, grid: list[list[str]], x: _LogAxis, y: _LogAxis) -> None:
        """A mark whose cell is taken moves a little to the right."""
        for mark, kernel in self.points.items():
            across, up = roofline_point(kernel) or (0, 0)
            row, at = grid[y.cell(up)], x.cell(across)
            near = [
                n for n in range(at, at + 4) if row[n : n + 1] in ([" "], [SLOPE_CHAR], [ROOF_CHAR])
            ]
            row[near[0] if near else at] = mark if near else OVERLAP_CHAR

    def lines(self, width: int) -> list[str]:
        return ["".join(text for text, _ in row).rstrip() for row in self.segments(width)]

    def segments(self, width: int) -> list[list[tuple[str, bool]]]:
        """Lines of text, split so that a kernel's mark stands alone, with True."""
        dram, roofs = self._roofs()
        xs, ys = zip(*filter(None, map(roofline_point, self.points.values())), strict=True)
        ridges = [roof - dram + side for roof in roofs.values() for side in (-1, 1) if dram]
        x = _LogAxis.over(
            [min(xs) - 0.1, max(xs) + 0.2, *ridges],
            max(_MIN_WIDTH, min(width, _MAX_WIDTH) - _LEFT_MARGIN - _ROOF_LABEL_WIDTH - 2),
        )
        y = _LogAxis.over([*ys, *roofs.values()], _MAX_ROWS)
        grid = [[" "] * x.cells for _ in range(y.cells)]
        for cell in range(x.cells):
            slope = dram + x.value(cell) if dram else math.inf
            if -0.5 < y.exact(slope) < y.cells - 0.5 and slope < max(
                roofs.values(), default=math.inf
            ):
                grid[y.cell(slope)][cell] = SLOPE_CHAR
            for roof in roofs.values():
                if roof <= slope:
                    grid[y.cell(roof)][cell] = ROOF_CHAR
        self._mark(grid, x, y)
        ranked = sorted(roofs, key=lambda name: -roofs[name])
        labels, lines = dict(y.ticks()), []
        for n in reversed(range(y.cells)):
            cells = ((cell, cell not in (" ", SLOPE_CHAR, ROOF_CHAR)) for cell in grid[n])
            names = ", ".join(name.split()[0] for name in ranked if y.cell(roofs[name]) == n)
            left = f"{labels.get(n, ''):>{_LEFT_MARGIN - 1}} │"
            lines.append([(left, False), *cells, (f" {names}"[:_ROOF_LABEL_WIDTH], False)])
        scale = [" "] * (x.cells + _LEFT_MARGIN + 4)
        for cell, text in x.ticks():
            at = _LEFT_MARGIN + 1 + cell - len(text) // 2
            if not "".join(scale[at - 1 :]).strip():
                scale[at : at + len(text)] = text
        peaks = [f"{name} {format_si(10 ** roofs[name], 'FLOP/s')}" for name in ranked]
        key = [
            f"{SLOPE_CHAR * 3} DRAM {format_si(10**dram, 'B/s')}"
            if dram
            else "DRAM's peak is unknown",
            f"{ROOF_CHAR * 3} {', '.join(peaks)}" if peaks else "the peak FLOP/s is unknown",
        ]
        indent = " " * (_LEFT_MARGIN + 1)
        below = [indent[1:] + "└" + ROOF_CHAR * x.cells, "".join(scale)]
        below += textwrap.wrap(
            "   ".join(key), max(width, 40) - 1, initial_indent=indent, subsequent_indent=indent
        )
        return lines + [[(text, False)] for text in below]
