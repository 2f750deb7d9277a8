"""Finds the stored sample of a moment, with the series and the events that led up to it."""

import itertools
import math
from array import array
from collections.abc import Iterator

from msgspec.structs import replace

from gputop.history.answers.totals import Redact
from gputop.history.series import (
    MAX_HISTORY_S,
    MAX_MEANS,
    History,
    PackedTier,
    PackedTrack,
    subject_key,
)
from gputop.history.store.reader import HistoryReader, Row
from gputop.history.store.records import TIER_PERIODS_S
from gputop.history.store.samples import MIN_GAP_S
from gputop.history.store.summary import KEYS, read_values
from gputop.model.gpu import Gpu
from gputop.model.past import Moment, MomentQuestion
from gputop.model.snapshot import Process, Snapshot, SnapshotFilter

_MAX_EVENTS = 200
_EVENTS_S = 12 * 3600  # the screen writes their times with no day
_SAMPLE_ROWS = 80  # of the first tier: about four minutes
_ROUNDING_S = 0.0005


def _list_events(
    reader: HistoryReader, selection: SnapshotFilter, since: float, until: float, backwards: bool
) -> Iterator[tuple[int, float]]:
    for event_id, time, _, _, gpu, pid in reader.list_events(since, until, backwards):
        if selection.keeps_event(gpu, pid):
            yield event_id, time


def _find_event_time(reader: HistoryReader, question: MomentQuestion) -> float | None:
    backwards = question.direction < 0
    time = question.time + (-_ROUNDING_S if backwards else _ROUNDING_S)
    since, until = (0, time) if backwards else (time, math.inf)
    events = _list_events(reader, question.selection, since, until, backwards)
    return next((time for _, time in events), None)


def _read_means(
    reader: HistoryReader, rows: list[Row], subjects: list[str], shift_s: float
) -> dict[str, PackedTier]:
    times = {subject: array("d") for subject in subjects}
    values: dict[str, list[bytes]] = {subject: [] for subject in subjects}
    last = -math.inf
    for row in rows:
        if row.end > last and (period := reader.read_period(row)):  # the clock may have been set
            last = row.end
            for subject in period.figures.keys() & times.keys():
                times[subject].append(row.end + shift_s)
                values[subject].append(read_values(period, subject))
    return {s: PackedTier(times[s].tobytes(), b"".join(values[s])) for s in subjects}


def read_tracks(reader: HistoryReader, last: Snapshot, shift_s: float = 0) -> list[PackedTrack]:
    """Return the series of a stored snapshot's rows for the day up to it, later by `shift_s`."""
    since, recent = last.time - MAX_HISTORY_S, History()
    rows = reader.list_rows(0, since, last.time + TIER_PERIODS_S[1], _SAMPLE_ROWS)
    earlier = (each for row in rows for each in reader.read_snapshots(row) if each.time < last.time)
    for snapshot in itertools.chain(earlier, [last]):
        recent.add(replace(snapshot, monotonic_s=snapshot.time + shift_s))
    shown: tuple[Snapshot | Gpu | Process, ...] = last, *last.gpus, *last.processes
    subjects = [str(subject_key(each)) for each in shown]
    fine, coarse, hours = (reader.list_rows(n, since, last.time, MAX_MEANS) for n in (1, 2, 3))
    coarse[:0] = [row for row in hours if not coarse or row.end < coarse[0].end]
    tiers = [_read_means(reader, rows, subjects, shift_s) for rows in (fine, coarse)]
    return [
        PackedTrack(
            subject, KEYS[subject.partition(" ")[0]], [samples, *(t[subject] for t in tiers)]
        )
        for subject, samples in ((track.subject, track.tiers[0]) for track in recent.pack())
        if subject in tiers[0]
    ]


def find_snapshot(
    reader: HistoryReader, time: float, direction: int
) -> tuple[Snapshot, Row] | None:
    """Return the nearest snapshot with its row: on that side of the time, if there is one."""

    def rank(found: tuple[Snapshot, Row]) -> tuple[bool, float]:
        distance_s = found[0].time - time
        return distance_s * direction < -_ROUNDING_S, abs(distance_s)

    rows = reader.find_rows_around(time)
    snapshots = ((each, row) for row in rows for each in reader.read_snapshots(row))
    return min(snapshots, key=rank, default=None)


def read_latest_tracks(reader: HistoryReader, now: float, shift_s: float) -> list[PackedTrack]:
    """Return the series up to the latest sample, if that is of the last day."""
    found = find_snapshot(reader, now, -1)
    is_recent = found and 0 <= now - found[0].time <= MAX_HISTORY_S
    return read_tracks(reader, found[0], shift_s) if found and is_recent else []


def _was_recorded(reader: HistoryReader, time: float) -> bool:
    since, until = time - MIN_GAP_S, time + MIN_GAP_S
    spans = (span for period in reader.read_periods(since, until) for span in period.spans)
    return any(start <= until and end >= since for start, end in spans)


def answer_moment(reader: HistoryReader, question: MomentQuestion, redact: Redact) -> Moment | None:
    """Return the moment, or None if every row near it is damaged."""
    event_time = _find_event_time(reader, question) if question.to_event else None
    direction = (1 if event_time else 0) if question.to_event else question.direction
    if not (found := find_snapshot(reader, event_time or question.time, direction)):
        return None
    snapshot, row = found
    if question.to_event:
        is_found = event_time is not None
    elif direction:
        is_found = (snapshot.time - question.time) * direction >= -_ROUNDING_S
    else:
        is_found = _was_recorded(reader, question.time)
    until = max(snapshot.time, event_time or 0)
    listed = _list_events(reader, question.selection, until - _EVENTS_S, until, backwards=True)
    stored = [reader.read_event(event_id) for event_id, _ in itertools.islice(listed, _MAX_EVENTS)]
    events = tuple(each.without_diff() for each in reversed(stored) if each)
    samples = [] if row.tier else reader.read_samples(row)
    spacing_s = TIER_PERIODS_S[row.tier] or max((each.seconds for each in samples), default=0)
    return Moment(
        snapshot=redact(
            replace(snapshot, recording=True, monotonic_s=snapshot.time, events=events)
        ),
        time=event_time or snapshot.time,
        spacing_s=min(max(round(spacing_s), 1), MAX_HISTORY_S),
        stored=reader.stored,
        is_found=is_found,
    )
