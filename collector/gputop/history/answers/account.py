"""Tells what happened in a period: each GPU's plot, the processes and the events."""

import heapq
import math
from array import array
from collections.abc import Iterable, Iterator
from functools import reduce

from msgspec.structs import asdict, replace

from gputop.base.units import format_bytes, format_count
from gputop.history.answers.totals import Redact, Totals, measure_overlap
from gputop.history.store.reader import HistoryReader
from gputop.history.store.records import GpuMemory, Holding, Period
from gputop.history.store.summary import KEYS, add_known, find_fullest, read_values
from gputop.model.gpu import Severity
from gputop.model.past import Account, AccountQuestion, PastEvent, PastGpu, PastProcess

MAX_EVENTS = 2000
MAX_PROCESSES = 5000
_PLOTTED = "utilization_pct", "memory_used_bytes"
_PLOTTED_COLUMNS = [KEYS["gpu"].index(key) for key in _PLOTTED]
_MAX_ROWS_READ = 1500
_FULL_SHARE = 0.95  # of a GPU's memory
_MIN_SPIKE_BYTES = 1 << 30
_SPIKE_RATIO = 1.25  # to the GPU's median use, while it has any


class _Plots:
    """Spreads each period's means over the equal parts of a question's time."""

    def __init__(self, question: AccountQuestion) -> None:
        self._question = question
        self.step_s = (question.until - question.since) / question.points
        # By GPU and metric: the seconds that are known in each part, and their sum.
        self._sums: dict[tuple[int, int], tuple[list[float], list[float]]] = {}
        self._memories: list[tuple[int, GpuMemory]] = []

    def _split(self, period: Period) -> Iterator[tuple[int, float]]:
        since, step_s = self._question.since, self.step_s
        first, last = (
            int((t - since) // step_s) for t in (period.spans[0][0], period.spans[-1][1])
        )
        for part in range(max(0, first), min(self._question.points, last + 1)):
            start = since + part * step_s
            if seconds := measure_overlap(period.spans, start, start + step_s):
                yield part, seconds

    def follow(self, periods: Iterable[Period]) -> Iterator[Period]:
        """Add each period, and pass it on."""
        question = self._question
        for period in periods:
            parts = list(self._split(period))
            for index, memory in period.gpus.items() if parts else ():
                is_inside = question.since <= memory.peak_time <= question.until
                known = memory if is_inside else replace(memory, peak_bytes=None)
                self._memories.append((index, known))
                values = array("f", read_values(period, f"gpu {index}"))
                for column in _PLOTTED_COLUMNS:
                    if not math.isnan(values[column]):
                        self._add((index, column), values[column], parts)
            yield period

    def _add(self, key: tuple[int, int], value: float, parts: list[tuple[int, float]]) -> None:
        if key not in self._sums:
            self._sums[key] = [0.0] * self._question.points, [0.0] * self._question.points
        weights, sums = self._sums[key]
        for part, seconds in parts:
            weights[part] += seconds
            sums[part] += value * seconds

    def _find_means(self, key: tuple[int, int]) -> tuple[list[float | None], float | None]:
        """Return a series, and its mean."""
        if key not in self._sums:
            return [None] * self._question.points, None
        weights, sums = self._sums[key]
        series = [round(s / w, 1) if w else None for w, s in zip(weights, sums, strict=True)]
        return series, round(sum(sums) / sum(weights), 1)

    def describe_gpus(self) -> Iterator[PastGpu]:
        for index, memory in sorted(find_fullest(self._memories).items()):
            (busy, mean), (used, _) = (self._find_means((index, n)) for n in _PLOTTED_COLUMNS)
            yield PastGpu(
                index=index,
                name=memory.name,
                mean_utilization_pct=mean,
                memory_total_bytes=memory.total_bytes,
                peak_memory_bytes=memory.peak_bytes,
                peak_memory_time=None if memory.peak_bytes is None else memory.peak_time,
                utilization_pct=busy,
                memory_used_bytes=used,
            )


def _find_memory_peak(gpu: PastGpu) -> PastEvent | None:
    """Return an event if the GPU was all but full, or held far more than it usually did."""
    peak, total, time = gpu.peak_memory_bytes, gpu.memory_total_bytes, gpu.peak_memory_time
    if not (peak and total and time):
        return None
    used = sorted(each for each in gpu.memory_used_bytes if each and each >= _MIN_SPIKE_BYTES / 4)
    usual = used[len(used) // 2] if used else 0
    is_spike = peak >= max(_SPIKE_RATIO * usual, usual + _MIN_SPIKE_BYTES)
    if not (is_spike or peak >= _FULL_SHARE * total):
        return None
    message = f"Its memory peaked at {format_bytes(peak)} of {format_bytes(total)}."
    return PastEvent(time, "memory_peak", Severity.INFO, message, gpu.index)


def _describe_processes(totals: Totals) -> Iterator[PastProcess]:
    by_process: dict[int, list[Holding]] = {}
    for holding in totals.holdings:
        by_process.setdefault(holding.process, []).append(holding)
    for key, process in totals.processes.items():
        own = by_process[key]
        idle_s = reduce(add_known, (each.idle_s for each in own), None)
        yield replace(
            process,
            gpus=tuple(sorted(each.gpu for each in own if each.gpu is not None)),
            first_seen=round(min(each.first for each in own), 3),
            last_seen=round(max(each.last for each in own), 3),
            gpu_hours=round(sum(each.held_s for each in own) / 3600, 6),
            idle_gpu_hours=idle_s and round(idle_s / 3600, 6),
        )


def _select_events(
    reader: HistoryReader, question: AccountQuestion, pids: set[int] | None, gpus: frozenset[int]
) -> tuple[list[int], int]:
    """Return the ids of the most serious and latest events, and the number left out."""
    found = [
        (severity != Severity.INFO, event_id)
        for event_id, _, _, severity, gpu, pid in reader.list_events(question.since, question.until)
        if (not gpus or gpu is None or gpu in gpus) and (pids is None or pid is None or pid in pids)
    ]
    kept = [event_id for _, event_id in heapq.nlargest(MAX_EVENTS, found)]
    return sorted(kept), len(found) - len(kept)


def answer_account(reader: HistoryReader, question: AccountQuestion, redact: Redact) -> Account:
    first, _ = reader.stored
    if question.trim and question.since < first < question.until:
        question = replace(question, since=first)
    plots = _Plots(question)
    # Rows as fine as the plot, unless they would be too many: a tier is up to 20 times finer.
    max_s = max(plots.step_s, (question.until - question.since) / _MAX_ROWS_READ * 20)
    periods = reader.read_periods(question.since, question.until, max_s)
    totals = Totals(reader, question, plots.follow(periods), redact)
    processes = list(_describe_processes(totals))
    wanted, pids = question.selection.gpus, None
    if totals.selects_processes:
        wanted = frozenset(gpu for process in processes for gpu in process.gpus) or frozenset([-1])
        pids = {process.pid for process in processes} | question.selection.pids
    gpus = [gpu for gpu in plots.describe_gpus() if not wanted or gpu.index in wanted]
    event_ids, omitted_events = _select_events(reader, question, pids, wanted)
    events = [redact(event) for event in map(reader.read_event, event_ids) if event]
    events += filter(None, map(_find_memory_peak, gpus))
    largest = heapq.nlargest(MAX_PROCESSES, processes, key=lambda process: process.gpu_hours)
    coverage = totals.describe_coverage()
    if omitted_events:
        coverage.warnings.append(f"Left out: {format_count(omitted_events, 'earlier event')}.")
    if omitted := len(processes) - len(largest):
        coverage.warnings.append(f"Left out: the {omitted:,} processes that held least.")
    return Account(
        **asdict(coverage),
        gpus=gpus,
        processes=sorted(largest, key=lambda process: (process.first_seen, process.pid)),
        events=sorted(events, key=lambda event: event.time),
    )
