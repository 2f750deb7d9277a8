"""Passages and tables as plain text."""

import shutil
import sys
import textwrap
from bisect import bisect_right
from collections.abc import Iterable, Sequence

from gputop.present.report.counters import Block
from gputop.present.report.paragraphs import Passage
from gputop.present.report.tables import Table, time
from gputop.present.table import cell_width, table

ROWS_SHOWN = 10
COUNTER_ROWS_SHOWN = 26
FOR_FLOPS = "add --metrics flops"
_SHORTEST_NAME, _LONGEST_NAME = 24, 100


def _width() -> int:
    return max(40, min(shutil.get_terminal_size((100, 24)).columns, 100))


def wrapped(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(
        text,
        _width(),
        initial_indent=indent,
        subsequent_indent=indent,
        break_long_words=False,
        break_on_hyphens=False,
    )


def passage_lines(passages: Iterable[Passage]) -> list[str]:
    lines = []
    for passage in passages:
        place = f"  (see {time(passage.at_us)} into the trace)" if passage.at_us is not None else ""
        lines.append(passage.title + place * passage.alarming)
        lines += [line for text in passage.lines for line in wrapped(text, "   ")]
        lines.append("")
    return lines


def _cut(name: str, room: int) -> str:
    """Leave out the middle of a name that is wider than `room` cells."""
    if cell_width(name) <= room:
        return name
    counts, front = range(1, room), room * 3 // 5
    head = bisect_right(counts, front, key=lambda count: cell_width(name[:count]))
    tail = bisect_right(counts, room - front - 3, key=lambda count: cell_width(name[-count:]))
    return f"{name[:head]}...{name[len(name) - tail :]}"


def _room_for_names(head: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    """On a terminal a row should not run over the line."""
    if not sys.stdout.isatty():
        return _LONGEST_NAME
    columns = [*zip(head, *rows, strict=True)][:-1]
    figures = sum(max(map(cell_width, column)) + 2 for column in columns)
    return max(_SHORTEST_NAME, min(shutil.get_terminal_size().columns - 4 - figures, _LONGEST_NAME))


def block_lines(blocks: Iterable[Block], most: int | None, more: str) -> list[str]:
    lines = []
    for block in blocks:
        if isinstance(block, Table):
            lines += table_lines([block], most, more)
        elif isinstance(block, Passage):
            lines += passage_lines([block])
        else:
            lines += [f"{block.title}  ({block.remark})", *block.lines(_width()), ""]
    return lines


def table_lines(tables: Iterable[Table], most: int | None, more: str) -> list[str]:
    """A table with over `most` rows keeps the weightiest, in their order; `more` gives the rest."""
    lines = []
    for each in (each for each in tables if each.rows):
        ranked = sorted(range(len(each.rows)), key=lambda place: -each.rows[place].weight)
        rows = [each.rows[place].cells for place in sorted(ranked[:most])]
        room = _room_for_names(each.head, rows)
        rows = [(*cells[:-1], _cut(cells[-1], room) if most else cells[-1]) for cells in rows]
        lines.append(each.title + f"  ({each.remark})" * bool(each.remark))
        left = [False] * (len(each.head) - 1) + [True]
        lines += [f"   {line}" for line in table([each.head, *rows], left)]
        if rest := len(each.rows) - len(rows):
            lines.append(f"   and {rest:,} more; {more}")
        lines.append("")
    return lines
