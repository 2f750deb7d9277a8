"""Boxes with a choice: the column to sort by, and the signal to send."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.content import Content
from textual.screen import ModalScreen

from gputop.base.units import format_pids
from gputop.model.snapshot import Process
from gputop.present.monitor.columns import command_or_note
from gputop.service.protocol import SIGNALS
from gputop_tui import keys
from gputop_tui.drawing.text import BOLD, PLAIN, SELECTED, TextLine, fit_width, to_ascii
from gputop_tui.keymap import get_keymap
from gputop_tui.monitor.panes.process_list import PROCESS_COLUMNS_BY_NAME
from gputop_tui.widgets.pane import ListPane

_MAX_LISTED_PROCESSES = 6


class _ChoiceList(ListPane):
    HEAD_LINES = 0
    FRAMED = True

    def __init__(self, choices: Mapping[str, str], above: Sequence[str]) -> None:
        super().__init__()
        self.names, self._choices, self._above = list(choices), choices, above
        self._head = 0

    @property
    def row_count(self) -> int:
        return len(self.names)

    def on_click(self, event: events.Click) -> None:
        event.prevent_default()
        if 0 <= (line := event.y - self.gutter.top - self._head) < self.size.height:
            self.choose(self._top + line)

    def draw(self, width: int, height: int) -> list[TextLine]:
        lines = [TextLine(fit_width(text, width), BOLD) for text in self._above[: height // 2]]
        self._head = len(lines)
        for row in self.visible_rows(height - len(lines)):
            name, chosen = self.names[row], row == self.cursor
            text = f"{'▸' if chosen else ' '} {name.upper():<9}{self._choices[name]}"
            lines.append(TextLine(fit_width(text, width), SELECTED if chosen else PLAIN))
        return lines


class Menu(ModalScreen[str | None]):
    ACCEPT: ClassVar[str] = "enter"
    FOOTER: ClassVar[str] = "↑↓ choose  enter sort  esc cancel"

    def __init__(self, title: str, choices: Mapping[str, str], above: Sequence[str] = ()) -> None:
        super().__init__()
        self._title, self.choices = title, _ChoiceList(choices, above)
        self.choices.styles.height = len(choices) + len(above) + 2

    def compose(self) -> ComposeResult:
        footer = to_ascii(self.FOOTER) if self.app.has_class("ascii") else self.FOOTER
        self.choices.id = "box"
        self.choices.border_title, self.choices.border_subtitle = (
            Content(self._title),
            Content(footer),
        )
        yield self.choices

    async def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        pressed = get_keymap(self).default_key(event.key)
        if not self.is_active:  # the rest of a burst
            return
        if event.key == self.ACCEPT:
            self.dismiss(self.choices.names[self.choices.cursor])
        elif event.key in ("escape", "n") or pressed == "q":
            self.dismiss(None)
        elif action := keys.find_action(pressed, keys.SCROLL_KEYS):
            await self.choices.run_action(action)


class SortMenu(Menu):
    def __init__(self, present: str) -> None:
        super().__init__(
            "Sort by", {name: column.meaning for name, column in PROCESS_COLUMNS_BY_NAME.items()}
        )
        self.choices.cursor = self.choices.names.index(present)


class SignalMenu(Menu):
    """Enter does not send: it is too easily pressed by habit."""

    ACCEPT = "y"
    FOOTER = "↑↓ choose  y send  esc cancel"

    def __init__(
        self, processes: Sequence[Process], uses_gpu: bool = True, host: str | None = None
    ) -> None:
        above = [
            f"{p.pid}  {p.user}  {command_or_note(p)}" for p in processes[:_MAX_LISTED_PROCESSES]
        ]
        above += [f"and {len(processes) - _MAX_LISTED_PROCESSES} more"] * (
            len(processes) > _MAX_LISTED_PROCESSES
        )
        above += ["It uses no GPU itself. Ending it may end all that runs under it."] * (
            not uses_gpu
        )
        pids = format_pids([process.pid for process in processes])
        pids += f" on {host}" * bool(host)
        super().__init__(f"Send a signal to {pids}?", SIGNALS, [*above, ""])
