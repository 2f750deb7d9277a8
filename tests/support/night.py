"""A made-up night on a host with four GPUs, which ends now: jobs, a gap, a slowdown and faults."""

import time
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from gputop.model.ending import EndedProcess, Exhausted
from gputop.model.gpu import Severity
from gputop.model.slowdown import Figure, Slowdown
from gputop.model.snapshot import Event, Snapshot
from gputop.model.stacks import Frame
from tests.fakes.host import FIRST_PID, GIB, snapshot_at
from tests.support.simulated_past import HOUR, store

LENGTH_S = 10 * HOUR
SLOW_AT, XID_AT, ENDED_AT, GAP = 4 * HOUR, 6 * HOUR, 7 * HOUR, (2 * HOUR, 2.5 * HOUR)
SLOW_PID, ENDED_PID = FIRST_PID, FIRST_PID + 1
SLOW_MESSAGE = (
    f"Process {SLOW_PID} slowed down: steps went from 410 ms to 690 ms; new host gap at data.py:88 "
    "in fetch_shard."
)
_OWNERS = ("ana", 1001), ("ana", 1001), ("ben", 1002), ("chi", 1003)
_COMMANDS = (
    "python train.py --config 7b.yaml",
    "python eval.py",
    "vllm serve m",
    "python -m ipykernel",
)


def _list_events(second: int, at: float) -> Iterator[Event]:
    if second == SLOW_AT:
        slowdown = Slowdown(
            fall_pct=41,
            pids=(SLOW_PID,),
            uid=1001,
            figure=Figure.STEP_TIME,
            before=410,
            after=690,
            where=Frame("fetch_shard", "/home/ana/data.py", 88),
        )
        yield Event(at, "slowdown", Severity.WARNING, SLOW_MESSAGE, 0, SLOW_PID, slowdown=slowdown)
    if second in (XID_AT, XID_AT + 600):
        yield Event(
            at, "xid", Severity.ERROR, "Xid 31: a job read memory that it lacks.", 2, xid=31
        )
    if second == ENDED_AT:
        ended = EndedProcess(
            pid=ENDED_PID,
            user="ana",
            uid=1001,
            command=_COMMANDS[1],
            memory_used_bytes=139 * GIB,
            memory_total_bytes=140 * GIB,
            out_of_memory=Exhausted.GPU,
        )
        kind = "process_ended"
        yield Event(at, kind, Severity.WARNING, ended.describe(), 1, ENDED_PID, process=ended)


def _make_snapshot(second: int, start: float) -> Snapshot:
    base = snapshot_at(second + 7, 4, 4)
    loads = 0.6 if second >= SLOW_AT else 1, float(second < ENDED_AT), second / LENGTH_S, 0
    held = 118, (20 + 119 * (second + 60) // ENDED_AT) * (second < ENDED_AT), 126, 31
    gpus, rows = [], []
    for gpu, row, load, gib in zip(base.gpus, base.processes, loads, held, strict=True):
        busy, (user, uid) = round(97 * load), _OWNERS[gpu.index]
        figures = {"utilization_pct": busy, "sm_active_pct": 0.9 * busy, "power_w": 80 + 6.0 * busy}
        gpus.append(replace(gpu, **figures, memory_used_bytes=gib * GIB, throttle_reasons=()))
        owner = {"user": user, "uid": uid, "command": _COMMANDS[gpu.index], "slurm_job": None}
        rows += [replace(row, **owner, sm_pct=busy, gpu_memory_bytes=gib * GIB)] * bool(gib)
    events = tuple(_list_events(second, start + second))
    return replace(
        base, time=start + second, gpus=tuple(gpus), processes=tuple(rows), events=events
    )


def store_night(path: Path, end: float | None = None, interval_s: int = 60) -> float:
    """Write the night, with a sample each second in its last five minutes. Return its start."""
    start, last_minutes = round(end or time.time()) - LENGTH_S, LENGTH_S - 300
    seconds = (*range(0, last_minutes, interval_s), *range(last_minutes, LENGTH_S + 1))
    recorded = (second for second in seconds if not GAP[0] < second < GAP[1])
    store(path, (_make_snapshot(second, start) for second in recorded), interval_s)
    return start
