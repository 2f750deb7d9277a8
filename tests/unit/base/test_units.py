import pytest

from gputop.base import units


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (units.format_ns(0), "0 ns"),
        (units.format_ns(999_700), "1 ms"),
        (units.format_ns(26_512_000), "26.5 ms"),
        (units.format_bytes(None), "-"),
        (units.format_bytes(624 << 20), "624M"),
        (units.format_used_total(5705105408, 150754820096), "5.3/140G"),
        (units.format_used_total(None, 80 << 30), "-/80.0G"),
        (units.format_pct_of(1, 10**6), "<0.1%"),
        (units.format_pct(0), "0%"),
        (units.format_elapsed(44), "0:44"),
        (units.format_elapsed(20 * 86400 + 3600), "20d01h"),
        (units.format_si(3.35e12, "B/s"), "3.35 TB/s"),
        (units.format_si(3.35e12, ""), "3.35T"),
        (units.format_rate(2.34), "2.3"),
        (units.format_rate(1234.5), "1,234"),
        (units.format_pids([1, 2]), "1, 2"),
        (units.format_pids([1, 2, 3]), "3 processes"),
    ],
)
def test_units(text, expected):
    assert text == expected


@pytest.mark.parametrize(
    ("seconds", "text"), [(9.9, "9 s"), (119.9, "119 s"), (7199, "119 min"), (10_700, "2 h")]
)
def test_a_lower_bound_is_never_rounded_up(seconds, text):
    assert units.format_lower_bound(seconds) == text
