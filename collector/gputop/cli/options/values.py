"""Parses the values of flags: times, numbers, paths and DCGM sources."""

import os
import re
from argparse import ArgumentTypeError
from pathlib import Path

from gputop.base.units import SECOND
from gputop.model.capture import MAX_WINDOW_NS, MIN_WINDOW_NS
from gputop.model.sampling import MAX_INTERVAL_S, MIN_INTERVAL_S
from gputop.sources.dcgm.option import validate_dcgm_option

DCGM_HELP = (
    "where GPUs before Hopper get SM figures: auto, watch, embedded, off, a host engine's "
    "HOST:PORT or socket, or a dcgm-exporter URL"
)
_DURATION_PATTERN = re.compile(r"(\d+\.?\d*|\.\d+) ?(ms|s|m|h)?")
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1.0, "m": 60.0, "h": 3600.0, None: 1.0}


def _parse_seconds(text: str, minimum: float, maximum: float) -> float:
    match = _DURATION_PATTERN.fullmatch(text.strip())
    if not match:
        raise ArgumentTypeError(f"{text!r} is not a time such as 500ms, 2s or 1m")
    seconds = float(match[1]) * _SECONDS_PER_UNIT[match[2]]
    if not minimum <= seconds <= maximum:
        hint = "" if match[2] else "; a bare number is seconds"
        raise ArgumentTypeError(f"{text} is outside {minimum:g}s to {maximum:g}s{hint}")
    return seconds


def parse_interval(text: str) -> float:
    return _parse_seconds(text, MIN_INTERVAL_S, MAX_INTERVAL_S)


def parse_window_ns(text: str) -> int:
    return round(_parse_seconds(text, MIN_WINDOW_NS / SECOND, MAX_WINDOW_NS / SECOND) * SECOND)


def parse_delay(text: str) -> float:
    return _parse_seconds(text, 0, MAX_INTERVAL_S)


def parse_positive_int(text: str) -> int:
    if not re.fullmatch(r"0*[1-9][0-9]{0,8}", text):
        raise ArgumentTypeError(f"{text!r} is not a whole number from 1 to 999999999")
    return int(text)


def parse_input_path(text: str) -> Path:
    if not text:
        raise ArgumentTypeError("an empty name is not a file")
    return Path("/dev/stdin" if text == "-" else text)


def parse_trace_path(text: str) -> Path:
    """Parse a path, or the name under which `gputop captures` lists a file."""
    path = parse_input_path(text)
    if "/" not in text and not os.path.lexists(path):
        from gputop.store.paths import captures_folder

        if os.path.exists(saved := captures_folder() / text):
            return saved
    return path


def parse_dcgm_source(text: str) -> str:
    try:
        return validate_dcgm_option(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
