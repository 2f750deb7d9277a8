"""Joins a Chrome trace's begin and end events."""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np
from msgspec import Raw
from msgspec.structs import replace

from gputop.formats.builder import NO_TIME
from gputop.formats.chrome.event import RAW_NULL, ChromeEvent, parse_times_ns
from gputop.formats.damage import Damage


def _with_duration(begin: ChromeEvent, ns: int) -> ChromeEvent:
    return replace(begin, ph="X", dur=Raw(b"%d.%03d" % divmod(ns, 1000)))


def pair_begin_end(
    marks: list[ChromeEvent], damage: Counter[Damage], on_gpu: Callable[[ChromeEvent], bool]
) -> list[ChromeEvent]:
    """Pair begin and end events by thread and time, and in the file's order where times tie."""
    times, _ = parse_times_ns([event.ts for event in marks])
    begun: dict[tuple[str, str], list[tuple[ChromeEvent, int]]] = defaultdict(list)
    events = []
    for index in np.argsort(times, kind="stable").tolist():
        event, time = marks[index], int(times[index])
        stack = begun[str(event.pid), str(event.tid)]
        if time == NO_TIME:
            events.append(replace(event, ph="X", dur=RAW_NULL))
        elif event.ph == "B":
            stack.append((event, time))
        elif stack:
            # Where times tie, the next event's beginning may stand before this end.
            swapped = len(stack) > 1 and stack[-1][0].name != event.name == stack[-2][0].name
            begin, start = stack.pop(-2 if swapped and event.name else -1)
            events.append(_with_duration(begin, time - start))
            damage[Damage.BEGIN_END_JOINED] += 1
        else:
            damage[Damage.NEVER_BEGUN] += 1
    for begin, start in (mark for stack in begun.values() for mark in stack):
        damage[Damage.NEVER_ENDED] += 1
        unfinished = _with_duration(begin, int(times.max()) - start)
        unfinished.name += " (unfinished)"
        events.append(replace(begin, ph="X", dur=RAW_NULL) if on_gpu(begin) else unfinished)
    return events
