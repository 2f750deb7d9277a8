"""Lays out a report's blocks as plain text."""

import shutil
import sys
import textwrap
from bisect import bisect_right
from collections.abc import Iterable, Sequence

from gputop.present.blocks import ReportBlock, ReportTable, RooflinePlot, TextBlock
from gputop.present.layout.align import align_columns, cell_width
from gputop.present.layout.roofline import format_roofline

MAX_ROWS = 10
_MIN_NAME_WIDTH, _MAX_NAME_WIDTH = 24, 100
_MAX_TITLE_WIDTH = 80
_INDENT = "   "


def _text_width() -> int:
    return max(40, min(shutil.get_terminal_size((100, 24)).columns, 100))


def _format_title(title: str, subtitle: str) -> str:
    return f"{title}  ({subtitle})" if subtitle else title


def _format_text(block: TextBlock) -> list[str]:
    wrapper = textwrap.TextWrapper(
        _text_width(),
        initial_indent=_INDENT,
        subsequent_indent=_INDENT,
        break_long_words=False,
        break_on_hyphens=False,
    )
    body = [line for paragraph in block.lines for line in wrapper.wrap(paragraph)]
    code = [_INDENT + _truncate_end(line, _text_width() - len(_INDENT)) for line in block.code]
    room = min(_text_width(), _MAX_TITLE_WIDTH) - cell_width(block.title) - 2
    return [f"{block.title}  {block.subtitle:>{max(room, 0)}}".rstrip(), *code, *body]


def _truncate_end(text: str, width: int) -> str:
    if cell_width(text) <= width:
        return text
    kept = bisect_right(range(1, width), width - 3, key=lambda count: cell_width(text[:count]))
    return f"{text[:kept]}..."


def _truncate_middle(name: str, width: int) -> str:
    """Leave out the middle of a name that is wider than `width` cells."""
    if cell_width(name) <= width:
        return name
    counts, head_width = range(1, width), width * 3 // 5
    head = bisect_right(counts, head_width, key=lambda count: cell_width(name[:count]))
    tail = bisect_right(counts, width - head_width - 3, key=lambda count: cell_width(name[-count:]))
    return f"{name[:head]}...{name[len(name) - tail :]}"


def _name_column_width(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> int:
    """Return the width left for the last column, so that no row wraps on a terminal."""
    if not sys.stdout.isatty():
        return _MAX_NAME_WIDTH
    columns = [*zip(headings, *rows, strict=True)][:-1]
    used = sum(max(map(cell_width, column)) + 2 for column in columns)
    return max(_MIN_NAME_WIDTH, min(shutil.get_terminal_size().columns - 4 - used, _MAX_NAME_WIDTH))


def keep_top_rows(table: ReportTable, max_rows: int | None) -> list[tuple[str, ...]]:
    """Return the cells of the rows of highest priority, in the table's order."""
    ranked = sorted(range(len(table.rows)), key=lambda n: -table.rows[n].priority)
    return [table.rows[n].cells for n in sorted(ranked[:max_rows])]


def _format_table(table: ReportTable, max_rows: int | None, more_hint: str) -> list[str]:
    rows = keep_top_rows(table, max_rows)
    if max_rows:
        width = _name_column_width(table.headings, rows)
        truncate = _truncate_end if table.is_code else _truncate_middle
        rows = [(*values, truncate(name, width)) for *values, name in rows]
    left = [False] * (len(table.headings) - 1) + [True]
    lines = align_columns([table.headings, *rows], left)
    if omitted := len(table.rows) - len(rows):
        lines.append(f"and {omitted:,} more; {more_hint}")
    return [_format_title(table.title, table.subtitle), *(_INDENT + line for line in lines)]


def format_blocks(
    blocks: Iterable[ReportBlock], max_rows: int | None = None, more_hint: str = ""
) -> list[str]:
    """Return the lines of the blocks, with an empty line after each.

    A table is cut to `max_rows`, and then ends with `more_hint`, which says how to see the rest.
    """
    lines = []
    for block in blocks:
        match block:
            case TextBlock():
                lines += [*_format_text(block), ""]
            case ReportTable() if block.rows:
                lines += [*_format_table(block, max_rows, more_hint), ""]
            case RooflinePlot():
                title = _format_title(block.title, block.subtitle)
                lines += [title, *format_roofline(block, _text_width()), ""]
    return lines
