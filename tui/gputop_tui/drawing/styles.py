"""The styles that panes draw with, in the terminal's 16 colours."""

from functools import cache

from rich.style import Style

from gputop.model.gpu import Severity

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

_DARK_HUES = ("blue", "red", "magenta")

# What stands before a message. Each is two cells wide.
SEVERITY_MARKS = {
    Severity.INFO: ("  ", CAUTION),
    Severity.WARNING: ("! ", WARNING),
    Severity.ERROR: ("! ", ERROR),
}


@cache
def bar_style(hue: str | None) -> Style:
    """Return the style of text on a bar, which is grey if it has no hue."""
    if hue is None:
        return Style(dim=True, reverse=True)
    # Reversed rather than on a background, so that a bar is still a bar under NO_COLOR.
    return Style(color=hue, bgcolor="bright_white" if hue in _DARK_HUES else "black", reverse=True)
