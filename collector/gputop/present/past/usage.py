"""Lays out usage as a table, or writes it as CSV."""

import csv
import textwrap
from collections.abc import Iterator
from typing import TextIO

from gputop.base.text import join_names
from gputop.base.units import UNKNOWN, format_count, format_pct_of
from gputop.model.past import Grouping, Usage, UsageRow
from gputop.present.layout.align import align_columns, cut_to_width
from gputop.present.monitor.snapshot_csv import format_cell
from gputop.present.past.times import describe_gaps, format_period

_FIGURES = "gpu_hours", "idle_gpu_hours", "energy_kwh"
_CSV_NAMES = {
    Grouping.USER: ("user",),
    Grouping.JOB: ("user", "job", "host", "pid", "command"),
    Grouping.GPU: ("host", "gpu"),
}
_MAX_HOST_NOTES = 8


def _format_figure(value: float | None, largest: float) -> str:
    """Give a column as many decimals as its largest figure needs."""
    decimals = 1 if largest >= 10 else 2 if largest >= 0.1 else 4
    return UNKNOWN if value is None else f"{value:,.{decimals}f}"


def _name_cells(row: UsageRow, usage: Usage) -> dict[str, str]:
    cells = {"HOST": row.host or ""} if len(usage.hosts) > 1 and usage.by != Grouping.USER else {}
    if usage.by is Grouping.GPU:
        return cells | {"GPU": str(row.gpu)}
    if usage.by is Grouping.JOB:
        cells["JOB"] = row.job or f"pid {row.pid}"
    return cells | {"USER": row.user or "(unknown)"}


def _add_up(usage: Usage) -> UsageRow:
    columns = (
        [v for row in usage.rows if (v := getattr(row, key)) is not None] for key in _FIGURES
    )
    held, idle, energy = (sum(column) if column else None for column in columns)
    return UsageRow(gpu_hours=held or 0, idle_gpu_hours=idle, energy_kwh=energy)


def _format_table(usage: Usage) -> list[str]:
    total = _add_up(usage)

    def format_figures(row: UsageRow) -> list[str]:
        idle = row.idle_gpu_hours
        return [
            *(_format_figure(hours, total.gpu_hours) for hours in (row.gpu_hours, idle)),
            UNKNOWN if idle is None else format_pct_of(idle, row.gpu_hours),
            _format_figure(row.energy_kwh, total.energy_kwh or 0),
            row.command or "",
        ]

    names = list(_name_cells(usage.rows[0], usage))
    command = "COMMAND" if usage.by is Grouping.JOB else ""
    rows = [[*names, "GPU-HOURS", "IDLE HOURS", "IDLE", "kWh", command]]
    rows += [[*_name_cells(row, usage).values(), *format_figures(row)] for row in usage.rows]
    if len(usage.rows) > 1:
        rows.append(["All", *[""] * (len(names) - 1), *format_figures(total)])
    return align_columns(rows, [*[True] * len(names), False, False, False, False, True])


def list_notes(usage: Usage) -> list[str]:
    """Return what the figures leave out."""
    notes = [
        f"{host.host}: {text}" if len(usage.hosts) > 1 else text
        for host in usage.hosts
        if (text := " ".join((*describe_gaps(host), *host.warnings)))
    ]
    more = len(notes) - _MAX_HOST_NOTES
    rest = f"{format_count(more, 'more host has', 'more hosts have')} such notes: see --json."
    return [*notes[:_MAX_HOST_NOTES], rest] if more > 0 else notes


def _describe_free(usage: Usage) -> Iterator[str]:
    if (hours := usage.free_gpu_hours) and not usage.hosts[0].is_filtered:
        energy = usage.free_energy_kwh
        drawn = f", which drew {_format_figure(energy, energy)} kWh" if energy else ""
        yield f"Held by nobody: {_format_figure(hours, hours)} GPU-hours{drawn}."


def format_usage(usage: Usage, width: int | None) -> str:
    hosts = join_names([host.host for host in usage.hosts], 4)
    is_recorded = any(host.recorded_s for host in usage.hosts)
    none = "No process matches." if usage.hosts[0].is_filtered else "No process held a GPU."
    table = [none] if is_recorded else []
    if usage.rows:
        table = [cut_to_width(line, width) for line in _format_table(usage)]
    notes = [
        textwrap.fill(n, width) if width else n
        for n in (*_describe_free(usage), *list_notes(usage))
    ]
    parts = [f"{hosts}, {format_period(usage.hosts[0])}"], table, notes
    return "\n\n".join("\n".join(part) for part in parts if part)


def write_usage_csv(usage: Usage, file: TextIO) -> None:
    keys = *_CSV_NAMES[usage.by], *_FIGURES
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(keys)
    writer.writerows([format_cell(getattr(row, key)) for key in keys] for row in usage.rows)
