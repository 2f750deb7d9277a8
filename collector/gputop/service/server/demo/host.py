"""Makes the demo's snapshots and events, for any time from its first to now."""

import math
import random
import time
from collections.abc import Iterator

from msgspec.structs import replace

from gputop.base import monotonic
from gputop.model.ending import EndedProcess, Exhausted, PastSample
from gputop.model.gpu import Gpu, Severity
from gputop.model.sampling import SamplingOptions
from gputop.model.slowdown import Figure, Slowdown
from gputop.model.snapshot import Event, Process, ProcessType, RunState, Snapshot, idle_message
from gputop.model.stacks import Frame
from gputop.service.server.demo import jobs
from gputop.service.server.demo.jobs import GIB, HOUR, MINUTE, Job, Load
from gputop.sources.health.spinning import HUNG_ALERT_AFTER_S, make_hung_alert

_HOST_NAME = "demo"
_SLOW_LINE = Frame("fetch_shard", "/home/ml/slowing.py", 23)
_SLOW_MESSAGE = (
    f"Process {jobs.SLOW.pid} slowed down: steps went from 17.5 ms to 37.9 ms; new host gap "
    "(data loading) at slowing.py:23 in fetch_shard."
)
_IDLE_AFTER_S = SamplingOptions().idle_after_s
_RANK_COUNT = 2


def _vary(load: Load, rng: random.Random) -> Load:
    """Add noise to a load that does work."""
    if not load.dram_active_pct:
        return load
    factor = rng.uniform(0.93, 1.03)
    return Load(round(load[0] * factor), *(round(value * factor, 1) for value in load[1:]))


def _make_process(job: Job, load: Load, second: float) -> Process:
    changed_s = round(second - job.changed, 1)
    idle_s = changed_s if load == jobs.IDLE else 0
    is_hung = job.rank is not None and changed_s >= HUNG_ALERT_AFTER_S
    return Process(
        job.pid,
        job.gpu,
        job.user,
        job.command,
        gpu_memory_bytes=job.memory_at(second),
        sm_pct=load.utilization_pct,
        cpu_pct=load.cpu_pct,
        run_time_s=round(second - job.started, 1),
        uid=job.uid,
        start_ticks=job.pid,
        type=ProcessType.COMPUTE,
        memory_busy_pct=round(load.dram_active_pct),
        ram_bytes=round((2 + job.gib / 8) * GIB),
        state=RunState.RUNNING if load.cpu_pct else RunState.SLEEPING,
        idle_s=idle_s,
        long_idle=idle_s >= _IDLE_AFTER_S,
        rank=job.rank,
        world_size=None if job.rank is None else _RANK_COUNT,
        rank_group=None if job.rank is None else job.user,
        spinning_s=changed_s if load == jobs.SPINNING else None,
        looks_hung=is_hung or None,
    )


def _make_gpu(index: int, load: Load, process: Process | None) -> Gpu:
    name, total_gib = jobs.GPUS[index]
    looks_hung = process and process.looks_hung and process.spinning_s
    return Gpu(
        index,
        uuid=f"GPU-{index}",
        name=name,
        vendor="nvidia",
        utilization_pct=load.utilization_pct,
        sm_active_pct=load.sm_active_pct,
        sm_occupancy_pct=round(load.sm_active_pct / 2, 1),
        tensor_active_pct=load.tensor_active_pct,
        dram_active_pct=load.dram_active_pct,
        memory_busy_pct=round(load.dram_active_pct),
        memory_used_bytes=process.gpu_memory_bytes if process else 0,
        memory_total_bytes=round(total_gib * GIB),
        power_w=load.power_w,
        power_limit_w=700.0,
        temperature_c=round(29 + load.power_w / 23),
        sm_clock_mhz=1980,
        memory_clock_mhz=2619 if "H100" in name else 3201,
        sm_count=132,
        alerts=(make_hung_alert(process),) if process and looks_hung else (),
    )


