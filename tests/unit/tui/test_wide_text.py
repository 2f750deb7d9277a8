"""Names with wide characters and accents."""

import io
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.cells import cell_len

from gputop.model.snapshot import Process, Snapshot
from gputop.present.layout.align import align_columns
from gputop.present.layout.text import _truncate_middle
from gputop.present.monitor.snapshot_text import format_snapshot
from gputop_tui.drawing.text import TextLine, to_ascii, wrap_paragraph
from gputop_tui.profile.timeline import paint
from gputop_tui.profile.timeline.view import TraceView
from tests.support.traces import captured

PIECES = ["a", "_", " ", "矩", "커", "e\u0301", "ก็", "🚀", "❤\ufe0f", "1\ufe0f\u20e3", "µ"]
NAMES = st.lists(st.sampled_from(PIECES), min_size=1, max_size=40).map("".join)


def text_of(line):
    return "".join(segment.text for segment in line.segments)


def lane(name, columns, height):
    view = TraceView([captured([(name, 0, 5000), (name, 5000, 10), ("k", 9000, 1000)])], {}, 80)
    view.fit()
    return view, paint.lane_rows(view, view.lanes[0], columns, height)


def test_a_bar_shows_its_name_as_it_is_written():
    _, (row,) = lane("矩阵_cafe\u0301", 40, 1)
    assert text_of(TextLine().add_cells(row)).startswith("▏矩阵_cafe\u0301 ")
    _, rows = lane("矩阵乘法内核前向传播反向", 20, 2)
    assert [text_of(TextLine().add_cells(row[:10])) for row in rows] == ["▏矩阵乘法 ", "▏内核前向…"]


@given(NAMES, st.integers(10, 70), st.integers(1, 3), st.integers(0, 69))
def test_a_lane_keeps_its_width_in_unicode_and_in_ascii(name, columns, height, marked):
    view, rows = lane(name, columns, height)
    view.interval = lambda _: ((at := marked % columns * 10000 // columns + 1), at)
    paint.mark_link(view, rows[-1], 0)
    for text in (text_of(TextLine().add_cells(row)) for row in rows):
        assert (cell_len(text), len(to_ascii(text))) == (columns, columns)
        assert to_ascii(text).isascii()


@given(NAMES)
def test_wrapped_cut_and_aligned_text_fits(name):
    lines = wrap_paragraph(name, 20)
    assert all(line.width <= 20 for line in lines)
    assert "".join(map(text_of, lines)).replace(" ", "") == name.replace(" ", "")
    assert cell_len(_truncate_middle(name, 24)) <= 24
    assert len(set(map(cell_len, align_columns([[name, "1"], ["name", "22"]], [True, False])))) == 1


@pytest.mark.parametrize("encoding", ["utf-8", "ascii"])
def test_the_plain_process_table_is_aligned_in_any_encoding(encoding, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding))
    rows = tuple(Process(1, 0, user, "job") for user in ("ana", "王小明", "rene\u0301"))
    text = format_snapshot(Snapshot(time=1, host="", processes=rows)).encode(encoding).decode()
    assert len({cell_len(line) for line in text.splitlines()[-3:]}) == 1
