"""Times as people type them, also as the clocks change."""

import time
from argparse import ArgumentTypeError
from datetime import datetime

import pytest

from gputop.cli.options.times import parse_moment, parse_past_moment
from gputop.present.past.times import format_for_typing

# New York's clocks went back at 02:00 on this day, and forward at 02:00 on 8 March.
AUTUMN, SPRING = "2026-11-01T09:30:00-05:00", "2026-03-08T09:30:00-04:00"


@pytest.fixture(autouse=True)
def new_york(monkeypatch):
    monkeypatch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


def unix(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize("now", [AUTUMN, SPRING])
@pytest.mark.parametrize(
    ("text", "hours"),
    [
        *(("12h", 12), ("90m", 1.5), ("1h30m", 1.5), ("7d", 168), ("2w", 336), ("1.5h", 1.5)),
        *(("1h30", 1.5), ("1w2d", 216), ("1.5 hours", 1.5)),
        *(("12 hours ago", 12), ("  2H ", 2), ("now", 0), ("30s", 1 / 120)),
    ],
)
def test_a_time_ago_is_in_real_hours(now, text, hours):
    assert unix(now) - parse_moment(text, unix(now)) == pytest.approx(3600 * hours)


@pytest.mark.parametrize(
    ("now", "text", "expected"),
    [
        (AUTUMN, "03:00", "2026-11-01T03:00-05:00"),
        (AUTUMN, "00:30", "2026-11-01T00:30-04:00"),
        (AUTUMN, "01:30", "2026-11-01T01:30-04:00"),
        (AUTUMN, "23:00", "2026-10-31T23:00-04:00"),
        (AUTUMN, "11 PM", "2026-10-31T23:00-04:00"),
        (AUTUMN, "noon", "2026-10-31T12:00-04:00"),
        (AUTUMN, "yesterday 3am", "2026-10-31T03:00-04:00"),
        (AUTUMN, "yesterday", "2026-10-31T00:00-04:00"),
        (AUTUMN, "today", "2026-11-01T00:00-04:00"),
        (AUTUMN, "sunday", "2026-11-01T00:00-04:00"),
        (AUTUMN, "Sun 03:42", "2026-11-01T03:42-05:00"),
        (AUTUMN, "Sun 13:42", "2026-10-25T13:42-04:00"),
        (AUTUMN, "14:00 UTC", "2026-11-01T14:00+00:00"),
        (AUTUMN, "15:00 UTC", "2026-10-31T15:00+00:00"),
        (AUTUMN, "06:00 PST", "2026-11-01T06:00-08:00"),
        (AUTUMN, "23:00+09:00", "2026-11-01T23:00+09:00"),
        (AUTUMN, "2026-10", "2026-10-01T00:00-04:00"),
        (AUTUMN, "september", "2026-09-01T00:00-04:00"),
        (AUTUMN, "3 oct", "2026-10-03T00:00-04:00"),
        (AUTUMN, "monday", "2026-10-26T00:00-04:00"),
        (AUTUMN, "friday 3pm", "2026-10-30T15:00-04:00"),
        (AUTUMN, "30 oct", "2026-10-30T00:00-04:00"),
        (AUTUMN, "2026-10-03", "2026-10-03T00:00-04:00"),
        (AUTUMN, "2026-10-30 03:00:05", "2026-10-30T03:00:05-04:00"),
        (AUTUMN, "2026-10-30T03:00Z", "2026-10-30T03:00+00:00"),
        (AUTUMN, "2026-10-30T03:00+05:30", "2026-10-30T03:00+05:30"),
        (AUTUMN, "1793000000", "2026-10-26T07:33:20+00:00"),
        (SPRING, "yesterday 3am", "2026-03-07T03:00-05:00"),
        (SPRING, "01:30", "2026-03-08T01:30-05:00"),
        (SPRING, "03:30", "2026-03-08T03:30-04:00"),
    ],
)
def test_a_named_time_is_local(now, text, expected):
    assert parse_moment(text, unix(now)) == unix(expected)


def test_the_end_of_a_period_takes_the_second_of_a_repeated_hour():
    assert parse_moment("01:30", unix(AUTUMN), prefer_later=True) == unix("2026-11-01T01:30-05:00")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "banana",
        "a",
        "3rd",
        "1,5h",
        "01-02",
        "3",
        "03/04",
        "25:00",
        "2026-13-01",
        "2026-02-30",
        "9" * 30 + "d",
        "a" * 999,
        "\x1b[2J",
    ],
)
def test_a_bad_time_gets_examples(text):
    with pytest.raises(ArgumentTypeError, match="yesterday 3am") as raised:
        parse_moment(text)
    assert str(raised.value).isprintable()


@pytest.mark.parametrize("text", ["2026-11-01T01:40-04:00", "2026-11-01T01:40-05:00", SPRING])
def test_a_time_that_gputop_suggests_means_itself(text):
    assert parse_moment(format_for_typing(unix(text)), unix(AUTUMN)) == unix(text)


def test_the_future_is_refused():
    with pytest.raises(ArgumentTypeError, match="in the future"):
        parse_past_moment("2999-01-01")
