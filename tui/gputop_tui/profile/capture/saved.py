"""The saved captures, to open one again."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from textual.message import Message

from gputop.errors.failure import Failure, GputopError
from gputop.formats.files import captures_folder
from gputop_tui.drawing.text import (
    DIM,
    PLAIN,
    SELECTED,
    TextLine,
    failure_lines,
    fit_width,
    title_rule,
    wrap_paragraph,
)
from gputop_tui.profile.capture.area import abbreviate_home
from gputop_tui.widgets.pane import ListPane

if TYPE_CHECKING:
    from gputop.store.catalogue import SavedCapture

_COLUMN_WIDTHS = (19, 7, 7, 5)


def _format_row(cells: list[str], width: int) -> str:
    *figures, command = cells
    places = range(4) if width >= 70 else (0, 3)
    text = "  ".join(fit_width(figures[n], _COLUMN_WIDTHS[n], left=n == 0) for n in places)
    return fit_width(f"{text}  {command}", width - 4)


class CapturesPage(ListPane):
    HINTS = ("enter open", "esc back", "↑↓ choose", "/ filter")
    SEARCH = "Filter"

    class Chosen(Message):
        def __init__(self, path: Path) -> None:
            super().__init__()
            self.path = path

    def __init__(self) -> None:
        super().__init__()
        self.filter = ""
        self._all: list[SavedCapture] | Failure | None = None
        self._rows: list[SavedCapture] = []

    @property
    def row_count(self) -> int:
        return len(self._rows)

    def open(self) -> None:
        self._all = None
        self.search("")
        self.run_worker(self._list())

    async def _list(self) -> None:
        from gputop.store.catalogue import list_captures

        try:
            self._all = await asyncio.to_thread(list_captures)
        except GputopError as error:
            self._all = error.failure
        self.search(self.filter)

    def search(self, text: str) -> None:
        self.filter, listed = text, self._all if isinstance(self._all, list) else []
        self._rows = [c for c in listed if text.casefold() in " ".join(c.cells()).casefold()]
        self.choose(0)

    def action_details(self) -> None:
        if self._rows:
            self.post_message(self.Chosen(self._rows[self.cursor].file))

    def draw(self, width: int, height: int) -> list[TextLine]:
        from gputop.store.catalogue import CAPTURE_HEADINGS, format_disk_usage

        rows = self.visible_rows(height)
        facts = [format_disk_usage(self._all)] if isinstance(self._all, list) else []
        facts += [*self.position(rows), f"in {abbreviate_home(captures_folder())}"]
        lines = [title_rule("Saved captures", facts, width, True)]
        if isinstance(self._all, Failure):
            return lines + failure_lines(self._all, width)
        if not self._rows:
            return lines + wrap_paragraph("Reading…" if self._all is None else "None.", width, DIM)
        lines.append(TextLine("   " + _format_row([*CAPTURE_HEADINGS], width), DIM))
        for row in rows:
            mark, style = ("▸ ", SELECTED) if row == self.cursor else ("  ", PLAIN)
            lines.append(
                TextLine(" ").add(mark + _format_row(self._rows[row].cells(), width), style)
            )
        return lines
