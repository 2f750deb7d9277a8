"""Times as the command line and the config write them."""

import argparse
import re

from gputop.base.units import SECOND
from gputop.model.capture import LONGEST_WINDOW_NS, SHORTEST_WINDOW_NS
from gputop.model.sampling import LONGEST_INTERVAL_S, SHORTEST_INTERVAL_S

_TIME = re.compile(r"(\d+\.?\d*|\.\d+) ?(ms|s|m|h)?")
_SECONDS = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, None: 1.0}


def _seconds(text: str, low: float, high: float) -> float:
    match = _TIME.fullmatch(text.strip())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 500ms, 2s or 1m")
    seconds = float(match[1]) * _SECONDS[match[2]]
    if not low <= seconds <= high:
        hint = "" if match[2] else "; a bare number is seconds"
        raise argparse.ArgumentTypeError(f"{text} is outside {low:g}s to {high:g}s{hint}")
    return seconds


def interval(text: str) -> float:
    return _seconds(text, SHORTEST_INTERVAL_S, LONGEST_INTERVAL_S)


def window_ns(text: str) -> int:
    return round(_seconds(text, SHORTEST_WINDOW_NS / SECOND, LONGEST_WINDOW_NS / SECOND) * SECOND)


def delay(text: str) -> float:
    return _seconds(text, 0, LONGEST_INTERVAL_S)
