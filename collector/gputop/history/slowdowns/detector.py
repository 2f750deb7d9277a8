"""Measures the speed of each job in a series of snapshots, and says when it turns."""

from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from gputop.base.units import format_ns, format_pct
from gputop.history.slowdowns.job import JobSpeed
from gputop.history.slowdowns.level import MIN_FALL, Stretch, Turn
from gputop.model.gpu import Gpu
from gputop.model.slowdown import Figure, Slowdown
from gputop.model.snapshot import Process, ProcessType, Snapshot, job_key
from gputop.sources.health.spinning import is_driver_row

_MAX_BYSTANDER_PCT = 10  # of a GPU's time, for a process that hardly uses it
_FORGET_AFTER_S = 300
_LABELS = {Figure.SM_ACTIVITY: "SM activity", Figure.UTILIZATION: "GPU utilization"}


class JobTurn(NamedTuple):
    """A job has settled, slowed down or recovered. `time` is the steady time at which it began."""

    turn: Turn
    job: Hashable
    processes: Sequence[Process]
    time: float
    slowdown: Slowdown | None = None
    evidence: str = ""  # of a fall, as part of a sentence


def _measure_row(row: Process, gpu: Gpu, is_alone: bool) -> Iterator[tuple[Figure, float | None]]:
    """A GPU's own figures tell of a process only while no other runs kernels there."""
    if is_alone:
        yield Figure.SM_ACTIVITY, gpu.sm_active_pct
    yield Figure.UTILIZATION, gpu.utilization_pct if is_alone else row.sm_pct


def _measure_gpus(
    rows: Sequence[Process], gpus: dict[int | None, Gpu], busy: dict[int | None, set[int]]
) -> dict[Figure, tuple[float, float]]:
    """Return each figure's level and clock. A slower clock does less at the same activity."""
    readings: dict[Figure, list[tuple[float, float]]] = {}
    pids = {row.pid for row in rows}
    for row in filter(is_driver_row, rows):
        clock_mhz = (gpu := gpus[row.gpu]).sm_clock_mhz or 1
        for figure, value in _measure_row(row, gpu, busy.get(row.gpu, pids) <= pids):
            if value is not None:
                level = 0 if row.looks_hung else value * clock_mhz
                readings.setdefault(figure, []).append((level, clock_mhz))
    return {
        figure: (sum(pair[0] for pair in own) / len(own), sum(pair[1] for pair in own) / len(own))
        for figure, own in readings.items()
    }


def _describe_fall(
    figure: Figure, usual: Stretch, now: Stretch, rows: Sequence[Process]
) -> tuple[Slowdown, str]:
    before, after = usual.level / usual.clock_mhz, now.level / now.clock_mhz
    parts = []
    if figure is Figure.STEP_TIME:
        before, after = 1 / before, 1 / after
        parts.append(f"steps went from {format_ns(before * 1e6)} to {format_ns(after * 1e6)}")
    else:
        if after < (1 - MIN_FALL / 3) * before:
            parts.append(f"{_LABELS[figure]} fell from {format_pct(before)} to {format_pct(after)}")
        if now.clock_mhz < (1 - MIN_FALL / 3) * usual.clock_mhz:
            parts.append(f"the SM clock fell from {usual.clock_mhz:.0f} to {now.clock_mhz:.0f} MHz")
    slowdown = Slowdown(
        fall_pct=round(100 * (1 - now.level / usual.level), 1),
        pids=tuple(dict.fromkeys(row.pid for row in rows)),
        uid=rows[0].uid,
        figure=figure,
        before=round(before, 2),
        after=round(after, 2),
    )
    return slowdown, " and ".join(parts)


class SlowdownDetector:
    """A job is a process, or the ranks of one that are on this host. A restart makes a new job."""

    def __init__(self) -> None:
        self._jobs: dict[Hashable, JobSpeed] = {}

    def is_following(self, job: Hashable) -> bool:
        return job in self._jobs

    def add(self, snapshot: Snapshot) -> list[JobTurn]:
        now = snapshot.steady_time
        gpus: dict[int | None, Gpu] = {gpu.index: gpu for gpu in snapshot.gpus if not gpu.error}
        groups: dict[Hashable, list[Process]] = {}
        busy: dict[int | None, set[int]] = {}
        for row in snapshot.processes:
            if row.gpu in gpus and row.type is not ProcessType.GRAPHICS:
                groups.setdefault(job_key(row), []).append(row)
                if is_driver_row(row) and (row.sm_pct is None or row.sm_pct > _MAX_BYSTANDER_PCT):
                    busy.setdefault(row.gpu, set()).add(row.pid)
        turns = []
        for rows in groups.values():
            key = frozenset(row.identity for row in rows)
            job = self._jobs.get(key) or self._jobs.setdefault(key, JobSpeed(now))
            rates = [1 / row.step_ms for row in rows if row.step_ms]
            if rates or job.has_steps:
                levels = {Figure.STEP_TIME: (sum(rates) / len(rates) if rates else 0, 1.0)}
            else:
                levels = _measure_gpus(rows, gpus, busy)
            for turn, figure, time, usual, low in job.add(now, levels):
                fall = _describe_fall(figure, usual, low, rows) if usual and low else (None, "")
                turns.append(JobTurn(turn, key, rows, time, *fall))
        if len(self._jobs) > len(groups):
            self._jobs = {
                k: j for k, j in self._jobs.items() if now - j.last_time < _FORGET_AFTER_S
            }
        return turns
