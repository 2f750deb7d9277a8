"""What most tabs hold of the report, and the pane that shows it."""

from collections.abc import Sequence

from textual import events

from gputop.present.blocks import ReportBlock, TextBlock
from gputop.present.report import tables
from gputop.present.report.categories import category_table
from gputop.present.report.counters import counter_blocks
from gputop.present.report.paragraphs import text_blocks
from gputop.present.report.phases import phase_details, phase_table
from gputop.present.report.source import source_tables
from gputop_tui.drawing.styles import DIM
from gputop_tui.drawing.text import TextLine, wrap_paragraph
from gputop_tui.profile.tabs import Tab, TabRequested
from gputop_tui.profile.tabs.report_layout import CursorStop, ReportLayout
from gputop_tui.profile.tabs.source_pane import explain_no_stacks
from gputop_tui.profile.tabs.tab_bar import draw_tab_bar, tab_at
from gputop_tui.profile.timeline.pane import TimelinePane
from gputop_tui.profile.timeline.view import TraceView
from gputop_tui.widgets.pane import ListPane

_MAX_GRAPH_NODES = 5
_EMPTY_TEXTS = {
    Tab.GRAPHS: "No CUDA or HIP graph ran here.",
    Tab.FINDINGS: "No kernel ran here.",
    Tab.COUNTERS: "This trace has no hardware counters. To measure a running job's, press C on it "
    "in the monitor, or run gputop capture --counters. Public builds of PyTorch record none, even "
    "if profiler_metrics asks for them.",
    Tab.TIME: "No GPU work ran here.",
    Tab.OPERATORS: "No annotation, operator or call was timed on the host. A capture has PyTorch's "
    "record_function ranges, calls with --api, and NVTX ranges if the job was started with gputop "
    "run. GPU time by operator is in tab 8.",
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
            return [category_table(report), *tables.time_tables(report)]
        case Tab.OPERATORS:
            return tables.host_tables(report)
        case Tab.LINES:
            lines, *others = source_tables(report, view.lists_all_lines or bool(view.query))
            if lines.rows or not any(table.rows for table in others):
                return [lines, *others]
            return [*others, TextBlock("Lines", [explain_no_stacks(view)])]
    hint = "Press L to capture for longer." if view.can_recapture else "Record for longer."
    blocks: list[ReportBlock] = [
        *text_blocks(report, "Press Esc to release the range." if view.time_range else hint),
        *(phase_details(report) if len(report.phases) > 1 else [phase_table(report)]),
    ]
    return [*blocks, TextBlock("Failed", view.errors, is_warning=True)] if view.errors else blocks


class ReportPane(ListPane):
    """Shows a tab's tables, paragraphs and plots. Its cursor moves the timeline."""

    HEADER_HEIGHT = 1
    hints: tuple[str, ...] = (
        *("enter go to it", "↑↓ choose", "1-9 tabs", "esc back"),
        *("+- zoom", "z enlarge", "/ search"),
    )

    def __init__(self, view: TraceView) -> None:
        super().__init__()
        self.view = view
        self.tab = Tab.FINDINGS
        self._cached_page = ReportLayout([], 0, "")
        self._content_key: object = None
        self._page_key: object = None
        self._first_line = 0

    def _first_cursor(self, stops: list[CursorStop]) -> int:
        """Return where the cursor goes when the tab has other content."""
        return 0

    @property
    def _page(self) -> ReportLayout:
        """The open tab's lines."""
        view = self.view
        content_key = view.range_report, self.tab, view.query
        page_key = len(view.errors), view.lists_all_lines, (width := self.app.size.width)
        if (is_new := content_key != self._content_key) or page_key != self._page_key:
            query = "" if self.tab == Tab.TIME else view.query
            self._cached_page = ReportLayout(tab_blocks(view, self.tab), width, query)
        if is_new:
            self.cursor, self._first_line = self._first_cursor(self._cached_page.stops), 0
        self._content_key, self._page_key = content_key, page_key
        return self._cached_page

    @property
    def row_count(self) -> int:
        return len(self._page.stops)

    def select(self, row: int) -> None:
        if stops := self._page.stops:
            self.cursor = max(0, min(row, len(stops) - 1))
            if finding := (stop := stops[self.cursor]).finding:
                self.view.go_to_finding(finding)
            elif stop.at_us is not None:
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

    def _scroll_to_stop(self, stop: CursorStop, height: int) -> None:
        at_bottom = stop.bottom - height + 1  # the first line, if the stop's bottom is the last
        if stop.bottom - stop.top < height:
            self._first_line = max(min(self._first_line, stop.top), at_bottom, 0)
        elif not stop.top <= self._first_line <= at_bottom:
            self._first_line = max(stop.top, stop.line - height + 1)

    def draw(self, width: int, height: int) -> list[TextLine]:
        page = self._page
        if not page.stops:
            query = self.view.query
            empty = _EMPTY_TEXTS.get(self.tab) or explain_no_stacks(self.view)
            text = f"Nothing here matches /{query}" if query else empty
            bar = draw_tab_bar(self.view, self.tab, "", width, self.active)
            return [bar, *wrap_paragraph(text, width, DIM)]
        height -= self.HEADER_HEIGHT
        self.cursor = min(self.cursor, len(page.stops) - 1)
        self._scroll_to_stop(selected := page.stops[self.cursor], height)
        below = len(page.lines) - self._first_line - height
        notes = [f"/{self.view.query}"] if self.view.query and self.tab != Tab.TIME else []
        note = "  ".join([*notes, f"↓ {below:,}"] if below > 0 else notes)
        return [draw_tab_bar(self.view, self.tab, note, width, self.active)] + [
            line.draw(self.active and line is selected) if isinstance(line, CursorStop) else line
            for line in page.lines[self._first_line : self._first_line + height]
        ]
