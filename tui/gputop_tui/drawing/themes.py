"""Themes, which replace those of the terminal's 16 colours that a light background washes out."""

import os
from functools import lru_cache

from rich.segment import Segment
from rich.style import Style
from textual.color import Color
from textual.filter import LineFilter, NoColor

# Red, green, yellow, blue, magenta and cyan, and then their bright forms.
_ANSI_HUES = (*range(1, 7), *range(9, 15))
_THEME_PALETTES = {
    "light": (160, 28, 130, 26, 127, 30, 124, 64, 94, 19, 91, 24),
    "light-16": (1, 2, 5, 4, 5, 4, 1, 2, 8, 4, 5, 6),
}


class _ThemeFilter(LineFilter):
    def __init__(self, theme: str) -> None:
        super().__init__()
        self._theme = theme

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            Segment(text, _apply_theme(style, self._theme) if style else style, control)
            for text, style, control in segments
        ]


@lru_cache(maxsize=1024)
def _apply_theme(style: Style, theme: str) -> Style:
    number = style.color.number if style.color else None
    if number is None or number not in _ANSI_HUES:
        return style
    colour = _THEME_PALETTES[theme][_ANSI_HUES.index(number)]
    # Reversed text is drawn in `bgcolor`, which must stand out from the darker colour.
    # Some light palettes make their own bright white grey.
    white = "color(231)" if theme == "light" else "bright_white"
    background = white if style.reverse and style.bgcolor else None
    return style + Style(color=f"color({colour})", bgcolor=background)


def theme_filters(theme: str) -> list[LineFilter]:
    if theme == "auto":  # some terminals say "FOREGROUND;BACKGROUND"
        light = os.environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")
        theme = "light" if light else "dark"
    if theme == "mono":
        return [NoColor()]
    return [_ThemeFilter(theme)] if theme in _THEME_PALETTES else []
