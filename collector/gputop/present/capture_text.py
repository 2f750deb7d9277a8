"""Phrases about a capture that the command line and the TUI share."""

from gputop.base.units import SECOND, format_count, format_ns
from gputop.model.capture import MAX_STEPS_WINDOW_NS, MAX_WINDOW_NS, Recipe
from gputop.model.counters import Counting

EXTENDING_TEXT = (
    f"still recording, to see three whole steps ({format_ns(MAX_STEPS_WINDOW_NS)} at most)"
)


def format_capture_length(window_ns: int, recipe: Recipe) -> str:
    if recipe.iterations:
        return format_count(recipe.iterations, "iteration")
    return format_ns(window_ns)


def suggest_longer_window(window_ns: int) -> int:
    """Return the window to offer after a capture that held too few steps."""
    return min(max(round(4 * window_ns / SECOND), 2) * SECOND, MAX_WINDOW_NS)


def hold_warning(counting: Counting) -> str:
    """Return the warning of how long reading counters may pause the job."""
    hold = format_ns(counting.hold_ns)
    return f"Counters will hold the job up for at most {hold} in all; longer on a shared GPU."


def detach_unknown_message(pid: int, host: str | None = None) -> str:
    """Return the warning for when gputop ends before the agent has said whether it detached."""
    where = f"On {host}: " if host else ""
    return f"{where}{pid}: CUPTI may stay loaded, and slow the job. To see: gputop doctor {pid}"
