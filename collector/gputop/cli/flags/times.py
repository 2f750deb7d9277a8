"""Times as the command line and the config write them."""

import argparse
import re

from gputop.base.units import SECOND
from gputop.model.capture import MAX_WINDOW_NS, MIN_WINDOW_NS
from gputop.model.sampling import MAX_INTERVAL_S, MIN_INTERVAL_S

_DURATION_PATTERN = re.compile(r"(\d+\.?\d*|\.\d+) ?(ms|s|m|h)?")
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, None: 1.0}


def _parse_seconds(text: str, low: float, high: float) -> float:
    match = _DURATION_PATTERN.fullmatch(text.strip())
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time such as 500ms, 2s or 1m")
    seconds = float(match[1]) * _SECONDS_PER_UNIT[match[2]]
    if not low <= seconds <= high:
        hint = "" if match[2] else "; a bare number is seconds"
        raise argparse.ArgumentTypeError(f"{text} is outside {low:g}s to {high:g}s{hint}")
    return seconds


def parse_interval(text: str) -> float:
    return _parse_seconds(text, MIN_INTERVAL_S, MAX_INTERVAL_S)


def parse_window_ns(text: str) -> int:
    return round(_parse_seconds(text, MIN_WINDOW_NS / SECOND, MAX_WINDOW_NS / SECOND) * SECOND)


def parse_delay(text: str) -> float:
    return _parse_seconds(text, 0, MAX_INTERVAL_S)
