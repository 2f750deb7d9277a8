"""Adds up GPU-hours, idle GPU-hours and energy, by user, job or GPU."""

from collections.abc import Hashable, Iterable, Sequence
from functools import reduce

from msgspec.structs import replace

from gputop.history.answers.totals import Redact, Totals
from gputop.history.store.reader import HistoryReader
from gputop.history.store.records import NOBODY, Holding
from gputop.history.store.summary import add_known
from gputop.model.past import Grouping, PastProcess, Usage, UsageQuestion, UsageRow, number_runs

_JOULES_PER_KWH = 3.6e6
_FIGURES = "gpu_hours", "idle_gpu_hours", "energy_kwh"


def _make_row(holding: Holding) -> UsageRow:
    return UsageRow(
        gpu_hours=holding.held_s / 3600,
        idle_gpu_hours=holding.idle_s and holding.idle_s / 3600,
        energy_kwh=holding.energy_j and holding.energy_j / _JOULES_PER_KWH,
    )


def _add_up(figures: Iterable[float | None]) -> float | None:
    total = reduce(add_known, figures, None)
    return total and round(total, 6)


def _merge_rows(rows: Iterable[tuple[Hashable, UsageRow]]) -> list[UsageRow]:
    """Add up the rows that have one key. The first of them names the sum."""
    groups: dict[Hashable, list[UsageRow]] = {}
    for key, row in rows:
        groups.setdefault(key, []).append(row)
    return [
        replace(group[0], **{key: _add_up(getattr(row, key) for row in group) for key in _FIGURES})
        for group in groups.values()
    ]


def _sort_rows(rows: list[UsageRow], by: Grouping) -> list[UsageRow]:
    if by is Grouping.GPU:
        return sorted(rows, key=lambda row: (row.host or "", row.gpu or 0))
    return sorted(rows, key=lambda row: -row.gpu_hours)


def _name_row(
    holding: Holding, process: PastProcess, run: int, by: Grouping
) -> tuple[Hashable, UsageRow]:
    row = _make_row(holding)
    if by is Grouping.GPU:
        return holding.gpu, replace(row, gpu=holding.gpu)
    if by is Grouping.USER:
        return process.user, replace(row, user=process.user)
    pid = None if process.job else process.pid
    row = replace(row, user=process.user, job=process.job, pid=pid, command=process.command)
    return (process.user, process.job or run), row


def answer_usage(reader: HistoryReader, question: UsageQuestion, redact: Redact) -> Usage:
    totals = Totals(reader, question, reader.read_periods(question.since, question.until), redact)
    coverage = totals.describe_coverage()
    runs = dict(zip(totals.processes, number_runs([*totals.processes.values()]), strict=True))
    named = [
        _name_row(holding, totals.processes[holding.process], runs[holding.process], question.by)
        for holding in sorted(totals.holdings, key=lambda holding: holding.first)
        if holding.held_s and holding.process in totals.processes
    ]
    free = [(each.gpu, _make_row(each)) for each in totals.holdings if each.process == NOBODY]
    if question.by is Grouping.GPU and not totals.selects_processes:
        held = {gpu for gpu, _ in named}
        named += [
            (gpu, replace(row, gpu=gpu, gpu_hours=0, idle_gpu_hours=None if gpu in held else 0))
            for gpu, row in free
        ]
    rows = _merge_rows(named)
    if question.by is not Grouping.USER:
        rows = [replace(row, host=coverage.host) for row in rows]
    return Usage(
        by=question.by,
        rows=_sort_rows(rows, question.by),
        free_gpu_hours=_add_up(row.gpu_hours for _, row in free) or 0,
        free_energy_kwh=_add_up(row.energy_kwh for _, row in free),
        hosts=[coverage],
    )


def merge_usage(parts: Sequence[Usage]) -> Usage:
    """Add up several hosts' usage. A user is one row, and so is a job that has a name."""
    if len(parts) == 1:
        return parts[0]
    by = parts[0].by
    rows = (
        ((row.user, row.job), replace(row, host=None))
        if by is Grouping.USER or row.job
        else (id(row), row)
        for part in parts
        for row in part.rows
    )
    return Usage(
        by=by,
        rows=_sort_rows(_merge_rows(rows), by),
        free_gpu_hours=_add_up(part.free_gpu_hours for part in parts) or 0,
        free_energy_kwh=_add_up(part.free_energy_kwh for part in parts),
        hosts=[host for part in parts for host in part.hosts],
    )
