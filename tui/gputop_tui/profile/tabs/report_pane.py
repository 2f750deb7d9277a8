"""The pane of every tab but the kernels': tables and passages. Its cursor moves the timeline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from rich.cells import cell_len
from textual import events

from gputop.present.report.counters import ReportBlock
from gputop.present.report.paragraphs import TextBlock
from gputop.present.report.roofline_plot import RooflinePlot
from gputop.present.report.tables import ReportTable, TableRow
from gputop_tui import keys
from gputop_tui.drawing.text import (
    ACCENT,
    BOLD,
    DIM,
    PLAIN,
    SELECTED,
    WARNING,
    TextLine,
    elide_middle,
    fit_width,
    wrap_paragraph,
)
from gputop_tui.profile.tabs.tab_bar import TABS, draw_tab_bar, tab_at
from gputop_tui.profile.timeline.pane import TimelinePane
from gputop_tui.profile.timeline.view import TraceView
from gputop_tui.widgets.pane import Facts, ListPane

_MIN_NAME_WIDTH = 16


@dataclass(frozen=True)
class _CursorStop:
    """A line that the cursor can rest on. `top` and `bottom` are lines to keep in sight with it."""

    line: int
    top: int
    bottom: int
    draw: Callable[[bool], TextLine]
    name: str
    at_us: float | None
    duration_us: float | None = None
    facts: Facts | None = None


class _ReportLayout:
    """Rows are drawn only when they show: a graph can have many thousands."""

    def __init__(self, blocks: Sequence[ReportBlock], width: int, query: str) -> None:
        self.lines: list[TextLine | _CursorStop] = []
        self._width, self._query = width, query.casefold()
        for block in blocks:
            if isinstance(block, ReportTable):
                self._add_table(block)
            elif isinstance(block, TextBlock):
                self._add_passage(block)
            else:
                self._add_plot(block)
        del self.lines[-1:]
        self.stops = [line for line in self.lines if isinstance(line, _CursorStop)]

    def _add_plot(self, plot: RooflinePlot) -> None:
        body = [
            TextLine().add_all((text, ACCENT if marked else PLAIN) for text, marked in row)
            for row in plot.segments(self._width)
        ]
        self._add_passage(TextBlock(plot.title), body, plot.remark)

    def _add_passage(
        self, passage: TextBlock, drawn: Sequence[TextLine] = (), remark: str = ""
    ) -> None:
        def draw(focused: bool) -> TextLine:
            style = SELECTED if focused else WARNING if passage.is_warning else BOLD
            line = (
                TextLine(" ")
                .add("▸" if focused else " ", ACCENT)
                .add(" ")
                .add(passage.title, style)
            )
            return line.add_fitting([remark] * bool(remark), self._width, DIM)

        body = [line for text in passage.lines for line in wrap_paragraph(text, self._width)]
        body += drawn
        at = len(self.lines)
        place = passage.at_us, passage.duration_us
        self.lines += [_CursorStop(at, at, at + len(body), draw, "", *place), *body, TextLine()]

    def _row(self, widths: list[int], cells: Sequence[str], focused: bool) -> TextLine:
        figures = "".join(
            fit_width(cell, width, left=False) + "  "
            for cell, width in zip(cells, widths, strict=False)
        )
        name = elide_middle(cells[-1], self._width - 4 - cell_len(figures))
        line = TextLine(" ").add("▸" if focused else " ", ACCENT).add(" ")
        return line.add(figures + name, SELECTED if focused else PLAIN)

    def _add_table(self, table: ReportTable) -> None:
        rows: list[TableRow] = [
            row for row in table.rows if self._query in row.cells[-1].casefold()
        ]
        if not rows:
            return
        columns = zip(table.head, *(row.cells for row in rows), strict=True)
        *widths, names = (max(map(cell_len, column)) for column in columns)
        while (
            widths and sum(widths) + 2 * len(widths) + min(names, _MIN_NAME_WIDTH) > self._width - 4
        ):
            widths.pop()
        top = len(self.lines)
        self.lines.append(
            TextLine(f"   {table.title}", BOLD).add_fitting([table.remark], self._width, DIM)
        )
        self.lines.append(
            TextLine("".join(s.text for s in self._row(widths, table.head, False).segments), DIM)
        )
        for row in rows:
            at, draw = len(self.lines), partial(self._row, widths, row.cells)
            facts = [(h.capitalize(), cell) for h, cell in zip(table.head, row.cells, strict=True)]
            first = top if at == top + 2 else at
            self.lines.append(
                _CursorStop(at, first, at, draw, row.cells[-1], row.at_us, facts=facts)
            )
        self.lines.append(TextLine())


class ReportPane(ListPane):
    KEYS = keys.LIST_KEYS
    HINTS = ("↑↓ choose", "enter go to it", "1 timeline", "2-7 tabs", "z enlarge", "/ search")
    HEAD_LINES = 1

    def __init__(self, view: TraceView) -> None:
        super().__init__()
        self.view, self.tab = view, keys.FINDINGS_TAB
        self._made: tuple[tuple[object, ...], _ReportLayout] | None = None
        self._subject: object = None
        self._first_line = 0

    @property
    def _page(self) -> _ReportLayout:
        view, width = self.view, self.app.size.width
        subject, form = (view.range_report, self.tab, view.query), (len(view.troubles), width)
        if subject != self._subject:
            self.cursor = self._first_line = 0
        if self._made is None or (subject, form) != (self._subject, self._made[0]):
            self._made = (
                form,
                _ReportLayout(
                    TABS[self.tab].blocks(view), width, view.query * TABS[self.tab].searched
                ),
            )
        self._subject = subject
        return self._made[1]

    @property
    def row_count(self) -> int:
        return len(self._page.stops)

    def choose(self, row: int) -> None:
        if stops := self._page.stops:
            self.cursor = max(0, min(row, len(stops) - 1))
            if (stop := stops[self.cursor]).at_us is not None:
                self.view.show(stop.at_us, stop.duration_us, stop.name)
            self.post_message(TimelinePane.Moved())

    def action_move(self, rows: int) -> None:
        """A passage that is taller than the pane scrolls before the cursor leaves it."""
        stops, room = self._page.stops, self.size.height - self.HEAD_LINES
        # Keys that are typed ahead arrive before the pane has a size.
        if stops and rows == 1 and 0 < room <= stops[self.cursor].bottom - self._first_line:
            self._first_line += 1
            self.redraw()
        else:
            super().action_move(rows)

    def action_details(self) -> None:
        self.choose(self.cursor)
        for stop in self._page.stops[self.cursor :][:1]:
            if stop.at_us is not None:
                self.post_message(self.Wanted(1))
            elif stop.facts:
                self.post_message(self.Details(stop.name, stop.facts))

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()
        line = self._first_line + event.y - self.HEAD_LINES
        if event.y < self.HEAD_LINES:
            self.post_message(self.Wanted(tab_at(self.view, self.tab, self.size.width, event.x)))
        else:
            self.choose(sum(stop.top <= line for stop in self._page.stops) - 1)

    def _bring_into_sight(self, stop: _CursorStop, room: int) -> None:
        lowest = stop.bottom - room + 1
        if stop.bottom - stop.top >= room:
            inside = stop.top <= self._first_line <= lowest
            self._first_line = self._first_line if inside else max(stop.top, stop.line - room + 1)
        else:
            self._first_line = max(min(self._first_line, stop.top), lowest, 0)

    def draw(self, width: int, height: int) -> list[TextLine]:
        page, room = self._page, height - self.HEAD_LINES
        if not page.stops:
            empty = (
                f"Nothing here matches /{self.view.query}"
                if self.view.query
                else TABS[self.tab].if_empty
            )
            return [
                draw_tab_bar(self.view, self.tab, [], width, self.active),
                *wrap_paragraph(empty, width, DIM),
            ]
        self.cursor = min(self.cursor, len(page.stops) - 1)
        chosen = page.stops[self.cursor]
        self._bring_into_sight(chosen, room)
        below = len(page.lines) - self._first_line - room
        lines = [
            draw_tab_bar(self.view, self.tab, [f"↓ {below:,}"] * (below > 0), width, self.active)
        ]
        return lines + [
            line.draw(self.active and line is chosen) if isinstance(line, _CursorStop) else line
            for line in page.lines[self._first_line :][:room]
        ]
