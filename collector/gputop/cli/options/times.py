"""Parses moments as people type them, in local time, and the flags that name a period."""

import re
import time
from argparse import ArgumentParser, ArgumentTypeError
from datetime import datetime, timedelta

from gputop.base.text import safe_text

_EXAMPLES = "2h, 7d, 03:00, 'yesterday 3am' or '2026-12-30 03:00'"
_MAX_CHARS = 80
_UNIX_TIME = r"[0-9]{9,10}(\.[0-9]+)?"
# Such as 03/04, 3, 3rd, a and 1,5h, of which dateparser would make something.
_AMBIGUOUS = (
    r"[0-9]{1,2}[-/.][0-9]{1,2}([-/.][0-9]{2,4})?( [0-9].*)?|[-+]?[0-9.]*(st|nd|rd|th)?|[a-z]{1,2}"
    r"|.*[0-9],[0-9].*"
)
_YEAR_FIRST = r"([0-9]{4})[-/]([0-9]{1,2})[-/]([0-9]{1,2})"
_CLOCK = r"(at )?([0-9]{1,2}(:[0-9:.]+ ?([ap]\.?m\.?)?| ?[ap]\.?m\.?)|noon|midnight)"
_CLOCK_ONLY = rf"{_CLOCK}( ?(z|utc|gmt|[a-z]{{1,3}}[sde]t|[-+][0-9:]+))?"
_WEEKDAY = rf"(mon|tue|wed|thu|fri|sat|sun)[a-z]*,?( {_CLOCK})?"
_WHOLE_DAYS = "today", "yesterday"


def _parse_by_library(text: str, base: datetime, prefer: str = "past") -> datetime | None:
    """Return a naive local time, unless the text names a zone."""
    import dateparser

    settings = {
        "RELATIVE_BASE": base,
        "PREFER_DATES_FROM": prefer,
        "PREFER_DAY_OF_MONTH": "first",
        "TIMEZONE": "UTC",
    }
    try:
        found: datetime | None = dateparser.parse(text, languages=["en"], settings=settings)
    except (OverflowError, ValueError):
        return None
    if found and (date := re.match(_YEAR_FIRST, text)) and not found.tzinfo:
        return found if tuple(map(int, date.groups())) == found.timetuple()[:3] else None
    return found


def _spell_out(text: str) -> str:
    """Write the short forms that dateparser lacks, or reads otherwise, as it expects them."""
    if text in _WHOLE_DAYS:
        return f"{text} 00:00"
    if re.fullmatch(r"[0-9]+h[0-9]+", text):
        return f"{text}m"
    return re.sub(r"(?<=[0-9]) ?w(?![a-z])", " weeks ", text).strip()


def _find_moment(text: str, now: float, prefer_later: bool) -> float | None:
    if re.fullmatch(_UNIX_TIME, text):
        return float(text)
    if len(text) > _MAX_CHARS or re.fullmatch(_AMBIGUOUS, text):
        return None
    text = _spell_out(text)
    base, is_clock = datetime.fromtimestamp(now), re.fullmatch(_CLOCK_ONLY, text)
    if not (found := _parse_by_library(text, base, "current_period" if is_clock else "past")):
        return None
    # What moves with the present is a time ago, and is counted in real seconds.
    if not is_clock and found != _parse_by_library(text, base - timedelta(microseconds=1)):
        return now - (base - found.replace(tzinfo=None)).total_seconds()
    offsets = (1, 0, -1, -2) if is_clock else (7, 0) if re.fullmatch(_WEEKDAY, text) else (0,)
    days = (found + timedelta(days=offset) for offset in offsets)
    # An hour that the clocks repeat has two moments.
    moments = [day.replace(fold=n).timestamp() for day in days for n in (prefer_later, 0)]
    return next((moment for moment in moments if moment <= now), moments[0])


def parse_moment(text: str, now: float | None = None, prefer_later: bool = False) -> float:
    """Return the Unix time that a text names. A clock time or weekday is the last one past."""
    try:
        moment = _find_moment(" ".join(text.lower().split()), now or time.time(), prefer_later)
    except (OverflowError, ValueError, OSError):
        moment = None
    if moment is None:
        raise ArgumentTypeError(
            f"'{safe_text(text[:_MAX_CHARS])}' is not a time such as {_EXAMPLES}"
        )
    return max(0.0, moment)


def parse_past_moment(text: str) -> float:
    if (moment := parse_moment(text)) > time.time() + 1:
        raise ArgumentTypeError(f"'{safe_text(text)}' is in the future; try {_EXAMPLES}")
    return moment


def add_since_and_until(parser: ArgumentParser, default_since: str) -> None:
    add = parser.add_argument
    add("--since", type=parse_past_moment, metavar="TIME",
        help=f"such as {_EXAMPLES} (default: {default_since})")  # fmt: skip
    add("--until", type=lambda text: parse_moment(text, prefer_later=True), metavar="TIME",
        help="default: now")  # fmt: skip
