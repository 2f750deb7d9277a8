"""A page of lines that scroll, and can be filtered."""

from collections.abc import Iterable

from textual import events

from gputop_tui import keys
from gputop_tui.drawing.text import DIM, TextLine, title_rule, wrap_paragraph
from gputop_tui.widgets.pane import ListPane


class TextPage(ListPane):
    KEYS = keys.SCROLL_KEYS
    HEAD_LINES = 1
    SEARCH = "Filter"

    def __init__(self) -> None:
        super().__init__()
        self.filter = ""
        self._text: list[TextLine] = []
        self._text_of: object = None

    def heading(self) -> tuple[str, list[str]]:
        raise NotImplementedError

    def content(self) -> object:
        """Whatever the lines are made from, so that they are made again only if it changes."""
        raise NotImplementedError

    def text(self, width: int) -> Iterable[TextLine]:
        raise NotImplementedError

    def wants(self, text: str) -> bool:
        return self.filter.casefold() in text.casefold()

    def search(self, text: str) -> None:
        self.filter = text
        self.choose(0)

    @property
    def row_count(self) -> int:
        return len(self._text)

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()  # there is no cursor to move

    def draw(self, width: int, height: int) -> list[TextLine]:
        if self._text_of != (source := (self.content(), width, self.filter)):
            self._text_of, self._text = source, list(self.text(width))
        self.cursor = max(0, min(self.cursor, len(self._text) - height + 1))
        rows = range(self.cursor, min(len(self._text), self.cursor + height - 1))
        title, facts = self.heading()
        facts += [f"matching {self.filter}"] * bool(self.filter)
        facts += [f"lines {place}" for place in self.position(rows)]
        lines = self._text[rows.start : rows.stop] or wrap_paragraph("None.", width, DIM)
        return [title_rule(title, facts, width, True), *lines]
