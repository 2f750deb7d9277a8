"""Menus: boxes with a list to choose from, over a screen."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from textual import events
from textual.app import ComposeResult
from textual.content import Content
from textual.screen import ModalScreen

from gputop.present.monitor.columns import Column
from gputop_tui.drawing.styles import BOLD, PLAIN, SELECTED
from gputop_tui.drawing.text import TextLine, fit_width, to_ascii
from gputop_tui.keyboard import bindings
from gputop_tui.widgets.pane import ListPane, get_keymap


class _ChoiceList(ListPane):
    HEADER_HEIGHT = 0
    FRAMED = True

    def __init__(self, choices: Mapping[str, str], intro: Sequence[str]) -> None:
        super().__init__()
        self._rows = self.names = list(choices)
        self._choices = choices
        self._intro = intro

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()
        intro_height = min(len(self._intro), self.size.height // 2)
        if 0 <= (line := event.y - self.gutter.top - intro_height) < self.size.height:
            self.select(self._top + line)

    def draw(self, width: int, height: int) -> list[TextLine]:
        lines = [TextLine(fit_width(text, width), BOLD) for text in self._intro[: height // 2]]
        for row in self.visible_rows(height - len(lines)):
            name = self.names[row]
            cursor, style = ("▸", SELECTED) if row == self.cursor else (" ", PLAIN)
            text = f"{cursor} {name.upper():<9}{self._choices[name]}"
            lines.append(TextLine(fit_width(text, width), style))
        return lines


class Menu(ModalScreen[str | None]):
    """Lists names and their meanings under the lines of `intro`. Its result is a name, or None."""

    ACCEPT_KEY: ClassVar[str]
    FOOTER: ClassVar[str]

    def __init__(self, title: str, choices: Mapping[str, str], intro: Sequence[str] = ()) -> None:
        super().__init__()
        self.choices = _ChoiceList(choices, intro)
        self.choices.id = "box"
        self.choices.border_title = Content(title)
        self.choices.styles.height = len(choices) + len(intro) + 2

    def compose(self) -> ComposeResult:
        footer = to_ascii(self.FOOTER) if self.app.has_class("ascii") else self.FOOTER
        self.choices.border_subtitle = Content(footer)
        yield self.choices

    async def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        pressed = get_keymap(self).default_key(event.key)
        if not self.is_active:  # an earlier key of the same burst closed it
            return
        if event.key == self.ACCEPT_KEY:
            self.dismiss(self.choices.names[self.choices.cursor])
        elif event.key in ("escape", "n") or pressed == "q":
            self.dismiss(None)
        elif action := bindings.find_action(pressed, bindings.SCROLL_KEYS):
            await self.choices.run_action(action)


class SortMenu(Menu):
    ACCEPT_KEY = "enter"
    FOOTER = "↑↓ choose  enter sort  esc cancel"

    def __init__(self, columns: Iterable[Column[Any]], current: str) -> None:
        super().__init__("Sort by", {column.name: column.description for column in columns})
        self.choices.cursor = self.choices.names.index(current)
