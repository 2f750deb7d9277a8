"""Every tab but Kernels: what each holds of the report, and the pane that shows it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from rich.cells import cell_len
from rich.style import Style
from textual import events

from gputop.present.blocks import ReportBlock, ReportTable, RooflinePlot, TextBlock
from gputop.present.layout.roofline import draw_roofline
from gputop.present.report import tables
from gputop.present.report.counters import counter_blocks
from gputop.present.report.paragraphs import text_blocks
from gputop_tui.drawing.styles import ACCENT, BOLD, DIM, PLAIN, SELECTED, WARNING
from gputop_tui.drawing.text import TextLine, elide_middle, fit_width, wrap_paragraph
from gputop_tui.profile.tabs import Tab, TabRequested
from gputop_tui.profile.tabs.tab_bar import draw_tab_bar, tab_at
from gputop_tui.profile.timeline.pane import TimelinePane
from gputop_tui.profile.timeline.view import TraceView
from gputop_tui.widgets.pane import Fields, ListPane

_MIN_NAME_WIDTH = 16
_MAX_GRAPH_NODES = 5
_EMPTY_TEXTS = {
    Tab.GRAPHS: "No CUDA or HIP graph ran here.",
    Tab.FINDINGS: "No kernel ran here.",
    Tab.COUNTERS: "This trace has no hardware counters. To measure a running job's, press C on it "
    "in the monitor, or run gputop capture --counters. Public builds of PyTorch record none, even "
    "if profiler_metrics asks for them.",
    Tab.TIME: "No GPU work ran here.",
    Tab.OPERATORS: "Nothing was recorded on the host. Operators are in torch.profiler's traces; a "
    "capture has calls with --api, and NVTX ranges if the job was started with gputop run.",
}


def tab_blocks(view: TraceView, tab: Tab) -> Sequence[ReportBlock]:
    """Return what a tab shows of the trace, or of its range."""
    report = view.range_report
    match tab:
        case Tab.GRAPHS:
            return tables.graph_tables(report, _MAX_GRAPH_NODES)
        case Tab.COUNTERS:
            hint = "press C and then f" if view.can_recapture else "capture with --metrics flops"
            return counter_blocks(report, hint)
        case Tab.TIME:
            return tables.time_tables(report)
        case Tab.OPERATORS:
            return tables.host_tables(report)
    hint = "Press L to capture for longer." if view.can_recapture else "Record for longer."
    blocks = text_blocks(report, "Press Esc to release the range." if view.time_range else hint)
    return [*blocks, TextBlock("Failed", view.errors, is_warning=True)] if view.errors else blocks


@dataclass(frozen=True)
class _CursorStop:
    """A line that the cursor can rest on. `top` and `bottom` are lines to keep in sight with it."""

    line: int
    top: int
    bottom: int
    draw: Callable[[bool], TextLine]  # its argument is whether the cursor is there
    at_us: float | None
    duration_us: float | None = None
    name: str = ""
    fields: Fields | None = None


def _draw_with_cursor(text: str, style: Style, selected: bool) -> TextLine:
    line = TextLine(" ").add("▸" if selected else " ", ACCENT)
    return line.add(" ").add(text, SELECTED if selected else style)


class _ReportLayout:
    """Blocks as lines. A row is drawn only when it shows: a graph can have many thousands."""

    def __init__(self, blocks: Sequence[ReportBlock], width: int, query: str) -> None:
        self.lines: list[TextLine | _CursorStop] = []
        self._width = width
        for block in blocks:
            match block:
                case ReportTable():
                    self._add_table(block, query.casefold())
                case TextBlock():
                    body = [line for text in block.lines for line in wrap_paragraph(text, width)]
                    self._add_titled(block, body)
                case RooflinePlot():
                    body = [
                        TextLine().add_all((text, ACCENT if mark else PLAIN) for text, mark in row)
                        for row in draw_roofline(block, width)
                    ]
                    self._add_titled(TextBlock(block.title), body, block.subtitle)
        del self.lines[-1:]  # the gap after the last block
        self.stops = [line for line in self.lines if isinstance(line, _CursorStop)]

    def _add_titled(self, block: TextBlock, body: list[TextLine], subtitle: str = "") -> None:
        def draw(selected: bool) -> TextLine:
            line = _draw_with_cursor(block.title, WARNING if block.is_warning else BOLD, selected)
            return line.add_if_fits([subtitle], self._width, DIM)

        top = len(self.lines)
        stop = _CursorStop(top, top, top + len(body), draw, block.at_us, block.duration_us)
        self.lines += [stop, *body, TextLine()]

    def _format_row(self, widths: list[int], cells: Sequence[str]) -> str:
        pairs = zip(cells, widths, strict=False)
        values = "".join(fit_width(cell, width, align_left=False) + "  " for cell, width in pairs)
        return values + elide_middle(cells[-1], self._width - 4 - cell_len(values))

    def _draw_row(self, widths: list[int], cells: Sequence[str], selected: bool) -> TextLine:
        return _draw_with_cursor(self._format_row(widths, cells), PLAIN, selected)

    def _add_table(self, table: ReportTable, query: str) -> None:
        """Add the rows whose name, in the last column, matches. Columns drop from the right."""
        if not (rows := [row for row in table.rows if query in row.cells[-1].casefold()]):
            return
        columns = zip(table.headings, *(row.cells for row in rows), strict=True)
        *widths, name_width = (max(map(cell_len, column)) for column in columns)
        available = self._width - 4 - min(name_width, _MIN_NAME_WIDTH)
        while widths and sum(widths) + 2 * len(widths) > available:
            widths.pop()
        title_line = len(self.lines)
        title = TextLine(f"   {table.title}", BOLD).add_if_fits([table.subtitle], self._width, DIM)
        self.lines += title, TextLine(f"   {self._format_row(widths, table.headings)}", DIM)
        labels = [heading.capitalize() for heading in table.headings]
        for line, row in enumerate(rows, len(self.lines)):
            stop = _CursorStop(
                line,
                top=title_line if line == title_line + 2 else line,
                bottom=line,
                draw=partial(self._draw_row, widths, row.cells),
                at_us=row.at_us,
                name=row.cells[-1],
                fields=list(zip(labels, row.cells, strict=True)),
            )
            self.lines.append(stop)
        self.lines.append(TextLine())


class ReportPane(ListPane):
    """Shows a tab's tables, paragraphs and plots. Its cursor moves the timeline."""

    HEADER_HEIGHT = 1
    hints = ("↑↓ choose", "enter go to it", "1 timeline", "2-7 tabs", "z enlarge", "/ search")

    def __init__(self, view: TraceView) -> None:
        super().__init__()
        self.view = view
        self.tab = Tab.FINDINGS
        self._cached_page = _ReportLayout([], 0, "")
        self._content_key: object = None
        self._page_key: object = None
        self._first_line = 0

    @property
    def _page(self) -> _ReportLayout:
        """The open tab's lines. With other content, the cursor goes back to the top."""
        view = self.view
        width = self.app.size.width
        if (content_key := (view.range_report, self.tab, view.query)) != self._content_key:
            self.cursor = self._first_line = 0
            self._page_key = None
        self._content_key = content_key
        if (page_key := (len(view.errors), width)) != self._page_key:
            self._page_key = page_key
            query = "" if self.tab == Tab.TIME else view.query
            self._cached_page = _ReportLayout(tab_blocks(view, self.tab), width, query)
        return self._cached_page

    @property
    def row_count(self) -> int:
        return len(self._page.stops)

    def select(self, row: int) -> None:
        if stops := self._page.stops:
            self.cursor = max(0, min(row, len(stops) - 1))
            if (stop := stops[self.cursor]).at_us is not None:
                self.view.go_to(stop.at_us, stop.duration_us, stop.name)
            self.post_message(TimelinePane.Moved())

    def action_move(self, rows: int) -> None:
        """Move the cursor. A block that is taller than the pane scrolls before it is left."""
        stops = self._page.stops
        height = self.size.height - self.HEADER_HEIGHT  # below 0 for keys that are typed ahead
        if stops and rows == 1 and 0 < height <= stops[self.cursor].bottom - self._first_line:
            self._first_line += 1
            self.redraw()
        else:
            super().action_move(rows)

    def action_details(self) -> None:
        self.select(self.cursor)
        stop = self._page.stops[self.cursor] if self._page.stops else None
        if stop and stop.at_us is not None:
            self.post_message(TabRequested(Tab.TIMELINE))
        elif stop and stop.fields:
            self.post_message(self.ShowDetails(stop.name, stop.fields))

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()
        if event.y < self.HEADER_HEIGHT:
            self.post_message(TabRequested(tab_at(self.view, self.tab, self.size.width, event.x)))
        else:
            line = self._first_line + event.y - self.HEADER_HEIGHT
            self.select(sum(stop.top <= line for stop in self._page.stops) - 1)

    def _scroll_to_stop(self, stop: _CursorStop, height: int) -> None:
        at_bottom = stop.bottom - height + 1  # the first line, if the stop's bottom is the last
        if stop.bottom - stop.top < height:
            self._first_line = max(min(self._first_line, stop.top), at_bottom, 0)
        elif not stop.top <= self._first_line <= at_bottom:
            self._first_line = max(stop.top, stop.line - height + 1)

    def draw(self, width: int, height: int) -> list[TextLine]:
        page = self._page
        if not page.stops:
            query = self.view.query
            text = f"Nothing here matches /{query}" if query else _EMPTY_TEXTS[self.tab]
            bar = draw_tab_bar(self.view, self.tab, "", width, self.active)
            return [bar, *wrap_paragraph(text, width, DIM)]
        height -= self.HEADER_HEIGHT
        self.cursor = min(self.cursor, len(page.stops) - 1)
        self._scroll_to_stop(selected := page.stops[self.cursor], height)
        below = len(page.lines) - self._first_line - height
        note = f"↓ {below:,}" if below > 0 else ""
        return [draw_tab_bar(self.view, self.tab, note, width, self.active)] + [
            line.draw(self.active and line is selected) if isinstance(line, _CursorStop) else line
            for line in page.lines[self._first_line : self._first_line + height]
        ]
