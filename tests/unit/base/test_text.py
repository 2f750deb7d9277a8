import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.base import units
from gputop.base.text import safe_text
from gputop.errors.failure import failure


@given(st.one_of(st.binary(), st.text(st.characters())))
def test_any_text_becomes_printable_and_stays_so(raw):
    text = safe_text(raw)
    assert text.isprintable()
    assert safe_text(text) == text
    assert msgspec.json.decode(msgspec.json.encode(text)) == text


def test_the_facts_of_a_failure_are_made_safe():
    assert "\\x1b{0}" in failure("output_unwritable", path="\x1b{0}", cause="").message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (units.duration(0), "0 ns"),
        (units.duration(999_700), "1 ms"),
        (units.duration(26_512_000), "26.5 ms"),
        (units.size(None), "-"),
        (units.size(624 << 20), "624M"),
        (units.size_of(5705105408, 150754820096), "5.3/140G"),
        (units.size_of(None, 80 << 30), "-/80.0G"),
        (units.share(1, 10**6), "<0.1%"),
        (units.percent(0), "0%"),
        (units.run_time(44), "0:44"),
        (units.run_time(20 * 86400 + 3600), "20d01h"),
    ],
)
def test_units(text, expected):
    assert text == expected
