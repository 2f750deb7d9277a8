"""Formats numbers for people to read. An unknown value is a dash."""

import time
from collections.abc import Iterable, Sequence
from functools import lru_cache

UNKNOWN = "-"
# In nanoseconds.
MICROSECOND = 1_000
MILLISECOND = 1_000_000
SECOND = 1_000_000_000
TIME_UNITS = ((SECOND, "s"), (MILLISECOND, "ms"), (MICROSECOND, "µs"), (1, "ns"))
_SIZE_UNITS = ((1 << 40, "T"), (1 << 30, "G"), (1 << 20, "M"), (1 << 10, "K"), (1, "B"))
_DECIMAL_UNITS = ((10**15, "P"), (10**12, "T"), (10**9, "G"), (10**6, "M"), (1000, "k"), (1, ""))


def _pick_unit(value: float, units: Sequence[tuple[int, str]]) -> tuple[int, str]:
    for unit in units:
        if abs(value) >= unit[0] * 0.9995:
            break
    return unit


def format_int(value: float | None, suffix: str = "") -> str:
    return UNKNOWN if value is None else f"{value:.0f}{suffix}"


def format_pct(value: float | None) -> str:
    return format_int(value, "%")


def format_pct_of(part: float, total: float) -> str:
    """Format a share as a percentage, without rounding a small part down to nothing."""
    if not total:
        return UNKNOWN
    value = 100 * part / total
    return "<0.1%" if 0 < value < 0.1 else f"{value:.{1 if value < 9.95 else 0}f}%"


def format_ns(ns: float) -> str:
    scale, name = _pick_unit(ns, TIME_UNITS)
    value = ns / scale
    return f"{value:.3g} {name}" if abs(value) < 999.5 else f"{value:,.0f} {name}"


def _format_in_unit(count: float, scale: int) -> str:
    value = count / scale
    return f"{value:.1f}" if value < 99.95 and scale >= 1 << 30 else f"{value:.0f}"


@lru_cache(maxsize=256)  # most of a screen's sizes are those of the sample before
def format_bytes(count: float | None) -> str:
    if count is None:
        return UNKNOWN
    scale, name = _pick_unit(count, _SIZE_UNITS)
    return _format_in_unit(count, scale) + name


def format_used_total(used: int | None, total: int | None) -> str:
    if total is None:
        return format_bytes(used)
    scale, _ = _pick_unit(total, _SIZE_UNITS)
    return f"{UNKNOWN if used is None else _format_in_unit(used, scale)}/{format_bytes(total)}"


def format_throughput(bytes_per_s: float | None) -> str:
    return UNKNOWN if bytes_per_s is None else f"{format_bytes(bytes_per_s)}/s"


def format_si(value: float | None, unit: str) -> str:
    """Format in powers of 1000, as data sheets do: "3.35 TB/s", or with no unit "3.35T"."""
    if value is None:
        return UNKNOWN
    scale, prefix = _pick_unit(value, _DECIMAL_UNITS)
    suffix = f" {prefix}{unit}" if unit else prefix
    return f"{value / scale:.3g}{suffix}"


def format_dims(sizes: Iterable[int] | None) -> str:
    """Format a grid or a block, as in "4×16"."""
    if sizes is None:
        return UNKNOWN
    return "×".join(map(str, sizes)).removesuffix("×1").removesuffix("×1")


def format_energy(joules: float | None) -> str:
    if joules is None:
        return UNKNOWN
    return f"{joules / 3600:.0f}Wh" if joules < 3.6e6 else f"{joules / 3.6e6:,.1f}kWh"


def format_rough_time(seconds: float) -> str:
    """Format a duration in one whole unit, as in "5 min"."""
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7170 else f"{seconds / 3600:.0f} h"


def format_lower_bound(seconds: float) -> str:
    """Format a duration as `format_rough_time` does, but never as more than it is."""
    unit_s = 1 if seconds < 120 else 60 if seconds < 7200 else 3600
    return format_rough_time(seconds // unit_s * unit_s)


def format_local_time(seconds: float, dated: bool = False) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S" if dated else "%H:%M:%S", time.localtime(seconds))


def format_elapsed(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    if hours >= 24:
        return f"{hours // 24}d{hours % 24:02}h"
    return f"{hours}:{minute:02}:{second:02}" if hours else f"{minute}:{second:02}"


def format_count(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def format_rate(per_second: float) -> str:
    return f"{per_second:,.1f}" if 0 < per_second < 9.95 else f"{per_second:,.0f}"


def format_pids(pids: Sequence[int]) -> str:
    if len(pids) < 3:
        return ", ".join(map(str, pids))
    return format_count(len(pids), "process", "processes")
