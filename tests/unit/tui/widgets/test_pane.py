"""Only the part of a line that changed is sent to the terminal."""

from hypothesis import given
from hypothesis import strategies as st

from gputop_tui.drawing.styles import BOLD, PLAIN
from gputop_tui.drawing.text import TextLine
from gputop_tui.widgets.pane import _changed_width

PART = st.tuples(st.text("a ▆界", max_size=4), st.sampled_from([PLAIN, BOLD]))
PARTS = st.lists(PART, max_size=4)


def cells_of(line):
    pairs = [(c, style) for text, style, _ in line.segments for c in text.replace("界", "<>")]
    return pairs + [(" ", PLAIN)] * (100 - len(pairs))


@given(PARTS, PARTS, PARTS)
def test_what_is_left_unsent_has_not_changed(one, other, shared):
    before, after = TextLine().add_all(one + shared), TextLine().add_all(other + shared)
    end = _changed_width(before, after, 100)
    assert cells_of(before)[end:] == cells_of(after)[end:]


def test_the_end_of_a_row_is_left_unsent():
    assert _changed_width(TextLine("7 12% train.py"), TextLine("7 96% train.py"), 100) == 4
