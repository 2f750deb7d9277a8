"""gputop draws in the terminal's 16 colours. A theme swaps those that a background washes out."""

import os
from functools import lru_cache

from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter, NoColor

# Red, green, yellow, blue, magenta and cyan, and then their bright forms.
_ANSI_HUES = (*range(1, 7), *range(9, 15))
_THEME_PALETTES = {
    "light": dict(
        zip(_ANSI_HUES, (160, 28, 130, 26, 127, 30, 124, 64, 94, 19, 91, 24), strict=True)
    ),
    "light-16": dict(zip(_ANSI_HUES, (1, 2, 5, 4, 5, 4, 1, 2, 8, 4, 5, 6), strict=True)),
}


class _ThemeFilter(LineFilter):
    def __init__(self, theme: str) -> None:
        super().__init__()
        self._theme = theme

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            Segment(text, style and _apply_theme(style, self._theme), control)
            for text, style, control in segments
        ]


@lru_cache(maxsize=1024)
def _apply_theme(style: Style, theme: str) -> Style:
    number = style.color.number if style.color else None
    if number is None or number not in _ANSI_HUES:
        return style
    # Reversed text is in the background's colour, which must stand out from the darker ink.
    paper = "bright_white" if style.reverse and style.bgcolor else None
    return style + Style(color=f"color({_THEME_PALETTES[theme][number]})", bgcolor=paper)


def theme_filters(theme: str) -> list[LineFilter]:
    if theme == "auto":  # some terminals say "FOREGROUND;BACKGROUND"
        light = os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")
        theme = "light" if light else "dark"
    if theme == "mono":
        return [NoColor()]
    return [_ThemeFilter(theme)] if theme in _THEME_PALETTES else []
