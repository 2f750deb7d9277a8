"""Boxes of labelled text over a screen."""

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar

from rich.console import Group, RenderableType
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
from gputop_tui.drawing.text import ACCENT, BOLD, elide_middle, fit_width, to_ascii
from gputop_tui.keymap import get_keymap

DialogSections = dict[str, list[tuple[str, str]]]

_REMAPPABLE_ACTIONS = {
    "question_mark": "dismiss(False)",
    "q": "app.quit",
    "j": "scroll(1)",
    "k": "scroll(-1)",
}
_DIALOG_WIDTH = 80  # as in the stylesheet


class Dialog(ModalScreen[bool]):
    """Sections of labelled text. It closes with False unless a subclass says yes."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("escape,enter", "dismiss(False)"),
    ]
    FOOTER = "esc close"

    def __init__(self, title: str, sections: DialogSections, recording: bool) -> None:
        super().__init__()
        self._title = f"RECORDING: {title}" if recording else title
        self._sections = sections

    def _drawable(self, text: str) -> str:
        return to_ascii(text) if self.app.has_class("ascii") else text

    def _body(self) -> Iterable[RenderableType]:
        label_width = max(len(label) for rows in self._sections.values() for label, _ in rows)
        for number, (heading, rows) in enumerate(self._sections.items()):
            if heading:
                yield Text("\n" * bool(number) + heading, BOLD)
            table = Table.grid()
            table.add_column(style=ACCENT, width=label_width + 2)
            table.add_column(overflow="fold")
            for row in rows:
                table.add_row(*(Text(self._drawable(cell)) for cell in row))
            yield table

    def compose(self) -> ComposeResult:
        with VerticalScroll(id="box") as box:
            room = min(self.app.size.width, _DIALOG_WIDTH) - 6
            box.border_title, box.border_subtitle = (
                Content(self._drawable(elide_middle(text, room)))
                for text in (self._title, self.FOOTER)
            )
            yield Static(Group(*self._body()))

    async def on_key(self, event: events.Key) -> None:
        """Those that the config can move."""
        if action := _REMAPPABLE_ACTIONS.get(get_keymap(self).default_key(event.key)):
            event.stop()
            await self.run_action(action)

    def action_scroll(self, rows: int) -> None:
        self.query_one(VerticalScroll).scroll_relative(y=rows, animate=False)


class StuckJobDialog(Dialog):
    FOOTER = "↑↓ scroll   esc close"

    def __init__(self, failure: Failure) -> None:
        sections = {"": [("Cause", failure.message), ("Fix", failure.fix)]}
        for process in failure.processes:
            stack = "\n".join((*process.python_stack, process.note or "")).strip()
            threads = "\n".join(threads.line() for threads in process.threads)
            rows = [("Python", stack), ("Threads", threads)]
            sections[fit_width(f"{process.pid}  {process.command}", 68)] = [r for r in rows if r[1]]
        super().__init__("No kernel finished", sections, recording=False)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Programs also import these from here, and their own modules import this one."""
        modules = dict.fromkeys(("Help", "ViewerHelp"), "help")
        modules |= {f"{kind}Question": "questions" for kind in ("Attach", "Counters", "Kineto")}
        if name not in modules:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"gputop_tui.monitor.{modules[name]}"), name)
