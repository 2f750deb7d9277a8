"""Lays out the account of a period as text: plots, jobs and events."""

import heapq
import shlex
import textwrap
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from gputop.base.units import UNKNOWN, format_bytes, format_count, format_pct, format_pct_of
from gputop.model.gpu import Gpu, Severity
from gputop.model.past import MAX_PLOT_POINTS, Account, PastEvent, PastProcess, number_runs
from gputop.present.layout.align import align_columns, cell_width, cut_to_width
from gputop.present.monitor.columns import gpu_label
from gputop.present.past.times import (
    describe_gaps,
    format_for_typing,
    format_period,
    format_time_in,
)

_LEVELS = "▁▂▃▄▅▆"  # no higher, or a row would run into the one above
_NO_SAMPLE = "·"
_LABEL_WIDTH, _FIGURE_WIDTH = 14, 11
_MAX_GPUS_WITH_MEMORY = 4
_TICK_SPACING = 18
_MAX_JOBS, _MAX_EVENTS = 10, 12
_MAX_PROSE_WIDTH = 120
_STILL_THERE_S = 15
_MARKS = {Severity.INFO: " ", Severity.WARNING: "!", Severity.ERROR: "!"}
# The list of jobs, or another event, tells these already.
_ROUTINE_KINDS = "process_ended", "capture", "power_cap"
_REPEATED_KINDS = "xid", "throttled", "idle_sms", "pcie_degraded", "ecc_corrected"


def count_plot_points(width: int) -> int:
    return max(20, min(width - _LABEL_WIDTH - _FIGURE_WIDTH - 1, MAX_PLOT_POINTS))


def _draw_plot(label: str, values: Sequence[float | None], top: float, figure: str) -> str:
    steps = len(_LEVELS) - 1
    plot = "".join(
        _NO_SAMPLE if value is None else _LEVELS[max(0, min(steps, round(value / top * steps)))]
        for value in values
    )
    while cell_width(label) >= _LABEL_WIDTH and label.count(" ") > 1:
        label = label.rpartition(" ")[0]
    label = cut_to_width(label, _LABEL_WIDTH - 1, "")
    return f"{label}{' ' * (_LABEL_WIDTH - cell_width(label))}{plot} {figure}"


