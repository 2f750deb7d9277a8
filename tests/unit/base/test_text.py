import msgspec
from hypothesis import given
from hypothesis import strategies as st

from gputop.base.text import safe_text


@given(st.one_of(st.binary(), st.text(st.characters())))
def test_any_text_becomes_printable_and_stays_so(raw):
    text = safe_text(raw)
    assert text.isprintable()
    assert safe_text(text) == text
    assert msgspec.json.decode(msgspec.json.encode(text)) == text
