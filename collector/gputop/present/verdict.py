"""Lays out the answer of `gputop why` as lines, for text and for the screen alike."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from gputop.base.text import join_names
from gputop.base.units import format_bytes, format_count, format_pct, format_rough_time
from gputop.diagnose.verdict.wording import WAITS, capitalize
from gputop.model.ending import EndedProcess
from gputop.model.gpu import GpuState
from gputop.model.stacks import Stack
from gputop.model.verdict import JobVerdict, RankGroup, Verdict, WhyReport
from gputop.stacks.frames import format_place

_MAX_GROUPS = 3
_MAX_FRAMES = 3
_MAX_JOBS = 6
_MAX_PAST_SAMPLES = 6
_MAX_NEIGHBOURS = 3
_GPU_STATES = {
    GpuState.WORKING: "GPU working",
    GpuState.BUSY: "GPU's work unknown",
    GpuState.POLLING: "GPU spinning",
    GpuState.SPINNING: "GPU spinning",
    GpuState.IDLE: "GPU idle",
}


class Role(Enum):
    """What a line is. Prose is wrapped, and the rest is cut to the width."""

    TITLE = auto()
    MESSAGE = auto()
    HEADING = auto()
    CODE = auto()
    NOTE = auto()
    ADVICE = auto()  # may end in a command, which must stay whole

    @property
    def is_prose(self) -> bool:
        return self not in (Role.TITLE, Role.CODE)


class Line(NamedTuple):
    role: Role
    text: str = ""
    verdict: Verdict | None = None


_GAP = Line(Role.CODE)


def _title(job: JobVerdict) -> str:
    count = sum(len(group.pids) for group in job.groups)
    size = format_count(count, "rank") if count > 1 else ""
    hosts = format_count(len(job.hosts), "host") if len(job.hosts) > 1 else ""
    program, _, arguments = (job.command or "").partition(" ")
    command = f"{program.rpartition('/')[2]} {arguments}".strip()
    return "  ".join(
        filter(
            None, (job.verdict.upper(), " on ".join(filter(None, (size, hosts))), job.user, command)
        )
    )


def _frame_lines(frames: Stack, limit: int | None, indent: str = "  ") -> Iterator[Line]:
    shown = frames[:limit]
    places = [format_place(frame.file, frame.line, frame.function) for frame in shown]
    width = min(48, max(map(len, places), default=0))
    for frame, place in zip(shown, places, strict=True):
        yield Line(Role.CODE, f"{indent}{place:<{width}}  {frame.text or ''}".rstrip())


def _group_lines(group: RankGroup, limit: int | None) -> Iterator[Line]:
    pid = f" (pid {group.pids[0]})" if len(group.pids) == len(group.ranks) == 1 else ""
    gpu = _GPU_STATES[group.gpu_state] if group.gpu_state and "GPU" not in group.state else ""
    state = "; ".join(filter(None, (group.state, gpu)))
    yield Line(Role.HEADING, f"{capitalize(group.label)}{pid}: {state}")
    yield from _frame_lines(group.frames if limit else group.stack or group.frames, limit)
    for thread in group.related:
        is_worker = thread.pid not in group.pids
        if thread.frames and not (is_worker and limit):  # a worker's frames lead the group's own
            name = f"worker {thread.pid}" if is_worker else f"thread {thread.name or ''}".rstrip()
            doing = f", {WAITS[thread.waits_on]}" if thread.waits_on else ""
            yield Line(Role.CODE, f"  Its {name}{doing}:")
            yield from _frame_lines(thread.frames, limit and 1, "    ")


def _ended_lines(process: EndedProcess, show_all: bool) -> Iterator[Line]:
    past = process.last_minutes
    if len(past) > _MAX_PAST_SAMPLES and not show_all:
        last = _MAX_PAST_SAMPLES - 1
        past = tuple(past[round(n * (len(past) - 1) / last)] for n in range(last + 1))
    rows = {
        "Before the end": [format_rough_time(each.before_end_s) for each in past],
        "GPU memory": [format_bytes(each.gpu_memory_bytes) for each in past],
        "SM": [format_pct(each.sm_pct) for each in past],
        "RAM": [format_bytes(each.ram_bytes) for each in past],
    }
    for title, cells in rows.items() if past else ():
        yield Line(Role.CODE, f"  {title:<15}" + "".join(f"{cell:>9}" for cell in cells))
    if process.neighbours:
        held = [
            f"{each.pid} ({each.user or 'hidden'}) {format_bytes(each.gpu_memory_bytes)}"
            for each in process.neighbours
        ]
        names = join_names(held, len(held) if show_all else _MAX_NEIGHBOURS)
        yield from (_GAP, Line(Role.NOTE, f"Also on that GPU: {names}."))


def _headline(job: JobVerdict) -> list[Line]:
    return [Line(Role.TITLE, _title(job), job.verdict), Line(Role.MESSAGE, job.message)]


def _detail_lines(job: JobVerdict, show_all: bool, all_groups: bool) -> Iterator[Line]:
    shown: Sequence[RankGroup] = job.groups
    if len(shown) > _MAX_GROUPS and not all_groups:  # the odd ones, and the largest of the rest
        largest = max(shown[_MAX_GROUPS - 1 :], key=lambda group: len(group.pids))
        shown = [*shown[: _MAX_GROUPS - 1], largest]
    if shown or job.ended:
        yield _GAP
    for group in shown:
        yield from _group_lines(group, None if show_all else _MAX_FRAMES)
    if hidden := len(job.groups) - len(shown):
        yield Line(Role.NOTE, f"{format_count(hidden, 'more group')}; gputop why --all lists them.")
    if job.ended:
        yield from _ended_lines(job.ended, show_all)
    if job.notes or job.advice:
        yield _GAP
    yield from (Line(Role.ADVICE if ": sudo " in note else Role.NOTE, note) for note in job.notes)
    yield from (Line(Role.ADVICE, advice) for advice in job.advice)


def lay_out_report(
    report: WhyReport, show_all: bool = False, all_groups: bool = False
) -> list[Line]:
    """Return the most pressing job in full, and the verdict on each of the others.

    Unless it is to `show_all` jobs, groups and frames, or `all_groups`, it fits one screen.
    """
    lines = [*_headline(report), *_detail_lines(report, show_all, show_all or all_groups)]
    others = report.jobs[1 : None if show_all else _MAX_JOBS]
    for job in others:
        lines += [_GAP, *_headline(job), *(_detail_lines(job, True, True) if show_all else ())]
    if hidden := len(report.jobs[1:]) - len(others):
        more = format_count(hidden, "more job")
        lines += [_GAP, Line(Role.NOTE, f"{more}; gputop why --all lists them.")]
    if down := report.unreachable:
        hosts = join_names([each.host for each in down], len(down) if show_all else 4)
        lines += [_GAP, Line(Role.NOTE, f"No answer from {hosts}. {down[0].error.message}")]
        lines += [Line(Role.ADVICE, line) for line in down[0].error.fix.splitlines()[:1]]
    return lines
