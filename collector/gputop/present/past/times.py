"""Writes moments and periods of the past, in local time."""

import time
from collections.abc import Iterator
from datetime import datetime

from gputop.base.units import format_count
from gputop.model.past import Coverage, Moment

_MAX_GAPS_LISTED = 3
_DAY_S = 86400
_MAX_UNDATED_S = 300 * _DAY_S  # after which the year is written


def format_duration(seconds: float) -> str:
    """Format in at most two units, as in "3 h 20 min"."""
    if seconds < 59.5:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    days, rest = divmod(round(seconds / 3600), 24)
    parts = ((days, "d"), (rest, "h")) if hours >= 48 else ((hours, "h"), (minutes, "min"))
    return " ".join(f"{count} {unit}" for count, unit in parts if count)


def format_day_and_time(seconds: float, with_seconds: bool = False) -> str:
    pattern = "%a %-d %b %H:%M:%S" if with_seconds else "%a %-d %b %H:%M"
    if abs(time.time() - seconds) > _MAX_UNDATED_S:
        pattern = pattern.replace("%b", "%b %Y")
    return time.strftime(pattern, time.localtime(seconds))


def format_for_typing(seconds: float) -> str:
    """Write a time as `--at` takes it, with its offset in an hour that the clocks repeat."""
    moment = datetime.fromtimestamp(int(seconds))
    return (moment.astimezone() if moment.fold else moment).isoformat(" ")


def format_time_in(seconds: float, period: Coverage) -> str:
    """Write as much of a time as tells it apart within a period."""
    length_s = period.until - min(period.since, seconds)
    if length_s > 6 * _DAY_S:
        pattern = "%-d %b %H:%M"
    elif time.localtime(min(period.since, seconds))[:3] != time.localtime(period.until)[:3]:
        pattern = "%a %H:%M"
    else:
        pattern = "%H:%M" if length_s > 1800 else "%H:%M:%S"
    return time.strftime(pattern, time.localtime(seconds))


def format_period(period: Coverage) -> str:
    since, until = (time.localtime(each) for each in (period.since, period.until))
    is_short = period.until - period.since < 600
    first, last = (format_day_and_time(each, is_short) for each in (period.since, period.until))
    first += "" if since.tm_zone == until.tm_zone else f" {since.tm_zone}"
    last = last.rpartition(" ")[2] if since[:3] == until[:3] else last
    return f"{first} to {last} {until.tm_zone} ({format_duration(period.until - period.since)})"


def describe_gaps(period: Coverage) -> Iterator[str]:
    """Yield a sentence on the time that was not recorded, if there is any."""
    first, last = map(format_day_and_time, period.stored)
    if not period.recorded_s:
        is_new = period.since <= period.stored[0] == period.stored[1] <= period.until
        stored = f"Nothing was recorded then. The history runs from {first} to {last}."
        yield "The history has only just begun." if is_new else stored
        return
    gaps = [gap for gap in period.gaps if gap[1] > period.stored[0] + 1]
    if len(gaps) < len(period.gaps):
        yield f"The history begins on {first}."
    if len(gaps) > _MAX_GAPS_LISTED:
        total = format_duration(sum(end - start for start, end in gaps))
        yield f"Nothing was recorded for {total}, in {format_count(len(gaps), 'gap')}."
    elif gaps:
        spans = (
            f"{format_duration(b - a)} from {format_day_and_time(a, b - a < 60)}" for a, b in gaps
        )
        yield f"Nothing was recorded for {', or for '.join(spans)}."


def describe_nearest(moment: Moment) -> str:
    return f"The nearest sample is of {format_day_and_time(moment.time, with_seconds=True)}."
