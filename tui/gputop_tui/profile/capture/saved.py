"""The page that lists the saved captures."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from gputop.base.text import safe_text
from gputop.errors.failure import Failure, GputopError
from gputop.store.paths import captures_folder
from gputop_tui.drawing.styles import DIM, PLAIN, SELECTED
from gputop_tui.drawing.text import TextLine, failure_lines, fit_width, title_rule, wrap_paragraph
from gputop_tui.widgets.pane import ListPane

if TYPE_CHECKING:
    from gputop.store.catalogue import SavedCapture

_COLUMN_WIDTHS = (19, 7, 7, 5)


def abbreviate_home(path: Path) -> str:
    is_in_home = path.is_relative_to(Path.home())
    return safe_text(f"~/{path.relative_to(Path.home())}" if is_in_home else str(path))


def _format_row(cells: Sequence[str], width: int) -> str:
    shown = range(4) if width >= 70 else (0, 3)
    text = "  ".join(fit_width(cells[n], _COLUMN_WIDTHS[n], align_left=n == 0) for n in shown)
    return fit_width(f"{text}  {cells[-1]}", width - 4)


class SavedCapturesPage(ListPane):
    SEARCH_LABEL = "Filter"
    hints = ("enter open", "esc back", "↑↓ choose", "/ filter")

    def __init__(self, open_capture: Callable[[Path], None]) -> None:
        super().__init__()
        self._open_capture = open_capture
        self.filter = ""
        self._all: list[SavedCapture] | Failure | None = None  # None while they are being read
        self._rows: list[SavedCapture] = []

    def open(self) -> None:
        self._all = None
        self.search("")
        self.run_worker(self._read_folder())

    async def _read_folder(self) -> None:
        from gputop.store.catalogue import list_captures

        try:
            self._all = await asyncio.to_thread(list_captures)
        except GputopError as error:
            self._all = error.failure
        self.search(self.filter)

    def search(self, text: str) -> None:
        self.filter = text
        captures = self._all if isinstance(self._all, list) else []
        self._rows = [c for c in captures if text.casefold() in " ".join(c.cells()).casefold()]
        self.select(0)

    def action_details(self) -> None:
        if self._rows:
            self._open_capture(self._rows[self.cursor].file)

    def draw(self, width: int, height: int) -> list[TextLine]:
        from gputop.store.catalogue import CAPTURE_HEADINGS, format_disk_usage

        rows = self.visible_rows(height)
        usage = format_disk_usage(self._all) if isinstance(self._all, list) else ""
        notes = usage, self.scroll_label(rows), f"in {abbreviate_home(captures_folder())}"
        lines = [title_rule("Saved captures", notes, width, focused=True)]
        if isinstance(self._all, Failure):
            return lines + failure_lines(self._all, width)
        if not self._rows:
            return lines + wrap_paragraph("Reading…" if self._all is None else "None.", width, DIM)
        lines.append(TextLine("   " + _format_row(CAPTURE_HEADINGS, width), DIM))
        for row in rows:
            cursor, style = ("▸ ", SELECTED) if row == self.cursor else ("  ", PLAIN)
            text = _format_row(self._rows[row].cells(), width)
            lines.append(TextLine(" ").add(cursor + text, style))
        return lines
