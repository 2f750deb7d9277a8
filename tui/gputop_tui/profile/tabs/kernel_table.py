"""The table of kernels by total time. Its cursor moves the timeline."""

from textual import events

from gputop.base.units import format_pct_of
from gputop.model.report import KernelTotal
from gputop.present.report.tables import format_us
from gputop_tui import keys
from gputop_tui.drawing.text import BOLD, DIM, PLAIN, SELECTED, TextLine, wrap_paragraph
from gputop_tui.profile.kernel_format import format_kernel_name, share_bar_width
from gputop_tui.profile.tabs.tab_bar import draw_tab_bar, tab_at
from gputop_tui.profile.timeline import paint, selection
from gputop_tui.profile.timeline.pane import TimelinePane
from gputop_tui.profile.timeline.view import TraceView
from gputop_tui.widgets.pane import ListPane

_HEADERS = "TOTAL", "CALLS", "MEAN", "MEDIAN", "P99"
_MIN_FULL_TABLE_WIDTH = 100


def _format_columns(cells: tuple[str, ...], width: int) -> str:
    return "".join(
        f"{cell:>9}" for cell in (cells if width >= _MIN_FULL_TABLE_WIDTH else cells[:3])
    )


class KernelTable(ListPane):
    KEYS = keys.LIST_KEYS + keys.KERNEL_KEYS
    HINTS = (
        "↑↓ choose",
        "n next call",
        "enter details",
        "/ search",
        "1 timeline",
        "2-7 tabs",
        "z enlarge",
    )

    def __init__(self, view: TraceView) -> None:
        super().__init__()
        self.view = view
        self._state: object = None
        self._drawn: dict[tuple[int, bool], TextLine] = {}

    @property
    def _rows(self) -> list[KernelTotal]:
        return [
            total
            for total in self.view.range_report.kernels
            if total.raw_name in self.view.matching
        ]

    @property
    def row_count(self) -> int:
        return len(self._rows)

    def choose(self, row: int) -> None:
        if rows := self._rows:
            self.cursor = max(0, min(row, len(rows) - 1))
            self.view.select_nearest(self.view.calls_of(rows[self.cursor].raw_name))
            self.post_message(TimelinePane.Moved())  # which redraws both panes

    def action_call(self, direction: int) -> None:
        if rows := self._rows:
            self.view.step(direction, self.view.calls_of(rows[self.cursor].raw_name))
            self.post_message(TimelinePane.Moved())

    def action_details(self) -> None:
        self.choose(self.cursor)
        if self._rows:
            self.post_message(selection.selection_details(self.view))

    def on_click(self, event: events.Click) -> None:
        if event.y == 0:
            tab = tab_at(self.view, keys.KERNELS_TAB, self.size.width, event.x)
            self.post_message(self.Wanted(tab))

    def _line(self, total: KernelTotal, width: int, chosen: bool) -> TextLine:
        shown, (colour, _) = self.view.range_report, paint.event_styles(self.view, total.raw_name)
        style = (SELECTED if self.active else BOLD) if chosen else PLAIN
        part = format_pct_of(total.total_us, shown.kernel_time_us)
        line = TextLine(" ").add(f"{'▸' if chosen else ' '} {part:>5}", style).add(" ")
        line.add_bar(
            total.total_us / (shown.kernels[0].total_us or 1), share_bar_width(width), colour
        )
        spread = map(format_us, (total.mean_us, total.median_us, total.p99_us))
        figures = _format_columns((format_us(total.total_us), f"{total.calls:,}", *spread), width)
        line.add(figures, PLAIN if style is SELECTED else style).add("  ").add("■ ", colour)
        name, remark = format_kernel_name(total, self._rows, width - line.width - 1)
        return line.add(name, style).add(remark, DIM)

    def draw(self, width: int, height: int) -> list[TextLine]:
        totals, selected = self._rows, self.view.name_of(self.view.selected)
        places = [row for row, total in enumerate(totals) if total.raw_name == selected]
        # Unfocused, it stays on the top kernels.
        self.cursor = places[0] if self.active and places else self.cursor * self.active
        rows = self.visible_rows(height)
        lines = [draw_tab_bar(self.view, keys.KERNELS_TAB, self.position(rows), width, self.active)]
        if not totals:
            empty = "None matches." if self.view.query else "No kernel ran here."
            return lines + wrap_paragraph(empty, width, DIM)
        lines.append(
            TextLine(
                f"   SHARE {'':{share_bar_width(width)}}{_format_columns(_HEADERS, width)}  KERNEL",
                DIM,
            )
        )
        # Every pan of the timeline comes here, and changes two rows at most.
        state = self.view.range_report, self.view.query, width, self.active
        if state != self._state:
            self._state, self._drawn = state, {}
        for key in ((row, row in places) for row in rows):
            if key not in self._drawn:
                self._drawn[key] = self._line(totals[key[0]], width, key[1])
            lines.append(self._drawn[key])
        return lines
