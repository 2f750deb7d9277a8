"""The result of timing a function, and how it prints."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from gputop.base.units import UNKNOWN, format_count
from gputop.present.units import format_us

_MAX_KERNELS_SHOWN = 8


def align_rows(rows: Sequence[Sequence[str]]) -> list[str]:
    """Right-align all columns but the last, which holds a name."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    return ["  " + "  ".join([*map(str.rjust, row, widths), row[-1]]) for row in rows]


@dataclass(frozen=True)
class TimedKernel:
    """A kernel, copy or memset. `calls` is for each call of the function."""

    name: str
    raw_name: str
    calls: float
    median_us: float


@dataclass(frozen=True, repr=False)
class Timing:
    """The times of one call of a function. They are None if `error` is set."""

    method: str
    samples_us: tuple[float, ...] = ()
    launch_us: float | None = None
    kernels: tuple[TimedKernel, ...] = ()
    device: int | None = None
    notes: tuple[str, ...] = ()
    error: Exception | None = None
    compared: dict[str, "Timing"] = field(default_factory=dict)

    def _quantile(self, part: float) -> float | None:
        return round(float(np.quantile(self.samples_us, part)), 4) if self.samples_us else None

    @property
    def median_us(self) -> float | None:
        return self._quantile(0.5)

    @property
    def min_us(self) -> float | None:
        return self._quantile(0)

    @property
    def max_us(self) -> float | None:
        return self._quantile(1)

    @property
    def spread_us(self) -> float | None:
        """The width of the middle half of the samples."""
        low, high = self._quantile(0.25), self._quantile(0.75)
        return None if low is None or high is None else round(high - low, 4)

    def quantiles_ms(self, quantiles: Sequence[float]) -> list[float]:
        """Return quantiles as Triton's autotuner wants them: infinite for a failed candidate."""
        return [np.inf if (us := self._quantile(q)) is None else us / 1000 for q in quantiles]

    def _comparison(self) -> list[str]:
        cupti_us = self.compared["cupti"].median_us
        rows = [("MEDIAN", "SPREAD", "OVER CUPTI", "LAUNCH", "METHOD")]
        for name, each in self.compared.items():
            over = UNKNOWN
            if cupti_us and each.median_us is not None and name != "cupti":
                over = f"{each.median_us / cupti_us - 1:+.0%}"
            median, spread = format_us(each.median_us), format_us(each.spread_us)
            method = f"{name}: {each.error}" if each.error else name
            rows.append((median, spread, over, format_us(each.launch_us), method))
        return align_rows(rows)

    def __repr__(self) -> str:
        if self.error:
            return f"not timed: {type(self.error).__name__}: {self.error}"
        lines = [
            f"{format_us(self.median_us)} on the GPU (spread {format_us(self.spread_us)}), "
            f"{format_us(self.launch_us)} to launch; "
            f"{format_count(len(self.samples_us), 'sample')} by {self.method}"
        ]
        shown = self.kernels[:_MAX_KERNELS_SHOWN]
        lines += align_rows([(format_us(k.median_us), f"×{k.calls:.4g}", k.name) for k in shown])
        if len(self.kernels) > len(shown):
            lines.append(f"  and {len(self.kernels) - len(shown)} more")
        if self.compared:
            lines += self._comparison()
        return "\n".join([*lines, *self.notes])
