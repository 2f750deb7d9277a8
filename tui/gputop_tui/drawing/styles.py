"""The styles that panes draw with, in the terminal's 16 colours."""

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

# What stands before a message. Each is two cells wide.
SEVERITY_MARKS = {
    Severity.INFO: ("  ", CAUTION),
    Severity.WARNING: ("! ", WARNING),
    Severity.ERROR: ("! ", ERROR),
}
