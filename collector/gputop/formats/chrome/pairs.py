"""Joins a Chrome trace's begin and end events."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np
from msgspec import Raw
from msgspec.structs import replace

from gputop.formats.builder import NO_TIME
from gputop.formats.chrome.event import RAW_NULL, ChromeEvent, parse_times_ns


def _with_duration(begin: ChromeEvent, ns: int) -> ChromeEvent:
    return replace(begin, ph="X", dur=Raw(b"%d.%03d" % divmod(ns, 1000)))


def pair_begin_end(
    halves: list[ChromeEvent], damage: Counter[str], on_gpu: Callable[[ChromeEvent], bool]
) -> list[ChromeEvent]:
    """By thread and time, and in the file's order where times are equal."""
    times, _ = parse_times_ns([event.ts for event in halves])
    begun: dict[tuple[str, str], list[tuple[ChromeEvent, int]]] = defaultdict(list)
    events = []
    for place in np.argsort(times, kind="stable").tolist():
        event, time = halves[place], int(times[place])
        stack = begun[str(event.pid), str(event.tid)]
        if time == NO_TIME:
            events.append(replace(event, ph="X", dur=RAW_NULL))
        elif event.ph == "B":
            stack.append((event, time))
        elif stack:
            # Where times tie, the next event's beginning may stand before this end.
            wrong = len(stack) > 1 and stack[-1][0].name != event.name == stack[-2][0].name
            begin, start = stack.pop(-2 if wrong and event.name else -1)
            events.append(_with_duration(begin, time - start))
            damage["Begin and end marks were joined into {events}."] += 1
        else:
            damage["Skipped: {events} with an end and no beginning."] += 1
    for begin, start in (half for stack in begun.values() for half in stack):
        damage["Never ended: {events}. Those on the host are marked as unfinished."] += 1
        marked = replace(
            _with_duration(begin, int(times.max()) - start), name=f"{begin.name} (unfinished)"
        )
        events.append(replace(begin, ph="X", dur=RAW_NULL) if on_gpu(begin) else marked)
    return events
