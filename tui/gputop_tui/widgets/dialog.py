"""Dialogs: boxes of labelled text over a screen."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar

from rich.console import Console, ConsoleOptions, Group, RenderableType, RenderResult
from rich.table import Table
from rich.text import Text
from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Static

from gputop.errors.failure import Failure
from gputop_tui.drawing.styles import ACCENT, BOLD
from gputop_tui.drawing.text import elide_middle, to_ascii, wrap_text
from gputop_tui.keyboard import bindings
from gputop_tui.keyboard.keymap import Keymap
from gputop_tui.widgets.pane import Fields, get_keymap

_DIALOG_WIDTH = 80  # as in the stylesheet
# The config can move these keys, so they are not Textual bindings.
_ACTIONS = {
    "question_mark": "dismiss(False)",
    "q": "app.quit",
    "j": "scroll(1)",
    "k": "scroll(-1)",
}


def failure_fields(*failures: Failure) -> Fields:
    return [field for each in failures for field in (("Cause", each.message), ("Fix", each.fix))]


def help_sections(tables: Mapping[str, bindings.Keys], keymap: Keymap) -> dict[str, Fields]:
    """Describe tables of keys for the help, with the keys as the user has moved them."""
    return {
        heading: [(keymap.label(key.label), key.description) for key in table]
        for heading, table in tables.items()
    }


@dataclass
class _WrappedText:
    """Text for Rich, which would cut a kernel's name in mid-word."""

    text: str

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for paragraph in self.text.split("\n"):
            yield from map(Text, wrap_text(paragraph, max(2, options.max_width)) or [""])


class Dialog(ModalScreen[bool]):
    """Shows fields under headings, of which "" is left out. Its result is False by default."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,enter", "dismiss(False)")]
    FOOTER = "esc close"

    def __init__(self, title: str, sections: dict[str, Fields], is_recorded: bool = False) -> None:
        super().__init__()
        self._title = f"Not live: {title}" if is_recorded else title
        self._sections = sections

    def _printable(self, text: str) -> str:
        return to_ascii(text) if self.app.has_class("ascii") else text

    def _body(self) -> Iterable[RenderableType]:
        label_width = max(len(label) for fields in self._sections.values() for label, _ in fields)
        for number, (heading, fields) in enumerate(self._sections.items()):
            if heading:
                yield Text(f"\n{heading}" if number else heading, BOLD)
            table = Table.grid(expand=True)
            table.add_column(style=ACCENT, width=label_width + 2)
            table.add_column(ratio=1)
            for label, text in fields:
                table.add_row(Text(self._printable(label)), _WrappedText(self._printable(text)))
            yield table

    def compose(self) -> ComposeResult:
        with VerticalScroll(id="box") as box:
            width = min(self.app.size.width, _DIALOG_WIDTH) - 6
            box.border_title = Content(self._printable(elide_middle(self._title, width)))
            box.border_subtitle = Content(self._printable(elide_middle(self.FOOTER, width)))
            yield Static(Group(*self._body()))

    async def on_key(self, event: events.Key) -> None:
        if action := _ACTIONS.get(get_keymap(self).default_key(event.key)):
            event.stop()
            await self.run_action(action)

    def action_scroll(self, rows: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=rows, animate=False)


class LongDialog(Dialog):
    """A dialog that says how to scroll it."""

    FOOTER = "↑↓ scroll   esc close"