def _draw_ruler(account: Account, points: int) -> str:
    ruler = ""
    for column in range(0, points - _TICK_SPACING // 2, _TICK_SPACING):
        at = account.since + (account.until - account.since) * column / points
        ruler = f"{ruler:{column}}│{format_time_in(at, account)}"
    return f"{'Utilization':{_LABEL_WIDTH}}{ruler}"


def _draw_gpus(account: Account) -> Iterator[str]:
    if account.gpus:
        yield _draw_ruler(account, len(account.gpus[0].utilization_pct))
    labels = {gpu.index: gpu_label(Gpu(gpu.index, name=gpu.name)) for gpu in account.gpus}
    for gpu in account.gpus:
        mean = f"mean {format_pct(gpu.mean_utilization_pct)}"
        yield _draw_plot(labels[gpu.index], gpu.utilization_pct, 100, mean)
    if 0 < len(account.gpus) <= _MAX_GPUS_WITH_MEMORY:
        yield "Memory"
        for gpu in account.gpus:
            top = gpu.memory_total_bytes or gpu.peak_memory_bytes or 1
            peak = f"peak {format_bytes(gpu.peak_memory_bytes)}"
            yield _draw_plot(labels[gpu.index], gpu.memory_used_bytes, top, peak)


def _format_gpu_numbers(numbers: list[int]) -> str:
    is_range = len(numbers) > 2 and numbers[-1] - numbers[0] == len(numbers) - 1
    return f"{numbers[0]}-{numbers[-1]}" if is_range else ",".join(map(str, numbers)) or UNKNOWN


def _describe_end(job: Sequence[PastProcess], account: Account) -> str:
    last_seen = max(each.last_seen for each in job)
    if all(each.ended for each in job):
        return format_time_in(max(each.ended or 0 for each in job), account)
    if last_seen >= account.until - _STILL_THERE_S:
        # A collector may have stored another sample since the question was put.
        return "running" if account.stored[1] - account.until <= _STILL_THERE_S else "later"
    return f"after {format_time_in(last_seen, account)}"


def _format_job(job: Sequence[PastProcess], account: Account) -> list[str]:
    first = job[0]
    idle = [each.idle_gpu_hours for each in job if each.idle_gpu_hours is not None]
    peaks = [each.peak_gpu_memory_bytes for each in job if each.peak_gpu_memory_bytes is not None]
    return [
        f"{first.pid}+{len(job) - 1}" if len(job) > 1 else str(first.pid),
        first.user or UNKNOWN,
        _format_gpu_numbers(sorted({gpu for each in job for gpu in each.gpus})),
        format_time_in(min(each.started or each.first_seen for each in job), account),
        _describe_end(job, account),
        format_bytes(max(peaks, default=None)),
        format_pct_of(sum(idle), sum(each.gpu_hours for each in job)) if idle else UNKNOWN,
        (f"[{first.job}] " if first.job else "") + (first.command or UNKNOWN),
    ]


def _format_jobs(account: Account, show_all: bool, width: int | None) -> Iterator[str]:
    """A job's ranks are one row, unless all are wanted."""
    groups: dict[int, list[PastProcess]] = {}
    numbers = range(len(account.processes)) if show_all else number_runs(account.processes)
    for number, process in zip(numbers, account.processes, strict=True):
        groups.setdefault(number, []).append(process)
    jobs = list(groups.values())
    if not jobs:
        yield "No process matches." if account.is_filtered else "No process used a GPU."
        return
    held = [sum(each.gpu_hours for each in job) for job in jobs]
    shown = heapq.nlargest(len(jobs) if show_all else _MAX_JOBS, range(len(jobs)), held.__getitem__)
    rows = [["PID", "USER", "GPU", "STARTED", "ENDED", "PEAK", "IDLE", "COMMAND"]]
    rows += [_format_job(jobs[number], account) for number in sorted(shown)]
    for line in align_columns(rows, [True, True, True, True, True, False, False, True]):
        yield cut_to_width(line, width)
    if omitted := len(jobs) - len(shown):
        yield f"And {format_count(omitted, 'job')} that held less: add --all."


class _Line(NamedTuple):
    """An event, and those like it that came later."""

    event: PastEvent
    repeats: list[PastEvent]


def _condense(events: Sequence[PastEvent]) -> list[_Line]:
    lines: dict[Hashable, _Line] = {}
    for number, event in enumerate(events):
        is_info = event.severity is Severity.INFO
        if is_info and (event.kind in _ROUTINE_KINDS or event.message.startswith("Over since")):
            continue
        key: Hashable = number
        if event.kind in _REPEATED_KINDS:
            key = event.kind, event.gpu, event.xid
        elif event.kind == "history":
            key = event.message
        if key in lines:
            lines[key].repeats.append(event)
        else:
            lines[key] = _Line(event, [])
    return list(lines.values())


def _describe_line(line: _Line, account: Account) -> str:
    if not line.repeats:
        return line.event.message
    last = format_time_in(line.repeats[-1].time, account)
    return f"{line.event.message} ({len(line.repeats) + 1:,} times, the last at {last})"


def _format_events(account: Account, show_all: bool, width: int) -> Iterator[str]:
    lines = [_Line(event, []) for event in account.events]
    if not show_all:
        ranks = list(Severity)
        lines = heapq.nlargest(
            _MAX_EVENTS,
            _condense(account.events),
            key=lambda line: (ranks.index(line.event.severity), line.event.time),
        )
        lines.sort(key=lambda line: line.event.time)
    times = [format_time_in(line.event.time, account) for line in lines]
    time_width = max(map(len, times), default=0)
    for line, when in zip(lines, times, strict=True):
        gpu = "" if line.event.gpu is None else f"GPU {line.event.gpu}"
        prefix = f"{_MARKS[line.event.severity]} {when:{time_width}}  {gpu:6} "
        yield textwrap.fill(
            _describe_line(line, account),
            max(len(prefix) + 20, min(width, _MAX_PROSE_WIDTH)),
            initial_indent=prefix,
            subsequent_indent=" " * len(prefix),
            break_on_hyphens=False,
        )
    omitted = len(account.events) - sum(1 + len(line.repeats) for line in lines)
    if omitted:
        yield f"{'And ' if lines else ''}{format_count(omitted, 'lesser event')}: add --all."
    elif not lines:
        yield "No events."


def _suggest_commands(account: Account, is_remote: bool) -> Iterator[str]:
    serious = [event for event in account.events if event.severity is not Severity.INFO]
    if not serious:
        return
    slowdowns = [(each, each.slowdown) for each in serious if each.slowdown]
    captured = [each for each, slowdown in slowdowns if slowdown.after_file]
    event = (captured or [each for each, _ in slowdowns] or serious)[-1]
    host = f" --host {shlex.quote(account.host)}" if is_remote else ""
    when = format_for_typing(event.time)
    yield f"To see the monitor at {format_time_in(event.time, account)}: gputop{host} --at '{when}'"
    if (slowdown := event.slowdown) and slowdown.before_file and slowdown.after_file:
        files = shlex.join((slowdown.before_file, slowdown.after_file))
        yield f"To compare its captures{f', on {account.host}' if is_remote else ''}:"
        yield f"  gputop diff {files}"


def format_account(account: Account, width: int, show_all: bool, cut: bool, is_remote: bool) -> str:
    """With `cut`, the rows of jobs are cut to the width."""
    sentences = *describe_gaps(account), *account.warnings
    notes = [line for sentence in sentences for line in textwrap.wrap(sentence, width)]
    parts = [[f"{account.host}, {format_period(account)}", *notes]]
    if account.recorded_s or account.events or account.until == account.stored[1]:
        parts += [
            list(_draw_gpus(account)),
            list(_format_jobs(account, show_all, width if cut else None)),
            list(_format_events(account, show_all, width)),
            list(_suggest_commands(account, is_remote)),
        ]
    return "\n\n".join("\n".join(part) for part in parts if part)
