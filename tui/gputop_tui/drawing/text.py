"""Lines of styled text, and how to fit and wrap them. Nothing here reads markup."""

import re
import textwrap
from collections.abc import Iterable
from functools import lru_cache

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.segment import Segment
from rich.style import Style

from gputop.errors.failure import Failure
from gputop_tui.drawing.styles import ACCENT, BOLD, DIM, ERROR, NEUTRAL, PLAIN

LEVEL_GLYPHS = " ▁▂▃▄▅▆▇█"
_ASCII_FALLBACKS = str.maketrans(
    "▁▂▃▄▅▆▇█▏▖─━·▸▲└┘…µ×←→↑↓■●◆▼├│░╌┌", "_.,:=###|:-=.>^`'~ux<>^v#*@v||--,"
)
_MIN_TEXT_WIDTH = 24
_NAME_BREAK = re.compile(r"(?<=::)|(?<=[ _<(,/])")


def split_cells(text: str) -> list[str]:
    """Split text into cells. An accent stays with its letter; a wide letter's second is empty."""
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
    """Convert text to ASCII of the same width."""
    if (text := text.translate(_ASCII_FALLBACKS)).isascii():
        return text
    return "".join(cell[0] if cell and cell[0].isascii() else "?" for cell in split_cells(text))


def _text_width(text: str) -> int:
    return len(text) if text.isascii() else cell_len(text)


def fit_width(text: str, width: int, align_left: bool = True) -> str:
    """Pad text to `width` cells, or cut it with an ellipsis."""
    free = width - _text_width(text)
    if free < 0:
        return set_cell_size(text, width - 1) + "…" if width > 0 else ""
    return text + " " * free if align_left else " " * free + text


@lru_cache(maxsize=4096)
def elide_middle(name: str, width: int) -> str:
    """Shorten a name by its middle, since kernel names often differ only at their ends."""
    if cell_len(name) <= width or width < 8:
        return fit_width(name, width).rstrip()
    tail = set_cell_size(name[::-1], width * 3 // 5)[::-1]
    return fit_width(name, width - cell_len(tail)) + tail


class TextLine:
    """One line of styled text. Each method that appends to it returns the line."""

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

    def add_cells(self, cells: Iterable[tuple[str, Style]]) -> "TextLine":
        """Append characters of one cell each, more quickly than `add_all`."""
        text, current = "", None
        for character, style in cells:
            if style is not current:
                if text:
                    self.segments.append(Segment(text, current))
                text, current = "", style
            text += character
            self.width += 1
        if text:
            self.segments.append(Segment(text, current))
        return self

    def add_if_fits(self, notes: Iterable[str], width: int, style: Style = PLAIN) -> "TextLine":
        """Append, two spaces apart, each note that is not empty and fits within `width`."""
        for note in notes:
            if note and self.width + 2 + cell_len(note) <= width:
                self.add("  ").add(note, style)
        return self

    def add_bar(self, fraction: float | None, width: int, style: Style) -> "TextLine":
        if fraction is None:
            return self.add(" " * width)
        # Not full blocks, which would run together from one row to the next.
        sliver = "▖" if width > 0 and fraction >= 0.005 else ""
        bar = "▆" * round(min(fraction, 1) * width) or sliver
        return self.add(bar, style).add("·" * (width - len(bar)), DIM)

    def extend(self, other: "TextLine") -> "TextLine":
        self.segments += other.segments
        self.width += other.width
        return self

    def pad(self, width: int, fill: str = " ", style: Style = PLAIN) -> "TextLine":
        return self.add(fill * (width - self.width), style)

    def with_cursor(self) -> "TextLine":
        """Return a copy with the cursor in place of the space that the line starts with."""
        first, *rest = self.segments
        line = TextLine("▸", ACCENT).add(first.text[1:], first.style or PLAIN)
        line.segments += rest
        line.width = self.width
        return line


def split_code(text: str) -> tuple[str, str]:
    """Split a name or a place from the source or the details after it, which two spaces set off."""
    start = len(text) - len(text.lstrip())
    head, gap, rest = text[start:].partition("  ")
    return text[:start] + head, gap + rest


def code_line(text: str, width: int, style: Style | None = None) -> TextLine:
    """Draw a place and its source, two spaces apart. If they are too long, the end is cut."""
    head, rest = split_code(text)
    head, rest = split_code(fit_width(f"{head}  {rest.lstrip()}".rstrip(), width).rstrip())
    return TextLine(head, style or NEUTRAL).add(rest, style or PLAIN)


def level_glyph(fraction: float | None, row: int = 0, rows: int = 1) -> str:
    """Return one cell of a bar `rows` high, counted from the bottom. Only 0 is blank."""
    if not fraction:
        return " "
    eighths = max(1, round(fraction * rows * 8))
    return LEVEL_GLYPHS[min(8, max(0, eighths - row * 8))]


def title_rule(title: str, notes: Iterable[str], width: int, focused: bool) -> TextLine:
    """Draw the line that heads a pane, with as many of the notes as fit."""
    dash, style = ("━", ACCENT) if focused else ("─", DIM)
    line = TextLine(f" {dash} ", style).add(title, ACCENT if focused else BOLD)
    return line.add_if_fits(notes, width - 3).add(" ").pad(width - 1, dash, style)


def hard_wrap(text: str, width: int) -> list[str]:
    """Cut text wherever a line is full, so that no space is lost."""
    return chop_cells(text, max(width, 2))


def _break_name(line: str, width: int) -> list[str]:
    """Break a line that is too long after a name's own separators, or else anywhere."""
    lines = [""]
    for part in _NAME_BREAK.split(line) if _text_width(line) > width else [line]:
        if lines[-1].strip() and _text_width(lines[-1] + part) > width:
            lines.append("")
        lines[-1] += part
    return [piece for each in lines for piece in hard_wrap(each, width)]


def wrap_text(text: str, width: int) -> list[str]:
    """Wrap one paragraph between words, and a long name or path between its parts."""
    wrapped = textwrap.wrap(text, width, break_long_words=False, break_on_hyphens=False)
    return [piece for line in wrapped for piece in _break_name(line, width)]


def wrap_paragraph(
    text: str, width: int, style: Style = PLAIN, mark: tuple[str, Style] | None = None
) -> list[TextLine]:
    """Wrap and indent text, with an optional mark of two cells before its first line."""
    text_width = max(10, min(width - 4, 140))
    lines: list[TextLine] = []
    for block in text.split("\n"):
        for part in wrap_text(block, text_width):
            indent = TextLine(" ").add(*mark) if mark and not lines else TextLine("   ")
            lines.append(indent.add(part, style))
    return lines


def wrap_hanging(head: TextLine, text: str, width: int) -> list[TextLine]:
    """Wrap text after `head`, with a hanging indent unless that leaves it too little width."""
    indent = head.width if width - head.width >= _MIN_TEXT_WIDTH else 3
    parts = wrap_text(text, max(2, width - indent - 1))
    first = parts.pop(0) if parts and indent == head.width else ""
    return [head.add(first), *(TextLine(" " * indent + part) for part in parts)]


def failure_lines(failure: Failure, width: int) -> list[TextLine]:
    message = wrap_paragraph(failure.message, width, BOLD, mark=("! ", ERROR))
    cost = wrap_paragraph(failure.lasting_cost or "", width, DIM)
    return message + wrap_paragraph(failure.fix, width) + cost
