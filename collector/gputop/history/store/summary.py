"""Sums up samples into a period, and periods into a longer one. Totals and peaks stay exact."""

import math
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter, mul

from msgspec.structs import replace

from gputop.history.series import KEYS_BY_TYPE, SUBJECT_NAMES, SubjectKey, subject_key
from gputop.history.store.records import (
    NOBODY,
    Figures,
    GpuMemory,
    Holding,
    Period,
    Sample,
    process_id,
)
from gputop.history.store.shares import divide_gpu
from gputop.model.gpu import Gpu
from gputop.model.past import Span
from gputop.model.snapshot import Process, Snapshot

KEYS = {SUBJECT_NAMES[kind]: keys for kind, keys in KEYS_BY_TYPE.items()}
_GETTERS = {kind: attrgetter(*keys) for kind, keys in KEYS_BY_TYPE.items()}
_MIN_WEIGHT_S = 0.001
_MAX_SEAM_S = 0.5  # between two spans that count as one


def add_known(total: float | None, part: float | None) -> float | None:
    """Add two figures. The sum is unknown only if both are."""
    return total if part is None else part + (total or 0)


def join_spans(spans: Iterable[Span]) -> list[Span]:
    joined: list[Span] = []
    for start, end in sorted(spans):
        if joined and start <= joined[-1][1] + _MAX_SEAM_S:
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def read_values(period: Period, subject: str) -> bytes:
    """Return a subject's means and peaks in the order of `KEYS`, whichever release stored them."""
    kind, values = subject.partition(" ")[0], period.figures[subject].values
    if (stored := period.keys[kind]) == KEYS[kind]:
        return values
    numbers = array("f", values)
    halves = (dict(zip(stored, numbers[n:], strict=False)) for n in (0, len(stored)))
    return array("f", [half.get(key, math.nan) for half in halves for key in KEYS[kind]]).tobytes()


def _combine(
    weights: Sequence[float], columns: Iterable[tuple[Sequence[float], Sequence[float]]]
) -> Figures:
    """Return the figures of columns of means and of peaks, in which None or NaN is unknown."""
    means, peaks, seconds = array("f"), array("f"), sum(weights)
    for values, highest in columns:
        mean = peak = math.nan
        unknown = values.count(None)
        if not unknown:
            mean, peak = sum(map(mul, values, weights)) / seconds, max(highest)
        if math.isnan(mean) and unknown < len(values):
            rows = zip(values, weights, highest, strict=True)
            known = [row for row in rows if row[0] is not None and not math.isnan(row[0])]
            if known:
                mean = sum(value * weight for value, weight, _ in known) / sum(r[1] for r in known)
                peak = max(row[2] for row in known)
        means.append(mean)
        peaks.append(peak)
    return Figures(seconds, (means + peaks).tobytes())


def _summarize_figures(samples: Sequence[Sample]) -> dict[str, Figures]:
    tables: dict[SubjectKey, list[tuple[float, ...]]] = defaultdict(list)
    for sample in samples:
        snapshot, weight = sample.snapshot, (max(sample.seconds, _MIN_WEIGHT_S),)
        rows: tuple[Snapshot | Gpu | Process, ...] = snapshot, *snapshot.gpus, *snapshot.processes
        for row in rows:
            tables[subject_key(row)].append(weight + _GETTERS[type(row)](row))
    figures = {}
    for subject, table in tables.items():
        weights, *columns = zip(*table, strict=True)
        figures[str(subject)] = _combine(weights, zip(columns, columns, strict=True))
    return figures