class DemoHost:
    """A source of snapshots. Its night is counted back from the start of the present hour."""

    has_late_call = False

    def __init__(self) -> None:
        self._origin = time.time() // HOUR * HOUR
        self._sampled_at = -math.inf
        self.first_time = self._origin + jobs.FIRST_SECOND
        self._events = sorted(self._make_events(), key=lambda event: event.time)

    def _make_event(self, second: float, kind: str, message: str, job: Job) -> Event:
        at = self._origin + second
        severity = Severity.INFO if kind == "idle_process" else Severity.WARNING
        return Event(at, kind, severity, message, job.gpu, job.pid, None, monotonic.from_wall(at))

    def _make_events(self) -> Iterator[Event]:
        job, second = jobs.NOTEBOOK, jobs.NOTEBOOK.changed + _IDLE_AFTER_S
        message = idle_message(_make_process(job, jobs.IDLE, second))
        yield self._make_event(second, "idle_process", message, job)

        job, second = jobs.WAITING_RANK, jobs.WAITING_RANK.changed + HUNG_ALERT_AFTER_S
        message = make_hung_alert(_make_process(job, jobs.SPINNING, second)).message
        yield self._make_event(second, "hung", message, job)

        job = jobs.SLOW
        slowdown = Slowdown(
            fall_pct=54,
            pids=(job.pid,),
            uid=job.uid,
            figure=Figure.STEP_TIME,
            before=17.5,
            after=37.9,
            where=_SLOW_LINE,
            before_file=f"{jobs.CAPTURE_DIR}/{jobs.CURED.capture}",
            after_file=f"{jobs.CAPTURE_DIR}/{job.capture}",
        )
        event = self._make_event(job.changed + 2 * MINUTE, "slowdown", _SLOW_MESSAGE, job)
        yield replace(event, slowdown=slowdown)

        job = jobs.LEAKY
        ended = EndedProcess(
            pid=job.pid,
            user=job.user,
            uid=job.uid,
            command=job.command,
            run_time_s=job.ended - job.started,
            peak_gpu_memory_bytes=job.memory_at(job.ended),
            memory_used_bytes=job.memory_at(job.ended),
            memory_total_bytes=round(jobs.GPUS[job.gpu][1] * GIB),
            last_minutes=tuple(
                PastSample(ago_s, job.memory_at(job.ended - ago_s), job.load.utilization_pct, None)
                for ago_s in range(5 * MINUTE, -1, -MINUTE)
            ),
            out_of_memory=Exhausted.GPU,
        )
        event = self._make_event(job.ended, "process_ended", ended.describe(), job)
        yield replace(event, process=ended)

    def snapshot_at(self, at: float, events_since: float = math.inf) -> Snapshot:
        """Return the host at a Unix time, with the events after `events_since`."""
        second, rng = at - self._origin, random.Random(round(at))
        running = [job for job in jobs.JOBS if job.started <= second < job.ended]
        loads = {job.gpu: _vary(job.load_at(second), rng) for job in running}
        rows = {job.gpu: _make_process(job, loads[job.gpu], second) for job in running}
        cores = sum(load.cpu_pct for load in loads.values()) / 100
        return Snapshot(
            time=round(at, 3),
            monotonic_s=round(monotonic.from_wall(at), 3),
            host=_HOST_NAME,
            recording=True,
            driver_version="580.178.04",
            cuda_version="13.0",
            cpu_count=16,
            cpu_pct=round(100 * cores / 16, 1),
            load_average=round(cores, 2),
            ram_used_bytes=sum(row.ram_bytes or 0 for row in rows.values()),
            ram_total_bytes=256 * GIB,
            gpus=tuple(
                _make_gpu(index, loads.get(index, jobs.IDLE), rows.get(index))
                for index in range(len(jobs.GPUS))
            ),
            processes=tuple(rows[index] for index in sorted(rows)),
            events=tuple(event for event in self._events if events_since < event.time <= at),
        )

    async def sample(self) -> Snapshot:
        since, self._sampled_at = self._sampled_at, time.time()
        return self.snapshot_at(self._sampled_at, since)

    async def check_health(self) -> bool:
        return True

    def close(self) -> None:
        """Nothing is held open."""
