"""The base class of every full screen, and the key bar at its foot."""

from typing import ClassVar, Protocol

from textual import events
from textual.screen import Screen
from textual.timer import Timer

from gputop.base.text import safe_text
from gputop_tui.drawing.styles import ACCENT, DIM, SELECTED, WARNING
from gputop_tui.drawing.text import TextLine
from gputop_tui.keyboard import bindings
from gputop_tui.widgets.dialog import Dialog, LongDialog
from gputop_tui.widgets.pane import Pane, get_keymap

_NOTICE_TIMEOUT_S = 4.0
_MAX_SEARCH_LENGTH = 200


class Searchable(Protocol):
    """A widget that `/` filters or searches."""

    SEARCH_LABEL: str

    @property
    def filter(self) -> str: ...

    def search(self, text: str) -> None: ...


class KeyBar(Pane):
    """The last line: the search being typed, or else a notice, or else the key hints."""

    notice = ""
    search: tuple[str, str] | None = None  # the label, and the text so far

    def draw(self, width: int, height: int) -> list[TextLine]:
        if self.search is not None:
            label, text = self.search
            line = TextLine(f" {label} /", ACCENT).add(text[-width // 2 :]).add(" ", SELECTED)
            return [line.add_if_fits(["enter keep", "esc clear"], width, DIM)]
        if self.notice:
            return [TextLine(f" {self.notice}", WARNING)]
        parts = (hint.partition(" ") for hint in (*self.hints, "? help", "q quit"))
        hints = [
            TextLine(f" {get_keymap(self).label(key)}", ACCENT).add(f" {text} ")
            for key, _, text in parts
        ]
        while len(hints) > 2 and sum(hint.width for hint in hints) > width:
            del hints[-3]  # help and quit always stay
        line = TextLine()
        for hint in hints:
            line.extend(hint)
        return [line]


class BaseScreen(Screen[None]):
    """Hands keys to one active pane, and runs the search line and the notices.

    No pane takes Textual's focus: with one queue for all keys, a burst of them acts in order.
    """

    BLANK = True  # it has nothing of its own to draw
    KEYS: ClassVar[bindings.Keys] = ()

    def __init__(self, first_pane: Pane) -> None:
        super().__init__()
        self.key_bar = KeyBar()
        self._active_pane = first_pane
        self._notice_timer: Timer | None = None
        self._active_search: Searchable | None = None

    @property
    def is_recorded(self) -> bool:
        """Whether it shows a replay or the demo, and so no live process."""
        return False

    @property
    def _search_target(self) -> Searchable:
        raise NotImplementedError

    @property
    def _key_receivers(self) -> list[Pane]:
        """The panes that are offered a key, in order, before the screen is."""
        return [self._active_pane]

    def _lay_out(self) -> None:
        """Give each pane its height, and update the key bar."""
        raise NotImplementedError

    def _hints(self) -> tuple[str, ...]:
        return self._active_pane.hints

    def _update_key_bar(self) -> None:
        target = self._active_search
        search = None if target is None else (target.SEARCH_LABEL, target.filter)
        hints = self._hints()
        if (hints, search) != (self.key_bar.hints, self.key_bar.search):
            self.key_bar.hints = hints
            self.key_bar.search = search
            self.key_bar.redraw()

    def _activate(self, pane: Pane) -> None:
        previous, self._active_pane = self._active_pane, pane
        previous.active = False
        pane.active = True
        self._lay_out()
        previous.redraw()
        pane.redraw()

    def _show_notice(self, text: str) -> None:
        self.key_bar.notice = text
        self.key_bar.redraw()
        if self._notice_timer:
            self._notice_timer.stop()
        if text:
            self._notice_timer = self.set_timer(_NOTICE_TIMEOUT_S, lambda: self._show_notice(""))

    def _edit_search(self, target: Searchable, event: events.Key) -> None:
        text = target.filter
        if event.is_printable:
            text += event.character or ""
        edits = {"backspace": text[:-1], "ctrl+u": "", "escape": ""}
        target.search(edits.get(event.key, text)[:_MAX_SEARCH_LENGTH])
        if event.key in ("enter", "escape", "tab", "up", "down"):
            self._active_search = None
        self._lay_out()

    async def on_key(self, event: events.Key) -> None:
        event.stop()
        event.prevent_default()
        pressed = get_keymap(self).default_key(event.key)
        if self._active_search is not None:
            self._edit_search(self._active_search, event)
            return
        receivers: list[Pane | BaseScreen] = [*self._key_receivers, self]
        for receiver in receivers:
            if action := bindings.find_action(pressed, receiver.KEYS):
                await receiver.run_action(action)
                return

    def on_paste(self, event: events.Paste) -> None:
        if (target := self._active_search) is not None:
            target.search((target.filter + safe_text(event.text.strip()))[:_MAX_SEARCH_LENGTH])
            self._lay_out()

    def on_mouse_down(self, event: events.MouseDown) -> None:
        if isinstance(event.widget, Pane) and event.widget.KEYS:
            self._active_search = None
            self._activate(event.widget)

    def on_resize(self) -> None:
        self._lay_out()

    def on_pane_show_details(self, event: Pane.ShowDetails) -> None:
        lines = sum(text.count("\n") + 1 for _, text in event.fields)
        dialog = LongDialog if lines > self.size.height - 4 else Dialog
        self.app.push_screen(dialog(event.title, {"": event.fields}, self.is_recorded))

    def on_pane_notice(self, event: Pane.Notice) -> None:
        self._show_notice(event.text)

    def action_search(self) -> None:
        self._active_search = self._search_target
        self._update_key_bar()
