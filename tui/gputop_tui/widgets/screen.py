"""What every full screen does: one active pane, the keys, the search line and notices."""

from typing import ClassVar, Protocol

from textual import events
from textual.screen import Screen
from textual.timer import Timer

from gputop.base.text import safe_text
from gputop_tui import keys
from gputop_tui.keymap import get_keymap
from gputop_tui.monitor.panes.title_bar import KeyBar
from gputop_tui.widgets.dialog import Dialog
from gputop_tui.widgets.pane import Pane

_NOTICE_TIMEOUT_S = 4.0
_MAX_SEARCH_LENGTH = 200


class Searchable(Protocol):
    SEARCH: str  # the label of the search line

    @property
    def filter(self) -> str: ...

    def search(self, text: str) -> None: ...


class BaseScreen(Screen[None]):
    """No pane takes Textual's focus: with one queue for all keys, a burst acts in order."""

    BLANK = True  # it has nothing of its own to draw
    KEYS: ClassVar[tuple[keys.KeyBinding, ...]] = ()

    def __init__(self, first: Pane) -> None:
        super().__init__()
        self.key_bar = KeyBar()
        self._pane = first
        self._notice_timer: Timer | None = None
        self._searching: Searchable | None = None

    @property
    def recording(self) -> bool:
        return False

    @property
    def _searched(self) -> Searchable:
        raise NotImplementedError

    def _arrange(self) -> None:
        raise NotImplementedError

    def _hints(self) -> tuple[str, ...]:
        return self._pane.hints

    def _show_keys(self) -> None:
        bar, searching = self.key_bar, self._searching
        search = None if searching is None else (searching.SEARCH, searching.filter)
        if (shown := (self._hints(), search)) != (bar.hints, bar.search):
            bar.hints, bar.search = shown
            bar.redraw()

    def on_resize(self) -> None:
        self._arrange()

    def _activate(self, pane: Pane) -> None:
        before, self._pane = self._pane, pane
        before.active, pane.active = False, True
        self._arrange()
        before.redraw()
        pane.redraw()

    async def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        pressed = get_keymap(self).default_key(event.key)
        if self._searching is not None:
            self._type(self._searching, event)
        elif action := keys.find_action(pressed, self._pane.KEYS):
            await self._pane.run_action(action)
        elif action := keys.find_action(pressed, self.KEYS):
            await self.run_action(action)

    def _type(self, searched: Searchable, event: events.Key) -> None:
        text = searched.filter
        if event.is_printable:
            text += event.character or ""
        edits = {"backspace": text[:-1], "ctrl+u": "", "escape": ""}
        searched.search(edits.get(event.key, text)[:_MAX_SEARCH_LENGTH])
        if event.key in ("enter", "escape", "tab", "up", "down"):
            self._searching = None
        self._arrange()

    def on_paste(self, event: events.Paste) -> None:
        if (searched := self._searching) is not None:
            searched.search((searched.filter + safe_text(event.text.strip()))[:_MAX_SEARCH_LENGTH])
            self._arrange()

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if isinstance(event.widget, Pane) and event.widget.KEYS:
            self._searching = None
            self._activate(event.widget)

    def on_pane_details(self, event: Pane.Details) -> None:
        self.app.push_screen(Dialog(event.title, {"": event.facts}, self.recording))

    def on_pane_notice(self, event: Pane.Notice) -> None:
        self._notice(event.text)

    def _notice(self, text: str) -> None:
        self.key_bar.notice = text
        self.key_bar.redraw()
        if self._notice_timer:
            self._notice_timer.stop()
        self._notice_timer = (
            self.set_timer(_NOTICE_TIMEOUT_S, lambda: self._notice("")) if text else None
        )

    def action_search(self) -> None:
        self._searching = self._searched
        self._show_keys()
