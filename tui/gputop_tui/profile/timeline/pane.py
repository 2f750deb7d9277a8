"""The timeline pane, which draws a trace's lanes and moves through them by keys and mouse."""

import asyncio
from itertools import takewhile

from rich.cells import cell_len
from textual import events
from textual.message import Message

from gputop.base.units import format_count, format_ns, format_pids
from gputop.model.trace import EventKind
from gputop.present.report.headline import headline_facts
from gputop.present.report.paragraphs import describe_gain, name_whole
from gputop.present.report.source import format_frame
from gputop_tui.drawing.styles import ACCENT, BOLD, DIM, WARNING
from gputop_tui.drawing.text import (
    TextLine,
    code_line,
    elide_middle,
    fit_width,
    title_rule,
    wrap_paragraph,
)
from gputop_tui.keyboard import bindings
from gputop_tui.profile.tabs import Tab, TabRequested
from gputop_tui.profile.timeline import paint
from gputop_tui.profile.timeline.lane_window import LaneWindow
from gputop_tui.profile.timeline.selection import selection_details, selection_summary
from gputop_tui.profile.timeline.view import TraceView
from gputop_tui.widgets.pane import Pane

_OVERVIEW_LINE = 1
_MAX_WARNING_LINES = 5
_MAX_LANE_HEIGHT = 6
_ZOOM_FACTOR = 2.0
_NO_FINDINGS_TEXT = "No findings. Tab 4 says where the time goes, and what was checked."
_TITLE_WIDTH = 14  # of the rule, without its notes


