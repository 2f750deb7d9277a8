"""The table of kernels by total time. Its cursor moves the timeline."""

from textual import events

from gputop.base.units import share
from gputop.model.report import KernelTotal
from gputop.present.report.tables import time
from gputop_tui import keys
from gputop_tui.drawing import BOLD, CHOSEN, DIM, PLAIN, Line, paragraph
from gputop_tui.kernel_cells import bar_width, name_cell
from gputop_tui.timeline import facts, paint
from gputop_tui.timeline.pane import TimelinePane
from gputop_tui.timeline.tabs import tab_at, tab_bar
from gputop_tui.timeline.view import CaptureView
from gputop_tui.widgets.pane import ListPane

_HEADS = "TOTAL", "CALLS", "MEAN", "MEDIAN", "P99"
_WIDE = 100


def _columns(cells: tuple[str, ...], width: int) -> str:
    return "".join(f"{cell:>9}" for cell in (cells if width >= _WIDE else cells[:3]))


class KernelTable(ListPane):
    KEYS = keys.LISTS + keys.KERNELS
    HINTS = (
        "↑↓ choose",
        "n next call",
        "enter details",
        "/ search",
        "1 timeline",
        "2-7 tabs",
        "z enlarge",
    )

    def __init__(self, view: CaptureView) -> None:
        super().__init__()
        self.view = view
        self._state: object = None
        self._drawn: dict[tuple[int, bool], Line] = {}

    @property
    def _rows(self) -> list[KernelTotal]:
        return [total for total in self.view.shown.kernels if total.raw_name in self.view.matching]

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
            self.post_message(facts.details(self.view))

    def on_click(self, event: events.Click) -> None:
        if event.y == 0:
            tab = tab_at(self.view, keys.KERNELS_TAB, self.size.width, event.x)
            self.post_message(self.Wanted(tab))

    def _line(self, total: KernelTotal, width: int, chosen: bool) -> Line:
        shown, (colour, _) = self.view.shown, paint.ink(self.view, total.raw_name)
        style = (CHOSEN if self.active else BOLD) if chosen else PLAIN
        part = share(total.total_us, shown.kernel_time_us)
        line = Line(" ").add(f"{'▸' if chosen else ' '} {part:>5}", style).add(" ")
        line.add_bar(total.total_us / (shown.kernels[0].total_us or 1), bar_width(width), colour)
        spread = map(time, (total.mean_us, total.median_us, total.p99_us))
        figures = _columns((time(total.total_us), f"{total.calls:,}", *spread), width)
        line.add(figures, PLAIN if style is CHOSEN else style).add("  ").add("■ ", colour)
        name, remark = name_cell(total, self._rows, width - line.width - 1)
        return line.add(name, style).add(remark, DIM)

    def draw(self, width: int, height: int) -> list[Line]:
        totals, selected = self._rows, self.view.name_of(self.view.selected)
        places = [row for row, total in enumerate(totals) if total.raw_name == selected]
        # Unfocused, it stays on the top kernels.
        self.cursor = places[0] if self.active and places else self.cursor * self.active
        rows = self.visible_rows(height)
        lines = [tab_bar(self.view, keys.KERNELS_TAB, self.position(rows), width, self.active)]
        if not totals:
            empty = "None matches." if self.view.query else "No kernel ran here."
            return lines + paragraph(empty, width, DIM)
        lines.append(
            Line(f"   SHARE {'':{bar_width(width)}}{_columns(_HEADS, width)}  KERNEL", DIM)
        )
        # Every pan of the timeline comes here, and changes two rows at most.
        state = self.view.shown, self.view.query, width, self.active
        if state != self._state:
            self._state, self._drawn = state, {}
        for key in ((row, row in places) for row in rows):
            if key not in self._drawn:
                self._drawn[key] = self._line(totals[key[0]], width, key[1])
            lines.append(self._drawn[key])
        return lines
