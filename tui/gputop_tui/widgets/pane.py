"""The bases of every pane."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

from rich.cells import cell_len
from rich.segment import Segment
from textual import events
from textual.color import Color
from textual.filter import LineFilter
from textual.geometry import Region, Size
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from gputop_tui import keys
from gputop_tui.drawing.text import PLAIN, TextLine, to_ascii
from gputop_tui.past import MetricSubject

Facts = list[tuple[str, str]]

_BLANK = TextLine()
_TERMINAL_BACKGROUND = Color(0, 0, 0, ansi=-1)


class _StripRenderer(NamedTuple):
    """What a line's strip depends on."""

    width: int
    ascii_only: bool
    filters: Sequence[LineFilter]

    def strip(self, line: TextLine) -> Strip:
        segments = line.segments
        if self.ascii_only:
            segments = [Segment(to_ascii(text), style) for text, style, _ in segments]
        if line.width < self.width:
            segments = [*segments, Segment(" " * (self.width - line.width), PLAIN)]
        for each in self.filters:
            segments = each.apply(segments, _TERMINAL_BACKGROUND)
        strip = Strip(segments, max(line.width, self.width))
        return strip.crop(0, self.width) if line.width > self.width else strip


def _common_suffix(one: str, other: str) -> str:
    """By bisection, since a loop over the characters is slow."""
    sizes = range(1, min(len(one), len(other)) + 1)
    return one[len(one) - bisect_left(sizes, True, key=lambda n: one[-n:] != other[-n:]) :]


def _changed_width(before: TextLine, after: TextLine, width: int) -> int:
    """The column from which two lines are the same. Textual always sends a line from its start."""
    if before.segments == after.segments:
        return 0
    end = max(before.width, after.width)
    if before.width == after.width:
        for old, new in zip(reversed(before.segments), reversed(after.segments), strict=False):
            if old == new:
                end -= cell_len(new.text)
                continue
            if old.style is new.style:
                end -= cell_len(_common_suffix(old.text, new.text))
            break
    return min(end, width)


class Pane(Widget):
    """Draws whole lines, and sends the terminal only those that changed."""

    KEYS: ClassVar[tuple[keys.KeyBinding, ...]] = ()
    HINTS: ClassVar[tuple[str, ...]] = ()  # for the key bar: each is a key, a space and a word
    FRAMED: ClassVar[bool] = False  # whether the stylesheet gives it a border or padding

    class Details(Message):
        def __init__(self, title: str, facts: Facts) -> None:
            super().__init__()
            self.title, self.facts = title, facts

    class Notice(Message):
        def __init__(self, text: str) -> None:
            super().__init__()
            self.text = text

    class Wanted(Message):
        """The user asked for the timeline (1) or a tab, other than by its key."""

        def __init__(self, key: int) -> None:
            super().__init__()
            self.key = key

    def __init__(self) -> None:
        super().__init__()
        self._lines: list[TextLine] = []
        self._strips: list[Strip] = []
        self._drawn_at = Size()
        self._look: _StripRenderer | None = None
        self.active = False  # whether keys come here
        # A call, not a message, so that the next key of a burst finds the details open.
        self.open_details: Callable[[MetricSubject], None] = lambda _: None

    @property
    def hints(self) -> tuple[str, ...]:
        return self.HINTS

    def draw(self, width: int, height: int) -> list[TextLine]:
        raise NotImplementedError

    def _draw_strips(self, size: Size) -> None:
        width, height = self._drawn_at = size
        lines = self.draw(width, height)[:height]
        lines += [_BLANK] * (height - len(lines))
        look = _StripRenderer(width, self.app.has_class("ascii"), self.get_line_filters())
        before = zip(self._lines, self._strips, strict=True) if look == self._look else ()
        self._strips = [
            strip if old.segments == line.segments else look.strip(line)
            for line, (old, strip) in zip(lines, before, strict=False)
        ]
        self._strips += map(look.strip, lines[len(self._strips) :])
        self._lines, self._look = lines, look

    def redraw(self) -> None:
        if not (self.display and all(size := self.size)):
            return
        before, resized = self._lines, size != self._drawn_at
        self._draw_strips(size)
        if resized:
            self.refresh()
        elif regions := [
            Region(0, y, end, 1)
            for y, (old, new) in enumerate(zip(before, self._lines, strict=True))
            if (end := _changed_width(old, new, size.width))
        ]:
            self.refresh(*regions)

    def render_lines(self, crop: Region) -> list[Strip]:
        """Textual's work on a line, for borders, padding and tints, costs more than drawing it."""
        if crop.size != self._drawn_at and (size := self.size) != self._drawn_at and all(size):
            self._draw_strips(size)  # Textual paints before it tells of that
        if self.FRAMED:
            return super().render_lines(crop)
        strips = list(map(self.render_line, crop.line_range))
        whole = crop.column_span == (0, self._drawn_at.width)
        return strips if whole else [strip.crop(*crop.column_span) for strip in strips]

    def render_line(self, y: int) -> Strip:
        return self._strips[y] if y < len(self._strips) else Strip.blank(self.size.width, PLAIN)

    def on_resize(self) -> None:
        self.redraw()


class ListPane(Pane):
    """Rows with a cursor, which scroll when they do not fit."""

    KEYS: ClassVar[tuple[keys.KeyBinding, ...]] = keys.LIST_KEYS
    HEAD_LINES: ClassVar[int] = 2

    def __init__(self) -> None:
        super().__init__()
        self.cursor = 0
        self._top = 0

    @property
    def row_count(self) -> int:
        raise NotImplementedError

    def visible_rows(self, height: int) -> range:
        room = max(1, height - self.HEAD_LINES)
        self.cursor = max(0, min(self.cursor, self.row_count - 1))
        self._top = max(
            0, min(self._top, self.cursor, self.row_count - room), self.cursor - room + 1
        )
        return range(self._top, min(self.row_count, self._top + room))

    def position(self, rows: range) -> list[str]:
        hidden = len(rows) < self.row_count
        return [f"{rows.start + 1}-{rows.stop} of {self.row_count:,}"] if hidden else []

    def choose(self, row: int) -> None:
        self.cursor = max(0, min(row, self.row_count - 1))
        self.redraw()

    def action_move(self, rows: int) -> None:
        self.choose(self.cursor + rows)

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(1, self.size.height - self.HEAD_LINES))

    def action_edge(self, direction: int) -> None:
        self.action_move(direction * self.row_count)

    def on_click(self, event: events.Click) -> None:
        row = self._top + event.y - self.HEAD_LINES
        if event.y >= self.HEAD_LINES and row < self.row_count:
            self.choose(row)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)
