"""The table of kernels by total time. Its cursor moves the timeline."""

from gputop.model.report import KernelTotal
from gputop.model.units import duration, share
from gputop_tui import keys
from gputop_tui.drawing import BOLD, CHOSEN, DIM, PLAIN, Line, paragraph, rule
from gputop_tui.kernel_cells import bar_width, name_cell
from gputop_tui.timeline import facts, paint
from gputop_tui.timeline.pane import TimelinePane
from gputop_tui.timeline.view import CaptureView
from gputop_tui.widgets.pane import ListPane


class KernelTable(ListPane):
    KEYS = keys.LISTS + keys.KERNELS
    HINTS = ("↑↓ choose", "n next call", "enter details", "/ search", "1 timeline", "z enlarge")

    def __init__(self, view: CaptureView) -> None:
        super().__init__()
        self.view = view

    @property
    def _rows(self) -> list[KernelTotal]:
        return [total for total in self.view.report.kernels if total.raw_name in self.view.matching]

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

    def draw(self, width: int, height: int) -> list[Line]:
        totals, selected = self._rows, self.view.name_of(self.view.selected)
        places = [row for row, total in enumerate(totals) if total.raw_name == selected]
        # Unfocused, it stays on the top kernels.
        self.cursor = places[0] if self.active and places else self.cursor * self.active
        rows = self.visible_rows(height)
        lines = [rule("Kernels", ["by total time", *self.position(rows)], width, self.active)]
        if not totals:
            empty = "None matches." if self.view.query else "None: the job only copied memory."
            return lines + paragraph(empty, width, DIM)
        bar = bar_width(width)
        lines.append(Line(f"   SHARE {'':{bar}}    TOTAL    CALLS     MEAN  KERNEL", DIM))
        for row in rows:
            total = totals[row]
            colour, _ = paint.ink(self.view, total.raw_name)
            chosen = total.raw_name == selected
            style = (CHOSEN if self.active else BOLD) if chosen else PLAIN
            part = share(total.total_us, self.view.report.kernel_time_us)
            line = Line(" ").add(f"{'▸' if chosen else ' '} {part:>5}", style).add(" ")
            line.add_bar(total.total_us / (self.view.report.kernels[0].total_us or 1), bar, colour)
            figures = duration(total.total_us * 1000), f"{total.calls:,}"
            figures_text = "".join(f"{f:>9}" for f in (*figures, duration(total.mean_us * 1000)))
            line.add(figures_text, PLAIN if style is CHOSEN else style).add("  ").add("■ ", colour)
            name, remark = name_cell(total, totals, width - line.width - 1)
            line.add(name, style).add(remark, DIM)
            lines.append(line)
        return lines
