"""The base classes of every pane, which draw with Textual's Line API."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, NamedTuple, cast

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.color import Color
from textual.dom import DOMNode
from textual.filter import LineFilter
from textual.geometry import Region, Size
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from gputop_tui.drawing.styles import BOLD, PLAIN, SELECTED
from gputop_tui.drawing.text import TextLine, to_ascii
from gputop_tui.keyboard import bindings
from gputop_tui.keyboard.keymap import Keymap

if TYPE_CHECKING:
    from gputop_tui.app import GputopApp

Fields = list[tuple[str, str]]  # labels with their texts

_BLANK = TextLine()
_TERMINAL_BACKGROUND = Color(0, 0, 0, ansi=-1)


def get_keymap(node: DOMNode) -> Keymap:
    return cast("GputopApp", node.app).keymap


def set_height(widget: Widget, height: int) -> None:
    """Give a widget this many rows, or hide it if that is 0."""
    widget.display = height != 0
    widget.styles.height = height


class _StripRenderer(NamedTuple):
    """Turns lines into Textual's strips. Equal renderers give equal strips."""

    width: int
    ascii_only: bool
    filters: Sequence[LineFilter]

    def strip(self, line: TextLine) -> Strip:
        segments = line.segments
        if self.ascii_only:
            segments = [Segment(to_ascii(text), style) for text, style, _ in segments]
        if line.width < self.width:
            segments = [*segments, Segment(" " * (self.width - line.width), PLAIN)]
        for line_filter in self.filters:
            segments = line_filter.apply(segments, _TERMINAL_BACKGROUND)
        strip = Strip(segments, max(line.width, self.width))
        return strip.crop(0, self.width) if line.width > self.width else strip


def _common_suffix(one: str, other: str) -> str:
    # Found by bisection, since a loop over the characters is slow.
    sizes = range(1, min(len(one), len(other)) + 1)
    return one[len(one) - bisect_left(sizes, True, key=lambda n: one[-n:] != other[-n:]) :]


def _changed_width(before: TextLine, after: TextLine, width: int) -> int:
    """Return the column from which two lines are equal. Textual sends a line from its start."""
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
    """A widget that draws whole lines, and sends the terminal only those that changed."""

    KEYS: ClassVar[bindings.Keys] = ()
    FRAMED: ClassVar[bool] = False  # whether the stylesheet gives it a border or padding
    hints: tuple[str, ...] = ()  # for the key bar: each is a key, a space and what it does

    @dataclass
    class ShowDetails(Message):
        """Asks the screen for a dialog."""

        title: str
        fields: Fields

    @dataclass
    class Notice(Message):
        """Asks the screen to show a sentence in the key bar, or with "" to remove it."""

        text: str

    def __init__(self) -> None:
        super().__init__()
        self.active = False  # whether keys come here
        self._lines: list[TextLine] = []
        self._strips: list[Strip] = []
        self._drawn_size = Size()
        self._renderer: _StripRenderer | None = None

    def draw(self, width: int, height: int) -> list[TextLine]:
        """Return the pane's lines. Those beyond its size are cut off."""
        raise NotImplementedError

    def _draw_strips(self, size: Size) -> None:
        width, height = self._drawn_size = size
        lines = self.draw(width, height)[:height]
        lines += [_BLANK] * (height - len(lines))
        renderer = _StripRenderer(width, self.app.has_class("ascii"), self.get_line_filters())
        reusable = self._strips if renderer == self._renderer else []
        self._strips = [
            strip if old.segments == line.segments else renderer.strip(line)
            for line, old, strip in zip(lines, self._lines, reusable, strict=False)
        ]
        self._strips += map(renderer.strip, lines[len(self._strips) :])
        self._lines = lines
        self._renderer = renderer

    def redraw(self) -> None:
        """Draw the pane again if it is visible, and refresh the regions that changed."""
        if not (self.display and all(size := self.size)):
            return
        before = self._lines
        resized = size != self._drawn_size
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
        """Skip Textual's work for borders, padding and tints, which costs more than drawing."""
        if crop.size != self._drawn_size and (size := self.size) != self._drawn_size and all(size):
            self._draw_strips(size)  # Textual paints before it sends the resize event
        if self.FRAMED:
            return super().render_lines(crop)
        strips = list(map(self.render_line, crop.line_range))
        is_full_width = crop.column_span == (0, self._drawn_size.width)
        return strips if is_full_width else [strip.crop(*crop.column_span) for strip in strips]

    def render_line(self, y: int) -> Strip:
        return self._strips[y] if y < len(self._strips) else Strip.blank(self.size.width, PLAIN)

    def on_resize(self) -> None:
        self.redraw()


class ListPane(Pane):
    """A pane of rows with a cursor, which scroll when they do not fit."""

    KEYS: ClassVar[bindings.Keys] = bindings.LIST_KEYS
    HEADER_HEIGHT: ClassVar[int] = 2

    def __init__(self) -> None:
        super().__init__()
        self.cursor = 0
        self._top = 0
        self._rows: Sequence[object] = ()

    @property
    def row_count(self) -> int:
        return len(self._rows)

    @property
    def cursor_style(self) -> Style:
        return SELECTED if self.active else BOLD

    def visible_rows(self, height: int) -> range:
        """Scroll to the cursor, and return the rows that show in a pane of this height."""
        count = self.row_count
        capacity = max(1, height - self.HEADER_HEIGHT)
        self.cursor = max(0, min(self.cursor, count - 1))
        top = min(self._top, self.cursor, count - capacity)
        self._top = max(0, top, self.cursor - capacity + 1)
        return range(self._top, min(count, self._top + capacity))

    def scroll_label(self, rows: range, prefix: str = "") -> str:
        """Return a label such as "1-20 of 300", or "" if every row shows."""
        count = self.row_count
        return f"{prefix}{rows.start + 1}-{rows.stop} of {count:,}" if len(rows) < count else ""

    def select(self, row: int) -> None:
        self.cursor = max(0, min(row, self.row_count - 1))
        self.redraw()

    def action_move(self, rows: int) -> None:
        self.select(self.cursor + rows)

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(1, self.size.height - self.HEADER_HEIGHT))

    def action_jump(self, direction: int) -> None:
        self.action_move(direction * self.row_count)

    def on_click(self, event: events.Click) -> None:
        row = self._top + event.y - self.HEADER_HEIGHT
        if event.y >= self.HEADER_HEIGHT and row < self.row_count:
            self.select(row)

    def on_mouse_scroll_down(self) -> None:
        self.action_move(1)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-1)
