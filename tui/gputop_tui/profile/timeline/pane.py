"""The timeline pane."""

import asyncio
import bisect
from itertools import takewhile

from rich.cells import cell_len
from textual import events
from textual.message import Message

from gputop.base.units import format_count, format_ns, format_pids
from gputop.model.trace import PROCESS_STRIDE
from gputop.present.report.headline import headline_facts
from gputop_tui import keys
from gputop_tui.drawing.text import (
    BOLD,
    DIM,
    WARNING,
    TextLine,
    elide_middle,
    fit_width,
    title_rule,
    wrap_paragraph,
)
from gputop_tui.profile.timeline import paint, selection
from gputop_tui.profile.timeline.lanes import TimelineLane
from gputop_tui.profile.timeline.view import TraceView
from gputop_tui.widgets.pane import Pane

_OVERVIEW_LINE = 1
_MAX_WARNING_LINES = 5
_MAX_LANE_HEIGHT = 3
_ZOOM_FACTOR = 2.0


class TimelinePane(Pane):
    KEYS = keys.TIMELINE_KEYS
    HINTS = (
        *("←→ pan", "+- zoom", "2-7 tabs", "c capture", "esc back", "/ search", "r range"),
        *("enter details", "↑↓ lane", "n next", "0 fit", "z enlarge"),
    )

    class Moved(Message):
        """The selection or the stretch on screen changed."""

    def __init__(self, view: TraceView) -> None:
        super().__init__()
        self.view = view
        self.remarking = True  # not while the findings tab says the same
        self._pressed: tuple[int, int] | None = None  # the column and the time where a drag began
        self._top_lane = 0
        self._lane_at_line: dict[int, int] = {}

    @property
    def _fixed_lines(self) -> int:
        """Title, overview, ruler, marker, selection, and the file of a capture."""
        return 5 + bool(self.view.saved)

    def _remarks(self, width: int) -> list[TextLine]:
        mark = TextLine("! ", WARNING)
        lines = [
            line for text in self.view.remarks for line in wrap_paragraph(text, width, mark=mark)
        ]
        if len(lines) > _MAX_WARNING_LINES:
            lines[_MAX_WARNING_LINES - 1 :] = [TextLine("   … the rest is in tab 4", DIM)]
        return lines * self.remarking

    def _lane_heights(self, room: int, tallest: int) -> list[int]:
        """Lanes with little in them keep one line, and the others share the rest."""
        busiest = max(lane.busy_ns * lane.on_gpu for lane in self.view.lanes)
        busy = [lane.on_gpu and lane.busy_ns * 10 >= busiest for lane in self.view.lanes]
        height = max(1, min(tallest, (room - busy.count(False)) // max(1, busy.count(True))))
        return [height if lane else 1 for lane in busy]

    def wanted_height(self, rows: int, width: int, modest: bool = False) -> int:
        """Of the rows that it shares with a tab. It is `modest` while that tab is being read."""
        fixed, lanes = self._fixed_lines + len(self._remarks(width)), len(self.view.lanes)
        above = takewhile(lambda lane: lane.on_host, self.view.lanes)
        on_gpu = sum(lane.on_gpu for lane in self.view.lanes) + sum(1 for _ in above)
        least = min(on_gpu, max(3, rows - fixed - max(7, rows // 3)))
        room = (
            max(rows * 2 // 5 - fixed, min(lanes, 3))
            if modest
            else max(rows * 3 // 5 - fixed, least)
        )
        return min(rows, fixed + min(room, sum(self._lane_heights(room, _MAX_LANE_HEIGHT))))

    def _gutter(self, width: int) -> int:
        longest = max(8, *(cell_len(lane.label) for lane in self.view.lanes))
        return min(3 + longest + 1, width // 2)

    def _columns(self, width: int) -> int:
        return max(2, width - self._gutter(width) - 1)

    def _wanted(self, lane: TimelineLane) -> bool:
        """It has something on screen; and if it is a host's, of the selection's process."""
        view = self.view
        own = lane.track[0] // PROCESS_STRIDE == view.lane.track[0] // PROCESS_STRIDE
        return (own or not lane.on_host) and lane.has(view.start, view.start + view.span)

    def _in_sight(self, room: int) -> list[int]:
        """Lanes' numbers. Where they do not all fit, the unwanted give way."""
        view, numbers = self.view, list(range(len(self.view.lanes)))
        if room < len(numbers):
            empty = [
                n for n in numbers if n != view.lane_number and not self._wanted(view.lanes[n])
            ]
            spared = empty[: max(0, room - len(numbers) + len(empty))]
            numbers = sorted(set(numbers).difference(empty).union(spared))
        chosen = numbers.index(view.lane_number)
        top = min(bisect.bisect_left(numbers, self._top_lane), chosen, max(0, len(numbers) - room))
        top = max(top, chosen - room + 1)
        self._top_lane = numbers[top] * (top > 0)
        return numbers[top : top + room]

    def _lanes(self, width: int, first_line: int, room: int) -> list[TextLine]:
        view, gutter, columns = self.view, self._gutter(width), self._columns(width)
        heights = self._lane_heights(room, 2 * _MAX_LANE_HEIGHT)
        self._lane_at_line = {}
        lines: list[TextLine] = []
        other = next(map(int, view.linked_events(view.selected)), None)
        for number in self._in_sight(max(1, room)):
            lane, height, chosen = view.lanes[number], heights[number], number == view.lane_number
            rows = paint.lane_rows(view, lane, columns, height)
            if other is not None and view.lane_of(other) == number:
                paint.mark_link(view, rows[-1], other)
            for y, row in enumerate(rows):
                label = f" {'▸' if chosen else ' '} {lane.label}" if y == height // 2 else ""
                self._lane_at_line[first_line + len(lines)] = number
                lines.append(
                    TextLine(fit_width(label, gutter), BOLD if chosen else DIM).add_cells(row)
                )
            if chosen:
                lines.append(TextLine(" " * gutter).add_all(paint.marker_row(view, columns, other)))
        return lines

    def _selection(self, width: int) -> TextLine:
        name, figures = (
            self.view.name_of(self.view.selected),
            selection.selection_summary(self.view),
        )
        short, _ = self.view.short_names(self.view.selected)
        room = max(width // 3, width - 4 - sum(cell_len(figure) + 2 for figure in figures))
        line = TextLine(" ").add("■ ", paint.event_styles(self.view, name)[0])
        return line.add(elide_middle(short, room), BOLD).add_fitting(figures, width - 1)

    def draw(self, width: int, height: int) -> list[TextLine]:
        view, gutter, columns = self.view, self._gutter(width), self._columns(width)
        remarks = self._remarks(width)[: max(0, height - self._fixed_lines - 1)]
        room = height - self._fixed_lines - len(remarks)
        title = [format_pids(view.pids)] * bool(view.saved) + headline_facts(
            view.trace.info, view.report
        )
        if len(view.pids) > 1:
            title = [f"mean {fact}" if fact.startswith("busy") else fact for fact in title]
        after_pids = int(bool(view.saved))
        if view.place:
            title.insert(after_pids, view.place)
        if view.query:
            title.insert(
                after_pids, f"/{view.query}: {format_count(view.match_count, 'match', 'matches')}"
            )
        if room < len(view.lanes):
            title.insert(after_pids, f"lane {view.lane_number + 1} of {len(view.lanes)}")
        lines = [
            title_rule("Timeline", title, width, self.active),
            TextLine(fit_width("   overview", gutter), DIM).add_cells(
                paint.overview_row(view, columns)
            ),
            TextLine(fit_width(f"  ←{format_ns(view.span)}→", gutter)).add_cells(
                paint.ruler_row(view, columns)
            ),
        ]
        if room < 0:  # a lane and its selection come before the overview and the ruler
            del lines[max(1, 3 + room) :]
        lines += self._lanes(width, len(lines), room)
        saved = TextLine("   " + elide_middle(view.saved, width - 4), DIM)
        left = [trace.info.pid for trace in view.traces if trace.info.cupti_attached]
        if left:
            where = f" in {format_pids(left)}" * (len(view.pids) > 1)
            saved.add_fitting([f"CUPTI left on{where}"], width - 1, DIM)
        elif any(trace.info.cupti_attached is False for trace in view.traces):
            saved.add_fitting(["CUPTI detached"], width - 1, DIM)
        return [*lines, self._selection(width), *remarks, *[saved] * bool(view.saved)]

    def _moved(self) -> None:
        self.post_message(self.Moved())

    def action_pan(self, direction: int) -> None:
        self.view.pan(direction / 5)
        self._moved()

    def action_zoom(self, direction: int) -> None:
        self.view.zoom(_ZOOM_FACTOR**direction)
        self._moved()

    def action_fit(self) -> None:
        self.view.fit()
        self._moved()

    def action_lane(self, step: int) -> None:
        self.view.change_lane(step)
        self._moved()

    def action_step(self, direction: int) -> None:
        self.view.step(direction)
        self._moved()

    def action_follow(self) -> None:
        if len(linked := self.view.linked_events(self.view.selected)):
            self.view.select(int(linked[0]))
            self._moved()
        elif not self.view.is_capture or any(trace.host for trace in self.view.traces):
            self.post_message(self.Notice("Nothing in this capture is linked to this event."))
        else:
            self.post_message(self.Notice("This capture has no calls: start gputop with --api."))

    async def _restrict(self, stretch: tuple[int, int] | None) -> None:
        await asyncio.to_thread(self.view.restrict, stretch)
        self._moved()

    async def action_range(self) -> None:
        view = self.view
        on_screen = view.start, view.start + view.span
        await self._restrict(None if view.range == on_screen else on_screen)

    def action_details(self) -> None:
        self.post_message(selection.selection_details(self.view))

    def _across(self, event: events.MouseEvent) -> float:
        """Where the pointer is, from 0 at the left of the lanes to 1 at their right."""
        width = self.size.width
        return min(max((event.x - self._gutter(width) + 0.5) / self._columns(width), 0), 1)

    def _time_at(self, event: events.MouseEvent) -> int:
        return self.view.start + int(self._across(event) * self.view.span)

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._pressed = (event.x, self._time_at(event)) if event.y > _OVERVIEW_LINE else None

    async def on_mouse_up(self, event: events.MouseUp) -> None:
        pressed, self._pressed = self._pressed, None
        if pressed and abs(event.x - pressed[0]) > 1:
            start, end = sorted((pressed[1], self._time_at(event)))
            await self._restrict((start, end) if start < end else None)

    def on_click(self, event: events.Click) -> None:
        if event.y in self._lane_at_line:
            lane = self.view.lanes[self._lane_at_line[event.y]]
            self.view.select(lane.nearest(self._time_at(event)))
        elif event.y == _OVERVIEW_LINE:
            lead, length = self.view.lead, self.view.length
            self.view.centre_on(int(self._across(event) * (lead + length)) - lead)
        self._moved()

    def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        self.view.zoom(_ZOOM_FACTOR**0.5, self._time_at(event))
        self._moved()

    def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        self.view.zoom(_ZOOM_FACTOR**-0.5, self._time_at(event))
        self._moved()