class TimelinePane(Pane):
    KEYS = bindings.TIMELINE_KEYS
    hints = (
        *("←→ pan", "+- zoom", "2-9 tabs", "c capture", "esc back", "/ search", "r range"),
        *("enter details", "↑↓ lane", "n next", "0 fit", "z enlarge"),
    )

    class Moved(Message):
        """The selection or the time on screen changed."""

    def __init__(self, view: TraceView) -> None:
        super().__init__()
        self.view = view
        self.show_warnings = True  # not while the findings tab says the same
        self._drag_start: tuple[int, int] | None = None  # a column and its time
        self._lane_window = LaneWindow()
        self._lane_at_line: dict[int, int] = {}

    @property
    def _fixed_height(self) -> int:
        """The lines of the title, overview, ruler, marker and selection, and of the file."""
        return 6 if self.view.file_status else 5

    def _draw_answer(self, width: int) -> list[TextLine]:
        """Draw the top finding in brief, or say that there is none."""
        report = self.view.report
        if not report.findings:
            has_none = report.kernels and not report.findings_skipped and not report.phases
            return wrap_paragraph(_NO_FINDINGS_TEXT, width, DIM) if has_none else []
        finding = report.findings[0]
        text = f"{finding.title}: {describe_gain(finding, name_whole(report))}"
        lines = wrap_paragraph(text, width, BOLD, mark=("! ", WARNING))
        lines[-1].add_if_fits(["tab 4 has the remedy"], width - 1, DIM)
        if finding.where:
            lines.append(TextLine("   ").extend(code_line(format_frame(finding.where), width - 4)))
        return lines

    def _draw_warnings(self, width: int) -> list[TextLine]:
        if not self.show_warnings:
            return []
        view = self.view
        texts = [wrap_paragraph(text, width, mark=("! ", WARNING)) for text in view.top_warnings]
        texts.insert(len(view.errors), self._draw_answer(width))
        lines = [line for text in texts for line in text]
        if len(lines) > _MAX_WARNING_LINES:
            lines[_MAX_WARNING_LINES - 1 :] = [TextLine("   … the rest is in tab 4", DIM)]
        return lines

    def min_height(self, width: int) -> int:
        """Return the rows that it needs for one lane."""
        return self._fixed_height + len(self._draw_warnings(width)) + 1

    def _lane_heights(self, rows: int, max_height: int) -> list[int]:
        """Return each lane's height. Those with little work get one row; the others share."""
        max_busy_ns = max((lane.busy_ns for lane in self.view.lanes if lane.on_gpu), default=0)
        busy = [lane.on_gpu and lane.busy_ns * 10 >= max_busy_ns for lane in self.view.lanes]
        height = max(1, min(max_height, (rows - busy.count(False)) // max(1, busy.count(True))))
        return [height if is_busy else 1 for is_busy in busy]

    def wanted_height(self, rows: int, width: int, compact: bool) -> int:
        """Return how many of the rows that it shares with a tab it should take."""
        lanes = self.view.lanes
        fixed = self._fixed_height + len(self._draw_warnings(width))
        if compact:
            for_gpus = min(sum(lane.on_gpu for lane in lanes), rows * 3 // 5 - fixed)
            for_lanes = max(rows * 2 // 5 - fixed, min(len(lanes), 3), for_gpus)
        else:
            # Enough for the GPU's lanes and those above them, if that leaves the tab some rows.
            above = list(takewhile(lambda lane: lane.on_host, lanes))
            needed = len(above) + sum(lane.on_gpu for lane in lanes)
            available = max(3, rows - fixed - max(7, rows // 3))
            for_lanes = max(rows * 3 // 5 - fixed, min(needed, available))
        used = sum(self._lane_heights(for_lanes, min(max(3, rows // 7), _MAX_LANE_HEIGHT)))
        return min(rows, fixed + min(for_lanes, used))

    def _split_width(self, width: int) -> tuple[int, int]:
        """Return the width of the lanes' labels, and the number of columns beside them."""
        longest = max(8, *(cell_len(lane.label) for lane in self.view.lanes))
        label_width = min(3 + longest + 1, width // 2)
        return label_width, max(2, width - label_width - 1)

    def _draw_lanes(self, width: int, first_line: int, rows: int) -> list[TextLine]:
        view = self.view
        label_width, columns = self._split_width(width)
        heights = self._lane_heights(rows, _MAX_LANE_HEIGHT)
        linked = view.links.first_linked(view.selected)
        self._lane_at_line = {}
        lines: list[TextLine] = []
        for number in self._lane_window.choose(view, max(1, rows)):
            lane = view.lanes[number]
            cursor, style = ("▸", BOLD) if number == view.lane_number else (" ", DIM)
            glyph_rows = paint.lane_rows(view, lane, columns, heights[number])
            if linked is not None and view.lane_of(linked) == number:
                paint.mark_link(view, glyph_rows[-1], linked)
            for y, glyphs in enumerate(glyph_rows):
                label = f" {cursor} {lane.label}" if y == heights[number] // 2 else ""
                self._lane_at_line[first_line + len(lines)] = number
                lines.append(TextLine(fit_width(label, label_width), style).add_cells(glyphs))
            if number == view.lane_number:
                marker = paint.marker_text(view, columns, linked)
                lines.append(TextLine(" " * label_width).add(marker, ACCENT))
        return lines

    def _draw_title(self, width: int, lanes_scroll: bool) -> TextLine:
        view = self.view
        notes = [format_pids(view.pids)] if view.file_status else []
        if marks := view.marks:
            count = f"{len(marks.events):,} marked: "
            notes.insert(0, count + elide_middle(marks.label, width - 18 - len(count)))
        if lanes_scroll:
            notes.append(f"lane {view.lane_number + 1} of {len(view.lanes)}")
        if view.matches is not None and not marks:
            notes.append(f"/{view.query}: {format_count(len(view.matches), 'match', 'matches')}")
        notes.append(view.position_label)
        for note in headline_facts(view.trace.info, view.report):
            notes.append(f"mean {note}" if len(view.pids) > 1 and note.startswith("busy") else note)
        if view.report.step and sum(cell_len(note) + 2 for note in notes) > width - _TITLE_WIDTH:
            notes.remove(format_count(view.report.kernel_count, "kernel"))  # the step says more
        return title_rule("Timeline", notes, width, self.active)

    def _draw_selection(self, width: int) -> TextLine:
        view = self.view
        notes = selection_summary(view)
        is_place = view.trace.kind[view.selected] == EventKind.FRAME
        name_width = max(
            width // (2 if is_place else 3), width - 4 - sum(cell_len(note) + 2 for note in notes)
        )
        name = elide_middle(view.short_names(view.selected)[0], name_width)
        colour, _ = paint.event_styles(view, view.name_of(view.selected))
        return TextLine(" ").add("■ ", colour).add(name, BOLD).add_if_fits(notes, width - 1)

    def _draw_file_status(self, width: int) -> TextLine:
        view = self.view
        line = TextLine("   " + elide_middle(view.file_status, width - 4), DIM)
        if not view.can_recapture:  # then the job is not at hand
            return line
        if attached := [trace.info.pid for trace in view.traces if trace.info.cupti_attached]:
            where = f" in {format_pids(attached)}" if len(view.pids) > 1 else ""
            line.add_if_fits([f"tracer stays on{where}"], width - 1, DIM)
        elif any(trace.info.cupti_attached is False for trace in view.traces):
            line.add_if_fits(["tracer removed"], width - 1, DIM)
        return line

    def draw(self, width: int, height: int) -> list[TextLine]:
        view = self.view
        label_width, columns = self._split_width(width)
        warnings = self._draw_warnings(width)[: max(0, height - self._fixed_height - 1)]
        lane_rows = height - self._fixed_height - len(warnings)
        overview = TextLine(fit_width("   overview", label_width), DIM)
        ruler = TextLine(fit_width(f"  ←{format_ns(view.span_ns)}→", label_width))
        lines = [
            self._draw_title(width, lanes_scroll=lane_rows < len(view.lanes)),
            overview.add_cells(paint.overview_row(view, columns)),
            ruler.add_cells(paint.ruler_row(view, columns)),
        ]
        if lane_rows < 0:  # a lane and its selection matter more than the overview and the ruler
            del lines[max(1, 3 + lane_rows) :]
        lines += self._draw_lanes(width, len(lines), lane_rows)
        lines += self._draw_selection(width), *warnings
        return [*lines, self._draw_file_status(width)] if view.file_status else lines

    def action_pan(self, direction: int) -> None:
        self.view.pan(direction / 5)
        self.post_message(self.Moved())

    def action_zoom(self, power: float, around: int | None = None) -> None:
        self.view.zoom(_ZOOM_FACTOR**power, around)
        self.post_message(self.Moved())

    def action_fit(self) -> None:
        self.view.fit()
        self.post_message(self.Moved())

    def action_lane(self, step: int) -> None:
        self.view.change_lane(step)
        self.post_message(self.Moved())

    def action_step(self, direction: int) -> None:
        self.view.step(direction)
        self.post_message(self.Moved())

    def action_go_to_linked(self) -> None:
        if (linked := self.view.links.first_linked(self.view.selected)) is not None:
            self.view.select(linked)
            self.post_message(self.Moved())
            if not self.active:
                self.post_message(TabRequested(Tab.TIMELINE))
        elif not self.view.is_agent_capture or any(trace.host for trace in self.view.traces):
            self.post_message(self.Notice("Nothing in this capture is linked to this event."))
        else:
            self.post_message(self.Notice("To see launches, capture with gputop --api."))

    async def _set_range(self, time_range: tuple[int, int] | None) -> None:
        await asyncio.to_thread(self.view.set_range, time_range)
        self.post_message(self.Moved())

    async def action_range(self) -> None:
        on_screen = self.view.start_ns, self.view.end_ns
        await self._set_range(None if self.view.time_range == on_screen else on_screen)

    def action_details(self) -> None:
        self.post_message(selection_details(self.view))

    def _x_fraction(self, event: events.MouseEvent) -> float:
        """Return where the pointer is, from 0 at the left of the lanes to 1 at their right."""
        label_width, columns = self._split_width(self.size.width)
        return min(max((event.x - label_width + 0.5) / columns, 0), 1)

    def _time_at(self, event: events.MouseEvent) -> int:
        return self.view.start_ns + int(self._x_fraction(event) * self.view.span_ns)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._drag_start = (event.x, self._time_at(event)) if event.y > _OVERVIEW_LINE else None

    async def on_mouse_up(self, event: events.MouseUp) -> None:
        drag_start, self._drag_start = self._drag_start, None
        if drag_start and abs(event.x - drag_start[0]) > 1:
            start, end = sorted((drag_start[1], self._time_at(event)))
            await self._set_range((start, end) if start < end else None)

    def on_click(self, event: events.Click) -> None:
        view = self.view
        if event.y in self._lane_at_line:
            view.select(view.lanes[self._lane_at_line[event.y]].nearest(self._time_at(event)))
        elif event.y == _OVERVIEW_LINE:
            view.centre_on(int(self._x_fraction(event) * view.total_ns) - view.lead_in_ns)
        self.post_message(self.Moved())

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.action_zoom(0.5, self._time_at(event))

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.action_zoom(-0.5, self._time_at(event))
