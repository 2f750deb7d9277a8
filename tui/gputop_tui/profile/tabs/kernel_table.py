"""The Kernels tab, which lists them by total time. Its cursor moves the timeline."""

from textual import events

from gputop.base.units import format_pct_of
from gputop.model.report import KernelTotal
from gputop.present.units import format_us
from gputop_tui.drawing.styles import DIM, PLAIN, SELECTED
from gputop_tui.drawing.text import TextLine, wrap_paragraph
from gputop_tui.keyboard import bindings
from gputop_tui.profile.kernel_format import format_kernel_name, share_bar_width
from gputop_tui.profile.tabs import Tab, TabRequested
from gputop_tui.profile.tabs.tab_bar import draw_tab_bar, tab_at
from gputop_tui.profile.timeline.paint import event_styles
from gputop_tui.profile.timeline.pane import TimelinePane
from gputop_tui.profile.timeline.selection import selection_details
from gputop_tui.profile.timeline.view import TraceView
from gputop_tui.widgets.pane import ListPane

_HEADERS = "TOTAL", "CALLS", "MEAN", "MEDIAN", "P99"
_MIN_FULL_TABLE_WIDTH = 100


def _format_columns(cells: tuple[str, ...], width: int) -> str:
    shown = cells if width >= _MIN_FULL_TABLE_WIDTH else cells[:3]
    return "".join(f"{cell:>9}" for cell in shown)


class KernelTable(ListPane):
    KEYS = bindings.LIST_KEYS + bindings.KERNEL_KEYS
    hints = (
        *("↑↓ choose", "n next call", "enter details", "/ search"),
        *("1 timeline", "2-9 tabs", "z enlarge"),
    )

    def __init__(self, view: TraceView) -> None:
        super().__init__()
        self.view = view
        self._row_cache: dict[tuple[int, bool], TextLine] = {}
        self._row_cache_key: object = None

    @property
    def _kernels(self) -> list[KernelTotal]:
        return [k for k in self.view.range_report.kernels if k.raw_name in self.view.matching_names]

    @property
    def row_count(self) -> int:
        return len(self._kernels)

    def select(self, row: int) -> None:
        if kernels := self._kernels:
            self.cursor = max(0, min(row, len(kernels) - 1))
            self.view.select_nearest(self.view.calls_of(kernels[self.cursor].raw_name))
            self.post_message(TimelinePane.Moved())  # which redraws both panes

    def action_step(self, direction: int) -> None:
        if kernels := self._kernels:
            self.view.step(direction, self.view.calls_of(kernels[self.cursor].raw_name))
            self.post_message(TimelinePane.Moved())

    def action_details(self) -> None:
        self.select(self.cursor)
        if self._kernels:
            self.post_message(selection_details(self.view))

    def on_click(self, event: events.Click) -> None:
        if event.y == 0:
            tab = tab_at(self.view, Tab.KERNELS, self.size.width, event.x)
            self.post_message(TabRequested(tab))

    def _draw_row(
        self, kernel: KernelTotal, kernels: list[KernelTotal], width: int, selected: bool
    ) -> TextLine:
        report = self.view.range_report
        colour, _ = event_styles(self.view, kernel.raw_name)
        cursor, style = ("▸", self.cursor_style) if selected else (" ", PLAIN)
        share = format_pct_of(kernel.total_us, report.kernel_time_us)
        line = TextLine(" ").add(f"{cursor} {share:>5}", style).add(" ")
        fraction = kernel.total_us / (report.kernels[0].total_us or 1)
        line.add_bar(fraction, share_bar_width(width), colour)
        times = map(format_us, (kernel.mean_us, kernel.median_us, kernel.p99_us))
        cells = _format_columns((format_us(kernel.total_us), f"{kernel.calls:,}", *times), width)
        line.add(cells, PLAIN if style is SELECTED else style).add("  ").add("■ ", colour)
        name, suffix = format_kernel_name(kernel, kernels, width - line.width - 1)
        return line.add(name, style).add(suffix, DIM)

    def draw(self, width: int, height: int) -> list[TextLine]:
        kernels = self._kernels
        name = self.view.name_of(self.view.selected)
        selected = next((n for n, kernel in enumerate(kernels) if kernel.raw_name == name), None)
        if not self.active:  # it stays on the top kernels
            self.cursor = 0
        elif selected is not None:
            self.cursor = selected
        rows = self.visible_rows(height)
        lines = [draw_tab_bar(self.view, Tab.KERNELS, self.scroll_label(rows), width, self.active)]
        if not kernels:
            text = "None matches." if self.view.query else "No kernel ran here."
            return lines + wrap_paragraph(text, width, DIM)
        bar = " " * share_bar_width(width)
        lines.append(TextLine(f"   SHARE {bar}{_format_columns(_HEADERS, width)}  KERNEL", DIM))
        # Every pan of the timeline comes here, and changes two rows at most.
        cache_key = self.view.range_report, self.view.query, width, self.active
        if cache_key != self._row_cache_key:
            self._row_cache_key = cache_key
            self._row_cache = {}
        for row in rows:
            if (key := (row, row == selected)) not in self._row_cache:
                self._row_cache[key] = self._draw_row(kernels[row], kernels, width, row == selected)
            lines.append(self._row_cache[key])
        return lines
