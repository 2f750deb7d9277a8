"""Styles, glyphs and lines of text. Nothing here reads markup, so any text stays text."""

import textwrap
from collections.abc import Iterable
from functools import lru_cache

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.segment import Segment
from rich.style import Style

from gputop.errors.failure import Failure

PLAIN = Style()
BOLD = Style(bold=True)
DIM = Style(dim=True)
CHOSEN = Style(reverse=True)
ACCENT = Style(color="cyan", bold=True)
GOOD = Style(color="green")
CALM = Style(color="cyan")
CAUTION = Style(color="yellow")
WARNING = Style(color="yellow", bold=True)
ERROR = Style(color="red", bold=True)
BADGE = Style(color="yellow", bgcolor="black", reverse=True)

_NARROWEST_TEXT = 24

LEVELS = " ▁▂▃▄▅▆▇█"
_ASCII = str.maketrans("▁▂▃▄▅▆▇█▏▖─━·▸▲└┘…µ×←→↑↓■●◆▼├│", "_.,:=###|:-=.>^''~ux<>^v#*@v||")


def split_cells(text: str) -> list[str]:
    """The text of each cell. Accents stay with their letter, and a wide one's second is empty."""
    if text.isascii():
        return list(text)
    letters: list[str] = []
    for character in text:
        if cell_len(character):
            letters.append(character)
        elif letters:
            letters[-1] += character
    return [cell for letter in letters for cell in (letter, "")[: cell_len(letter)]]


def to_ascii(text: str) -> str:
    """The same width in ASCII."""
    if (text := text.translate(_ASCII)).isascii():
        return text
    return "".join(cell[0] if cell and cell[0].isascii() else "?" for cell in split_cells(text))


def _cells(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def fit(text: str, width: int, left: bool = True) -> str:
    spare = width - _cells(text)
    if spare < 0:
        return set_cell_size(text, width - 1) + "…" if width > 0 else ""
    return text + " " * spare if left else " " * spare + text


@lru_cache(maxsize=4096)
def shorten(name: str, width: int) -> str:
    """Cut from the middle: kernel names often differ only at their ends."""
    if cell_len(name) <= width or width < 8:
        return fit(name, width).rstrip()
    tail = set_cell_size(name[::-1], width * 3 // 5)[::-1]
    return fit(name, width - cell_len(tail)) + tail


class Line:
    def __init__(self, text: str = "", style: Style = PLAIN) -> None:
        self.segments = [Segment(text, style)] if text else []
        self.width = _cells(text)

    def add(self, text: str, style: Style = PLAIN) -> "Line":
        if text:
            self.width += _cells(text)
            if self.segments and self.segments[-1].style is style:
                text = self.segments.pop().text + text
            self.segments.append(Segment(text, style))
        return self

    def add_all(self, parts: Iterable[tuple[str, Style]]) -> "Line":
        for text, style in parts:
            self.add(text, style)
        return self

    def extend(self, other: "Line") -> "Line":
        self.segments += other.segments
        self.width += other.width
        return self

    def marked(self, mark: str) -> "Line":
        """A copy, with a mark in place of the space that it starts with."""
        first, *rest = self.segments
        line = Line(mark, ACCENT).add(first.text[1:], first.style or PLAIN)
        line.segments += rest
        line.width = self.width
        return line

    def add_cells(self, cells: Iterable[tuple[str, Style]]) -> "Line":
        """Quicker than add_all, for characters of one cell each."""
        segments, text, current = self.segments, "", None
        for character, style in cells:
            if style is current:
                text += character
            else:
                segments += (Segment(text, current),) if text else ()
                text, current = character, style
            self.width += 1
        segments += (Segment(text, current),) if text else ()
        return self

    def add_fitting(self, facts: Iterable[str], width: int, style: Style = PLAIN) -> "Line":
        """Add, two spaces apart, each fact that there is room for."""
        for fact in facts:
            if self.width + 2 + cell_len(fact) <= width:
                self.add("  ").add(fact, style)
        return self

    def pad(self, width: int, fill: str = " ", style: Style = PLAIN) -> "Line":
        return self.add(fill * (width - self.width), style)

    def add_bar(self, fraction: float | None, width: int, style: Style) -> "Line":
        if fraction is None:
            return self.add(" " * width)
        # Not full blocks, which would run together from one row to the next.
        bar = "▆" * round(min(fraction, 1) * width) or "▖" * (width > 0 and fraction >= 0.005)
        return self.add(bar, style).add("·" * (width - len(bar)), DIM)


def level(fraction: float | None, row: int = 0, rows: int = 1) -> str:
    """One cell of a column `rows` high, counted from the bottom. Above 0 it never vanishes."""
    if not fraction:
        return " "
    eighths = max(1, round(fraction * rows * 8))
    return LEVELS[min(8, max(0, eighths - row * 8))]


def rule(title: str, facts: Iterable[str], width: int, focused: bool) -> Line:
    dash, style = ("━", ACCENT) if focused else ("─", DIM)
    line = Line(f" {dash} ", style).add(title, ACCENT if focused else BOLD)
    return line.add_fitting(facts, width - 3).add(" ").pad(width - 1, dash, style)


def paragraph(text: str, width: int, style: Style = PLAIN, mark: Line | None = None) -> list[Line]:
    """Wrapped and indented, with a mark of two cells before the first line."""
    room = max(10, min(width - 4, 140))
    parts = (part for block in text.split("\n") for part in _wrap(block, room))
    lines = [Line("   ").add(part, style) for part in parts]
    if mark and lines:
        first = lines[0].segments
        first[:1] = [Segment(" ", PLAIN), *mark.segments, Segment(first[0].text[3:], PLAIN)]
    return lines


def folded(text: str, width: int) -> list[str]:
    """Cut wherever a line is full, so that no space is lost."""
    return chop_cells(text, max(width, 2))


def _wrap(text: str, width: int) -> list[str]:
    """textwrap counts characters, so a line with wide ones may have to be folded too."""
    wrapped = textwrap.wrap(text, width, break_on_hyphens=False)
    return [piece for part in wrapped for piece in folded(part, width)]


def hanging(head: Line, text: str, width: int) -> list[Line]:
    """Text that goes on under its own start, or nearer the edge where that leaves little room."""
    indent = head.width if width - head.width >= _NARROWEST_TEXT else 3
    room = max(2, width - indent - 1)
    parts = _wrap(text, room)
    first = parts.pop(0) if parts and indent == head.width else ""
    return [head.add(first), *(Line(" " * indent + part) for part in parts)]


def severity_mark(severity: str) -> tuple[str, Style]:
    """Two cells."""
    return {"error": ("! ", ERROR), "warning": ("! ", WARNING)}.get(severity, ("  ", CAUTION))


def failure_lines(failure: Failure, width: int) -> list[Line]:
    message = paragraph(failure.message, width, BOLD, Line("! ", ERROR))
    cost = paragraph(failure.lasting_cost or "", width, DIM)
    return message + paragraph(failure.fix, width) + cost
