"""Lays out a report's blocks as lines, and finds where a cursor can rest among them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from rich.cells import cell_len
from rich.style import Style

from gputop.model.report import Finding, SourceTotal
from gputop.present.blocks import ReportBlock, ReportTable, RooflinePlot, TableRow, TextBlock
from gputop.present.layout.roofline import draw_roofline
from gputop_tui.drawing.styles import ACCENT, BOLD, DIM, GOOD, PLAIN, SELECTED, WARNING
from gputop_tui.drawing.text import (
    TextLine,
    code_line,
    elide_middle,
    fit_width,
    split_code,
    wrap_paragraph,
)
from gputop_tui.widgets.pane import Fields

_MIN_NAME_WIDTH = 16
_MIN_CODE_WIDTH = 72  # of a line of source, below which the columns of the passes give way
_PASS_HEADINGS = "FORWARD", "BACKWARD"
_SHARE_BAR_WIDTH = 20
_MIN_WIDTH_FOR_BARS = 150


@dataclass(frozen=True)
class CursorStop:
    """A line that the cursor can rest on. `top` and `bottom` are lines to keep in sight with it."""

    line: int
    top: int
    bottom: int
    draw: Callable[[bool], TextLine]  # its argument is whether the cursor is there
    at_us: float | None
    duration_us: float | None = None
    name: str = ""
    fields: Fields | None = None
    source: SourceTotal | None = None
    finding: Finding | None = None


def _draw_with_cursor(text: str, style: Style, selected: bool) -> TextLine:
    line = TextLine(" ").add("▸" if selected else " ", ACCENT)
    return line.add(" ").add(text, SELECTED if selected else style)


def _draw_code(text: str, width: int) -> list[TextLine]:
    """Draw a place and its source, which gets a line of its own if both do not fit in one."""
    place, source = split_code(text)
    if cell_len(f"   {place}  {source.strip()} ") <= width or not source:
        return [TextLine("   ").extend(code_line(text, width - 4))]
    return [*_draw_code(place, width), TextLine("     " + fit_width(source.strip(), width - 6))]


def _matching_rows(table: ReportTable, query: str) -> list[TableRow]:
    """Return the rows whose name matches. An inner row brings the one that it stands under."""
    rows: list[TableRow] = []
    is_wanted = False
    for row in reversed(table.rows):
        matches = query in row.cells[-1].casefold()
        is_inner = table.is_code and row.cells[-1].startswith(" ")
        if matches or (is_wanted and not is_inner):
            rows.append(row)
        is_wanted = is_inner and (is_wanted or matches)
    return rows[::-1]


def _format_values(widths: dict[int, int], cells: Sequence[str]) -> str:
    return "".join(fit_width(cells[n], w, align_left=False) + "  " for n, w in widths.items())


class ReportLayout:
    """Blocks as lines. A row is drawn only when it shows: a graph can have many thousands."""

    def __init__(self, blocks: Sequence[ReportBlock], width: int, query: str) -> None:
        self.lines: list[TextLine | CursorStop] = []
        self._width = width
        self._bar_width = _SHARE_BAR_WIDTH if width >= _MIN_WIDTH_FOR_BARS else 0
        for block in blocks:
            match block:
                case ReportTable():
                    self._add_table(block, query.casefold())
                case TextBlock():
                    body = [line for text in block.code for line in _draw_code(text, width)]
                    body += (line for text in block.lines for line in wrap_paragraph(text, width))
                    self._add_titled(block, body)
                case RooflinePlot():
                    body = [
                        TextLine().add_all((text, ACCENT if mark else PLAIN) for text, mark in row)
                        for row in draw_roofline(block, width)
                    ]
                    self._add_titled(TextBlock(block.title, subtitle=block.subtitle), body)
        del self.lines[-1:]  # the gap after the last block
        self.stops = [line for line in self.lines if isinstance(line, CursorStop)]

    def _add_titled(self, block: TextBlock, body: list[TextLine]) -> None:
        style = BOLD if block.is_warning else DIM

        def draw(selected: bool) -> TextLine:
            line = _draw_with_cursor(block.title, WARNING if block.is_warning else BOLD, selected)
            return line.add_if_fits([block.subtitle], self._width, style)

        if block.finding and cell_len(f"   {block.title}  {block.subtitle}") > self._width:
            body = [*wrap_paragraph(block.subtitle, self._width, style), *body]
        top = len(self.lines)
        stop = CursorStop(
            top, top, top + len(body), draw, block.at_us, block.duration_us, finding=block.finding
        )
        self.lines += [stop, *body, TextLine()]

    def _format_row(self, widths: dict[int, int], cells: Sequence[str]) -> str:
        values = _format_values(widths, cells)
        return values + elide_middle(cells[-1], self._width - 4 - cell_len(values))

    def _draw_row(self, widths: dict[int, int], row: TableRow, selected: bool) -> TextLine:
        return _draw_with_cursor(self._format_row(widths, row.cells), PLAIN, selected)

    def _draw_code_row(self, widths: dict[int, int], row: TableRow, selected: bool) -> TextLine:
        line = _draw_with_cursor("", PLAIN, selected)
        if self._bar_width and row.source:
            line.add_bar((row.source.share_pct or 0) / 100, self._bar_width, GOOD).add(" ")
        line.add(_format_values(widths, row.cells), SELECTED if selected else PLAIN)
        style = SELECTED if selected else None
        return line.extend(code_line(row.cells[-1], self._width - 1 - line.width, style))

    def _fit_columns(self, table: ReportTable, rows: list[TableRow]) -> dict[int, int]:
        """Return the width of each column of values that fits. They drop from the right."""
        columns = zip(table.headings, *(row.cells for row in rows), strict=True)
        *values, name_width = (max(map(cell_len, column)) for column in columns)
        widths = dict(enumerate(values))

        def fits(min_name_width: int) -> bool:
            used = sum(widths.values()) + 2 * len(widths)
            return used <= self._width - 4 - min(name_width, min_name_width)

        if table.is_code and not fits(_MIN_CODE_WIDTH):
            widths = {n: w for n, w in widths.items() if table.headings[n] not in _PASS_HEADINGS}
        while widths and not fits(_MIN_NAME_WIDTH):
            widths.popitem()
        return widths

    def _add_table(self, table: ReportTable, query: str) -> None:
        if not (rows := _matching_rows(table, query)):
            return
        widths = self._fit_columns(table, rows)
        top, headings = len(self.lines), self._format_row(widths, table.headings)
        if table.is_code:  # its last heading serves as the title, which leaves a row for code
            indent = " " * (4 + self._bar_width if self._bar_width else 3)
            self.lines.append(title := TextLine(indent + headings, BOLD))
        else:
            self.lines += (
                (title := TextLine(f"   {table.title}", BOLD)),
                TextLine(f"   {headings}", DIM),
            )
        title.add_if_fits([table.subtitle], self._width, DIM)
        labels = [heading.capitalize() for heading in table.headings]
        for line, row in enumerate(rows, len(self.lines)):
            stop = CursorStop(
                line,
                top=top if row is rows[0] else line,
                bottom=line,
                draw=partial(self._draw_code_row if table.is_code else self._draw_row, widths, row),
                at_us=row.at_us,
                name=row.cells[-1],
                fields=list(zip(labels, row.cells, strict=True)),
                source=row.source,
            )
            self.lines.append(stop)
        self.lines.append(TextLine())
