"""Passages and tables as plain text."""

import shutil
import sys
import textwrap
from bisect import bisect_right
from collections.abc import Iterable, Sequence

from gputop.present.report.counters import ReportBlock
from gputop.present.report.paragraphs import TextBlock
from gputop.present.report.tables import ReportTable, format_us
from gputop.present.table import align_columns, cell_width

MAX_ROWS = 10
MAX_COUNTER_ROWS = 26
FLOPS_HINT = "add --metrics flops"
_MIN_NAME_WIDTH, _MAX_NAME_WIDTH = 24, 100


def _text_width() -> int:
    return max(40, min(shutil.get_terminal_size((100, 24)).columns, 100))


def wrap_text(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(
        text,
        _text_width(),
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def format_text_blocks(passages: Iterable[TextBlock]) -> list[str]:
    lines = []
    for passage in passages:
        place = (
            f"  (see {format_us(passage.at_us)} into the trace)"
            if passage.at_us is not None
            else ""
        )
        lines.append(passage.title + place * passage.is_warning)
        lines += [line for text in passage.lines for line in wrap_text(text, "   ")]
        lines.append("")
    return lines


def _truncate_middle(name: str, room: int) -> str:
    """Leave out the middle of a name that is wider than `room` cells."""
    if cell_width(name) <= room:
        return name
    counts, front = range(1, room), room * 3 // 5
    head = bisect_right(counts, front, key=lambda count: cell_width(name[:count]))
    tail = bisect_right(counts, room - front - 3, key=lambda count: cell_width(name[-count:]))
    return f"{name[:head]}...{name[len(name) - tail :]}"


def _name_column_width(head: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    """On a terminal a row should not run over the line."""
    if not sys.stdout.isatty():
        return _MAX_NAME_WIDTH
    columns = [*zip(head, *rows, strict=True)][:-1]
    figures = sum(max(map(cell_width, column)) + 2 for column in columns)
    return max(
        _MIN_NAME_WIDTH, min(shutil.get_terminal_size().columns - 4 - figures, _MAX_NAME_WIDTH)
    )


def format_blocks(blocks: Iterable[ReportBlock], most: int | None, more: str) -> list[str]:
    lines = []
    for block in blocks:
        if isinstance(block, ReportTable):
            lines += format_tables([block], most, more)
        elif isinstance(block, TextBlock):
            lines += format_text_blocks([block])
        else:
            lines += [f"{block.title}  ({block.remark})", *block.lines(_text_width()), ""]
    return lines


def format_tables(tables: Iterable[ReportTable], most: int | None, more: str) -> list[str]:
    """A table with over `most` rows keeps the weightiest, in their order; `more` gives the rest."""
    lines = []
    for each in (each for each in tables if each.rows):
        ranked = sorted(range(len(each.rows)), key=lambda place: -each.rows[place].weight)
        rows = [each.rows[place].cells for place in sorted(ranked[:most])]
        room = _name_column_width(each.head, rows)
        rows = [
            (*cells[:-1], _truncate_middle(cells[-1], room) if most else cells[-1])
            for cells in rows
        ]
        lines.append(each.title + f"  ({each.remark})" * bool(each.remark))
        left = [False] * (len(each.head) - 1) + [True]
        lines += [f"   {line}" for line in align_columns([each.head, *rows], left)]
        if rest := len(each.rows) - len(rows):
            lines.append(f"   and {rest:,} more; {more}")
        lines.append("")
    return lines
