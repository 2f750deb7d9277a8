"""What every answer about a period needs: its recorded time, and who held what in it."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from msgspec.structs import replace

from gputop.errors.failure import GputopError
from gputop.history.store.reader import HistoryReader
from gputop.history.store.records import Holding, Period
from gputop.history.store.samples import MIN_GAP_S
from gputop.history.store.summary import join_spans, merge_holdings
from gputop.model.past import Coverage, PastProcess, PeriodQuestion, Private, Span

_MAX_GAPS = 1000


class Redact(Protocol):
    """Returns an item without what the user who asks may not see."""

    def __call__(self, item: Private, /) -> Private: ...


def show_all(item: Private, /) -> Private:
    return item


def measure_overlap(spans: Iterable[Span], since: float, until: float) -> float:
    return sum(max(0, min(end, until) - max(start, since)) for start, end in spans)


def _clip(period: Period, since: float, until: float) -> Iterator[Holding]:
    """Yield the part of each holding that lies in this time, taking its use to have been even."""
    for each in period.holdings:
        first, last = max(each.first, since), min(each.last, until)
        if (first, last) == (each.first, each.last):
            yield each
        elif inside_s := measure_overlap(period.spans, first, last):
            part = inside_s / measure_overlap(period.spans, each.first, each.last)
            yield replace(
                each,
                first=first,
                last=last,
                held_s=each.held_s * part,
                idle_s=each.idle_s and each.idle_s * part,
                energy_j=each.energy_j and each.energy_j * part,
            )


def _find_gaps(spans: Sequence[Span], since: float, until: float) -> list[Span]:
    """Return the longest gaps, in order."""
    edges = [since, *(edge for span in spans for edge in span), until]
    gaps = [(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if b - a >= MIN_GAP_S]
    return sorted(sorted(gaps, key=lambda gap: gap[0] - gap[1])[:_MAX_GAPS])


class Totals:
    """The holdings of a question's period. `processes` has only those that it selects."""

    def __init__(
        self,
        reader: HistoryReader,
        question: PeriodQuestion,
        periods: Iterable[Period],
        redact: Redact,
    ) -> None:
        self._reader, self._question = reader, question
        self._spans: list[Span] = []
        gpus = question.selection.gpus
        holdings = merge_holdings(self._clip_all(periods))
        present = sorted({each.gpu for each in holdings if each.gpu is not None})
        if present and gpus and gpus.isdisjoint(present):
            raise GputopError("no_such_gpu", index=min(gpus), choices=", ".join(map(str, present)))
        self.holdings = [each for each in holdings if not gpus or each.gpu in gpus]
        stored = reader.read_processes({each.process for each in self.holdings})
        shown = ((key, redact(process)) for key, process in stored.items())
        self.processes = {key: process for key, process in shown if self._is_selected(process)}

    def _clip_all(self, periods: Iterable[Period]) -> Iterator[Holding]:
        for period in periods:
            self._spans += period.spans
            yield from _clip(period, self._question.since, self._question.until)

    @property
    def selects_processes(self) -> bool:
        selection = self._question.selection
        return bool(selection.users or selection.pids or self._question.slurm_job)

    def _is_selected(self, process: PastProcess) -> bool:
        selection = self._question.selection
        return (
            (not selection.users or process.user in selection.users)
            and (not selection.pids or process.pid in selection.pids)
            and self._question.slurm_job in (None, process.slurm_job)
        )

    def describe_coverage(self) -> Coverage:
        since, until = self._question.since, self._question.until
        clipped = ((max(start, since), min(end, until)) for start, end in join_spans(self._spans))
        spans = [(start, end) for start, end in clipped if start <= end]
        return Coverage(
            host=self._reader.find_host(until),
            since=since,
            until=until,
            recorded_s=round(measure_overlap(spans, since, until), 1),
            gaps=_find_gaps(spans, since, until),
            stored=self._reader.stored,
            is_filtered=self.selects_processes,
            warnings=self._reader.warnings,
        )
