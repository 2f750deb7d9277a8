import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.base import units
from gputop.base.text import safe_text
from gputop.errors.failure import make_failure


@given(st.one_of(st.binary(), st.text(st.characters())))
def test_any_text_becomes_printable_and_stays_so(raw):
    text = safe_text(raw)
    assert text.isprintable()
    assert safe_text(text) == text
    assert msgspec.json.decode(msgspec.json.encode(text)) == text


def test_the_facts_of_a_failure_are_made_safe():
    assert "\\x1b{0}" in make_failure("output_unwritable", path="\x1b{0}", cause="").message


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
    ],
)
def test_units(text, expected):
    assert text == expected
