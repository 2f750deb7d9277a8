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
SELECTED = Style(reverse=True)
ACCENT = Style(color="cyan", bold=True)
GOOD = Style(color="green")
NEUTRAL = Style(color="cyan")
CAUTION = Style(color="yellow")
WARNING = Style(color="yellow", bold=True)
ERROR = Style(color="red", bold=True)
BADGE = Style(color="yellow", bgcolor="black", reverse=True)

_MIN_TEXT_WIDTH = 24

LEVEL_GLYPHS = " ▁▂▃▄▅▆▇█"
_ASCII_FALLBACKS = str.maketrans("▁▂▃▄▅▆▇█▏▖─━·▸▲└┘…µ×←→↑↓■●◆▼├│", "_.,:=###|:-=.>^''~ux<>^v#*@v||")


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
    if (text := text.translate(_ASCII_FALLBACKS)).isascii():
        return text
    return "".join(cell[0] if cell and cell[0].isascii() else "?" for cell in split_cells(text))


def _text_width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def fit_width(text: str, width: int, left: bool = True) -> str:
    spare = width - _text_width(text)
    if spare < 0:
        return set_cell_size(text, width - 1) + "…" if width > 0 else ""
    return text + " " * spare if left else " " * spare + text


@lru_cache(maxsize=4096)
def elide_middle(name: str, width: int) -> str:
    """Cut from the middle: kernel names often differ only at their ends."""
    if cell_len(name) <= width or width < 8:
        return fit_width(name, width).rstrip()
    tail = set_cell_size(name[::-1], width * 3 // 5)[::-1]
    return fit_width(name, width - cell_len(tail)) + tail


class TextLine:
    def __init__(self, text: str = "", style: Style = PLAIN) -> None:
        self.segments = [Segment(text, style)] if text else []
        self.width = _text_width(text)

    def add(self, text: str, style: Style = PLAIN) -> "TextLine":
        if text:
            self.width += _text_width(text)
            if self.segments and self.segments[-1].style is style:
                text = self.segments.pop().text + text
            self.segments.append(Segment(text, style))
        return self

    def add_all(self, parts: Iterable[tuple[str, Style]]) -> "TextLine":
        for text, style in parts:
            self.add(text, style)
        return self

    def extend(self, other: "TextLine") -> "TextLine":
        self.segments += other.segments
        self.width += other.width
        return self

    def marked(self, mark: str) -> "TextLine":
        """A copy, with a mark in place of the space that it starts with."""
        first, *rest = self.segments
        line = TextLine(mark, ACCENT).add(first.text[1:], first.style or PLAIN)
        line.segments += rest
        line.width = self.width
        return line

    def add_cells(self, cells: Iterable[tuple[str, Style]]) -> "TextLine":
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

    def add_fitting(self, facts: Iterable[str], width: int, style: Style = PLAIN) -> "TextLine":
        """Add, two spaces apart, each fact that there is room for."""
        for fact in facts:
            if self.width + 2 + cell_len(fact) <= width:
                self.add("  ").add(fact, style)
        return self

    def pad(self, width: int, fill: str = " ", style: Style = PLAIN) -> "TextLine":
        return self.add(fill * (width - self.width), style)

    def add_bar(self, fraction: float | None, width: int, style: Style) -> "TextLine":
        if fraction is None:
            return self.add(" " * width)
        # Not full blocks, which would run together from one row to the next.
        bar = "▆" * round(min(fraction, 1) * width) or "▖" * (width > 0 and fraction >= 0.005)
        return self.add(bar, style).add("·" * (width - len(bar)), DIM)


def level_glyph(fraction: float | None, row: int = 0, rows: int = 1) -> str:
    """One cell of a column `rows` high, counted from the bottom. Above 0 it never vanishes."""
    if not fraction:
        return " "
    eighths = max(1, round(fraction * rows * 8))
    return LEVEL_GLYPHS[min(8, max(0, eighths - row * 8))]


def title_rule(title: str, facts: Iterable[str], width: int, focused: bool) -> TextLine:
    dash, style = ("━", ACCENT) if focused else ("─", DIM)
    line = TextLine(f" {dash} ", style).add(title, ACCENT if focused else BOLD)
    return line.add_fitting(facts, width - 3).add(" ").pad(width - 1, dash, style)


def wrap_paragraph(
    text: str, width: int, style: Style = PLAIN, mark: TextLine | None = None
) -> list[TextLine]:
    """Wrapped and indented, with a mark of two cells before the first line."""
    room = max(10, min(width - 4, 140))
    parts = (part for block in text.split("\n") for part in _wrap(block, room))
    lines = [TextLine("   ").add(part, style) for part in parts]
    if mark and lines:
        first = lines[0].segments
        first[:1] = [Segment(" ", PLAIN), *mark.segments, Segment(first[0].text[3:], PLAIN)]
    return lines


def hard_wrap(text: str, width: int) -> list[str]:
    """Cut wherever a line is full, so that no space is lost."""
    return chop_cells(text, max(width, 2))


def _wrap(text: str, width: int) -> list[str]:
    """textwrap counts characters, so a line with wide ones may have to be folded too."""
    wrapped = textwrap.wrap(text, width, break_on_hyphens=False)
    return [piece for part in wrapped for piece in hard_wrap(part, width)]


def wrap_hanging(head: TextLine, text: str, width: int) -> list[TextLine]:
    """Text that goes on under its own start, or nearer the edge where that leaves little room."""
    indent = head.width if width - head.width >= _MIN_TEXT_WIDTH else 3
    room = max(2, width - indent - 1)
    parts = _wrap(text, room)
    first = parts.pop(0) if parts and indent == head.width else ""
    return [head.add(first), *(TextLine(" " * indent + part) for part in parts)]


def severity_mark(severity: str) -> tuple[str, Style]:
    """Two cells."""
    return {"error": ("! ", ERROR), "warning": ("! ", WARNING)}.get(severity, ("  ", CAUTION))


def failure_lines(failure: Failure, width: int) -> list[TextLine]:
    message = wrap_paragraph(failure.message, width, BOLD, TextLine("! ", ERROR))
    cost = wrap_paragraph(failure.lasting_cost or "", width, DIM)
    return message + wrap_paragraph(failure.fix, width) + cost
