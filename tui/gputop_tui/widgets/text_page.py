"""The base class of the pages that are only text."""

from collections.abc import Iterable

from textual import events

from gputop_tui.drawing.styles import DIM
from gputop_tui.drawing.text import TextLine, title_rule, wrap_paragraph
from gputop_tui.keyboard import bindings
from gputop_tui.widgets.pane import ListPane


class TextPage(ListPane):
    """A page of lines that scroll and can be filtered. The cursor is its first visible line."""

    KEYS = bindings.SCROLL_KEYS
    HEADER_HEIGHT = 1
    SEARCH_LABEL = "Filter"

    def __init__(self) -> None:
        super().__init__()
        self.filter = ""
        self._rows: list[TextLine] = []
        self._rows_key: object = None

    def heading(self) -> tuple[str, list[str]]:
        """Return the title, and the notes beside it."""
        raise NotImplementedError

    def cache_key(self) -> object:
        """Return what the lines are made from. They are built again only when it changes."""
        raise NotImplementedError

    def build_lines(self, width: int) -> Iterable[TextLine]:
        raise NotImplementedError

    def matches_filter(self, text: str) -> bool:
        return self.filter.casefold() in text.casefold()

    def search(self, text: str) -> None:
        self.filter = text
        self.select(0)

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()  # there is no row to select

    def draw(self, width: int, height: int) -> list[TextLine]:
        if self._rows_key != (key := (self.cache_key(), width, self.filter)):
            self._rows_key = key
            self._rows = list(self.build_lines(width))
        self.cursor = max(0, min(self.cursor, self.row_count - height + 1))
        rows = range(self.cursor, min(self.row_count, self.cursor + height - 1))
        title, notes = self.heading()
        notes += f"matching {self.filter}" if self.filter else "", self.scroll_label(rows, "lines ")
        lines = self._rows[rows.start : rows.stop] or wrap_paragraph("None.", width, DIM)
        return [title_rule(title, notes, width, focused=True), *lines]