def _merge_figures(periods: Sequence[Period]) -> Iterator[tuple[str, Figures]]:
    for subject in dict.fromkeys(subject for period in periods for subject in period.figures):
        parts = [period for period in periods if subject in period.figures]
        columns = list(zip(*(array("f", read_values(p, subject)) for p in parts), strict=True))
        pairs = zip(columns, columns[len(columns) // 2 :], strict=False)
        yield subject, _combine([part.figures[subject].seconds for part in parts], pairs)


class _Ledger:
    """Adds up what each process had of each GPU, sample by sample."""

    def __init__(self) -> None:
        self.holdings: dict[tuple[int, int | None], Holding] = {}

    def _open(self, sample: Sample, process: int, gpu: int | None) -> Holding:
        time = sample.snapshot.time
        if (holding := self.holdings.get((process, gpu))) is None:
            holding = Holding(process, gpu, time - sample.seconds, time)
            self.holdings[process, gpu] = holding
        holding.last = time
        return holding

    def add(self, sample: Sample) -> None:
        snapshot, seconds = sample.snapshot, sample.seconds
        rows, opened = defaultdict(list), {}
        for row in snapshot.processes:
            rows[row.gpu].append(row)
            holding = opened[id(row)] = self._open(sample, process_id(sample.boot, row), row.gpu)
            if row.spinning_s is None:
                holding.moved_at = snapshot.time
        for gpu in snapshot.gpus:
            if gpu.error:
                continue
            joules = None if gpu.power_w is None else gpu.power_w * seconds
            free = 1.0
            for row, part, energy, is_idle in divide_gpu(gpu, rows[gpu.index]):
                holding = opened[id(row)]
                holding.held_s += part * seconds
                free -= part
                if is_idle is not None:
                    holding.idle_s = (holding.idle_s or 0) + (part * seconds if is_idle else 0)
                if joules is not None:
                    holding.energy_j = (holding.energy_j or 0) + energy * joules
                if not is_idle and row.spinning_s is None:
                    holding.worked_at = snapshot.time
            if free > 1e-9:
                holding = self._open(sample, NOBODY, gpu.index)
                holding.held_s += free * seconds
                holding.energy_j = add_known(holding.energy_j, joules and free * joules)


def merge_holdings(holdings: Iterable[Holding]) -> list[Holding]:
    """Return one holding for each process and GPU."""
    merged: dict[tuple[int, int | None], Holding] = {}
    for each in holdings:
        if (total := merged.get((each.process, each.gpu))) is None:
            merged[each.process, each.gpu] = replace(each)
            continue
        total.first, total.last = min(total.first, each.first), max(total.last, each.last)
        total.held_s += each.held_s
        total.idle_s = add_known(total.idle_s, each.idle_s)
        total.energy_j = add_known(total.energy_j, each.energy_j)
        total.worked_at = max(total.worked_at, each.worked_at)
        total.moved_at = max(total.moved_at, each.moved_at)
    return list(merged.values())


def find_fullest(moments: Iterable[tuple[int, GpuMemory]]) -> dict[int, GpuMemory]:
    """Return the first of each GPU's fullest moments."""
    fullest: dict[int, GpuMemory] = {}
    for index, memory in moments:
        peak = fullest[index].peak_bytes if index in fullest else None
        if peak is None or (memory.peak_bytes or 0) > peak:
            fullest[index] = memory
    return fullest


def summarize(samples: Sequence[Sample]) -> Period:
    ledger = _Ledger()
    for sample in samples:
        ledger.add(sample)
    memories = (
        (gpu.index, GpuMemory(gpu.name, gpu.memory_total_bytes, gpu.memory_used_bytes, each.time))
        for each in (sample.snapshot for sample in samples)
        for gpu in each.gpus
    )
    return Period(
        join_spans((each.snapshot.time - each.seconds, each.snapshot.time) for each in samples),
        KEYS,
        _summarize_figures(samples),
        list(ledger.holdings.values()),
        find_fullest(memories),
    )


def merge(periods: Sequence[Period]) -> Period:
    return Period(
        join_spans(span for period in periods for span in period.spans),
        KEYS,
        dict(_merge_figures(periods)),
        merge_holdings(holding for period in periods for holding in period.holdings),
        find_fullest(pair for period in periods for pair in period.gpus.items()),
    )
