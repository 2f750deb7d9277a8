"""Formats a report's values, which are in microseconds and may be unknown."""

from gputop.base.units import UNKNOWN, format_ns, format_pct_of


def format_us(us: float | None) -> str:
    return UNKNOWN if us is None else format_ns(us * 1000)


def format_signed_us(us: float) -> str:
    return ("+" if us >= 0 else "-") + format_us(abs(us))


def format_share(part: float | None, total: float = 100) -> str:
    return UNKNOWN if part is None else format_pct_of(part, total)


def format_number(value: float | None, spec: str = ",.0f") -> str:
    return UNKNOWN if value is None else format(value, spec)
