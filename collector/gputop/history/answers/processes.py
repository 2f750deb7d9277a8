"""What `gputop why` takes from the history: how a process ended, and when it last worked."""

import itertools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from gputop.history.answers.totals import measure_overlap
from gputop.history.store.reader import HistoryReader
from gputop.history.store.records import Holding, process_id, read_boot
from gputop.history.store.summary import join_spans, merge_holdings
from gputop.model.ending import SAME_END_S
from gputop.model.past import Span
from gputop.model.snapshot import Event, Process

_MAX_ENDS = 256
_MAX_UNSEEN_S = 30  # as for a restart of the collector: after a longer gap, a spin counts anew


class Standstill(NamedTuple):
    """How long a process's GPUs have done nothing for it."""

    worked_at: float | None  # None if they were never seen to work
    unrecorded_s: float  # since then
    spinning_s: float


def find_ends(reader: HistoryReader, pids: Collection[int], recent_since: float) -> list[Event]:
    """Return the last end of each of these pids, the ends around those, and the recent ones."""
    ends = [
        (event_id, time, pid)
        for event_id, time, kind, _, _, pid in reader.list_events(
            0 if pids else recent_since, math.inf, backwards=True
        )
        if kind == "process_ended"
    ]
    named = {pid: (event_id, time) for event_id, time, pid in reversed(ends) if pid in pids}
    others = (
        event_id
        for event_id, time, pid in ends
        if pid not in named
        if time >= recent_since or any(abs(time - at) <= SAME_END_S for _, at in named.values())
    )
    ids = [*(event_id for event_id, _ in named.values()), *itertools.islice(others, _MAX_ENDS)]
    return [event.without_diff() for event in map(reader.read_event, sorted(ids)) if event]


def _find_unbroken_start(spans: Sequence[Span], now: float) -> float:
    """Return the time since which the history has no gap to speak of."""
    for start, end in reversed(spans):
        if now - end > _MAX_UNSEEN_S:
            break
        now = start
    return now


def find_standstills(
    reader: HistoryReader, now: float, processes: Sequence[Process]
) -> dict[int, Standstill]:
    """Return the standstills, by pid, of those of these running processes that are stored."""
    boot = read_boot()
    pids = {process_id(boot, process): process.pid for process in processes}
    since = now - max(process.run_time_s or 0 for process in processes)
    spans: list[Span] = []
    holdings: list[Holding] = []
    for period in reader.read_periods(since, now):
        spans += period.spans
        holdings += [each for each in period.holdings if each.process in pids]
    spans, holdings = join_spans(spans), merge_holdings(holdings)
    standstills = {}
    for key in {each.process for each in holdings}:
        own = [each for each in holdings if each.process == key]
        worked_at = max(each.worked_at for each in own)
        spun_since = max(max(each.moved_at, each.first) for each in own)
        is_still_spinning = all(each.moved_at < each.last for each in own)
        standstills[pids[key]] = Standstill(
            worked_at or None,
            now - worked_at - measure_overlap(spans, worked_at, now),
            now - max(spun_since, _find_unbroken_start(spans, now)) if is_still_spinning else 0,
        )
    return standstills
