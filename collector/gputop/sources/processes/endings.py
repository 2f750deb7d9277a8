"""Notices when a GPU process ends, and records its last minutes and any sign of the cause."""

import math
from collections import deque
from pathlib import Path
from typing import NamedTuple

from gputop.linux import cgroups, procfs
from gputop.model.ending import EndedProcess, Exhausted, Neighbour, PastSample
from gputop.model.gpu import Gpu, Severity
from gputop.model.snapshot import Event, Process, ProcessType, RunState, Snapshot
from gputop.sources.health.growth import find_free_bytes

HOST_OOM_FILE = Path("/proc/vmstat")
_PAST_SPACING_S = 15
_PAST_SAMPLES = 20
_LAST_SECONDS_S = 15  # what happened earlier than this before an end is not taken for its cause
_XID_WINDOW_S = 120
_FULL_SHARE = 0.03  # of a GPU's memory, left free
_FILLING_SHARE = 0.10  # the same, if it grew by half as much since the sample before
_MAX_NEIGHBOURS = 8


class _Sighting(NamedTuple):
    """A process in one snapshot."""

    time: float
    rows: list[Process]
    gpu: Gpu | None  # the fullest of its GPUs
    earlier_free: float  # of that GPU, in the snapshot before
    everyone: tuple[Process, ...]

    @property
    def held(self) -> int | None:
        known = [row.gpu_memory_bytes for row in self.rows if row.gpu_memory_bytes is not None]
        return sum(known) if known else None

    @property
    def free(self) -> float:
        return _free_or_unlimited(self.gpu)

    def figures(self) -> tuple[float, int | None, int | None, int | None]:
        shares = [row.sm_pct for row in self.rows if row.sm_pct is not None]
        return self.time, self.held, max(shares, default=None), self.rows[0].ram_bytes


def _free_or_unlimited(gpu: Gpu | None) -> float:
    return math.inf if gpu is None or (free := find_free_bytes(gpu)) is None else free


class _Life:
    """What is kept of one running process."""

    def __init__(self, pid: int) -> None:
        self.recent: deque[_Sighting] = deque()
        self._past: deque[tuple[float, int | None, int | None, int | None]] = deque()
        self._peak: int | None = None
        self._oom_file = cgroups.find_oom_file(Path(f"/proc/{pid}"))
        self._oom_kills = self._oom_file and cgroups.read_oom_kills(self._oom_file)
        self._oom_kill_at = -math.inf

    def add(self, sighting: _Sighting) -> None:
        self.recent.append(sighting)
        while len(self.recent) > 2 and self.recent[0].time < sighting.time - _LAST_SECONDS_S:
            self.recent.popleft()
        if (held := sighting.held) is not None:
            self._peak = max(held, self._peak or 0)
        if not self._past or sighting.time - self._past[-1][0] >= _PAST_SPACING_S:
            self._past.append(sighting.figures())
            if len(self._past) > _PAST_SAMPLES:
                self._past.popleft()

    def note_oom_kill(self, now: float) -> None:
        """Take note of a kill on this host, unless the process's cgroup shows that it had none."""
        kills = self._oom_file and cgroups.read_oom_kills(self._oom_file)
        if self._oom_file and kills != self._oom_kills:  # or the cgroup has gone with it
            self._oom_kill_at, self._oom_kills = now, kills

    def _filled_gpu(self, fullest: _Sighting) -> bool:
        """Return whether the GPU was filling up, and had almost nothing left."""
        if not (fullest.gpu and (total := fullest.gpu.memory_total_bytes)):
            return False
        is_leaking = any(row.memory_full_in_s is not None for row in fullest.rows)
        if not (is_leaking or any(each.free < each.earlier_free for each in self.recent)):
            return False
        last_step = fullest.earlier_free - fullest.free
        full = max(_FULL_SHARE * total, min(_FILLING_SHARE * total, 2 * last_step))
        # Another process gave way, if this one was seen to keep its memory with room to spare.
        has_survived = any(
            each.time > fullest.time
            and each.free > full
            and (each.held or 0) >= (fullest.held or 0)
            for each in self.recent
        )
        return fullest.free <= full and not has_survived

    def end(self, now: float, left_gpu_s: float, xids: list[Event]) -> EndedProcess:
        """Return its record. `left_gpu_s` is how long it was seen to run without a GPU."""
        last, fullest = self.recent[-1], min(self.recent, key=lambda each: each.free)
        process, gpu = last.rows[0], fullest.gpu
        exit_status = procfs.read_exit_status(process.pid, process.start_ticks)
        exhausted = None
        if exit_status in (None, -9) and now - self._oom_kill_at <= _LAST_SECONDS_S:
            exhausted = Exhausted.HOST
        elif exit_status != 0 and left_gpu_s <= _LAST_SECONDS_S and self._filled_gpu(fullest):
            exhausted = Exhausted.GPU
        past = [each for each in self._past if each[0] < fullest.time]
        past += dict.fromkeys((fullest.figures(), last.figures()))
        neighbours = [
            Neighbour(other.pid, other.user, other.gpu_memory_bytes)
            for other in fullest.everyone
            if gpu and other.gpu == gpu.index and other.pid != process.pid
            if other.gpu_memory_bytes
        ]
        neighbours.sort(key=lambda neighbour: -neighbour.gpu_memory_bytes)
        own_gpus = {row.gpu for row in last.rows}
        return EndedProcess(
            pid=process.pid,
            user=process.user,
            uid=process.uid,
            command=process.command,
            rank=process.rank,
            rank_group=process.rank_group,
            slurm_job=process.slurm_job,
            run_time_s=process.run_time_s and round(process.run_time_s + left_gpu_s, 1),
            peak_gpu_memory_bytes=self._peak,
            exit_status=exit_status,
            memory_used_bytes=gpu.memory_used_bytes if gpu else None,
            memory_total_bytes=gpu.memory_total_bytes if gpu else None,
            last_minutes=tuple(PastSample(round(now - at, 1), *rest) for at, *rest in past),
            neighbours=tuple(neighbours[:_MAX_NEIGHBOURS]),
            xids=tuple(dict.fromkeys(e.xid for e in xids if e.xid and e.gpu in own_gpus)),
            out_of_memory=exhausted,
        )


class EndingTracker:
    """Follows the local processes of each snapshot until they end."""

    def __init__(self) -> None:
        self._lives: dict[tuple[int, int], _Life] = {}
        self._gpus: dict[int | None, Gpu] = {}
        self._xids: list[Event] = []
        self._oom_kills: int | None = None
        self._last_time = 0.0

    def find_events(self, snapshot: Snapshot) -> list[Event]:
        """Return an event for each process that has ended since the snapshot before."""
        now = snapshot.steady_time
        self._xids = [e for e in self._xids if now - e.steady_time <= _XID_WINDOW_S]
        self._xids += [event for event in snapshot.events if event.xid]
        seen = self._add_sightings(snapshot)
        self._check_oom_kills(now)
        events = []
        for identity in [each for each in self._lives if each not in seen]:
            if not procfs.is_running(*identity):
                life = self._lives.pop(identity)
                last = life.recent[-1]
                ended = life.end(now, max(0.0, self._last_time - last.time), self._xids)
                events.append(
                    Event(
                        snapshot.time,
                        "process_ended",
                        Severity.WARNING if ended.describe_cause() else Severity.INFO,
                        ended.describe(),
                        last.gpu.index if last.gpu else None,
                        ended.pid,
                        monotonic_s=snapshot.monotonic_s,
                        process=ended,
                    )
                )
        self._last_time = now
        return events

    def _add_sightings(self, snapshot: Snapshot) -> set[tuple[int, int]]:
        rows: dict[tuple[int, int], list[Process]] = {}
        for row in snapshot.processes:
            is_job = row.type is not ProcessType.GRAPHICS and row.state is not RunState.ZOMBIE
            if row.start_ticks is not None and is_job:
                rows.setdefault((row.pid, row.start_ticks), []).append(row)
        gpus: dict[int | None, Gpu] = {gpu.index: gpu for gpu in snapshot.gpus}
        for identity, own in rows.items():
            if identity not in self._lives:
                self._lives[identity] = _Life(identity[0])
            fullest = min((gpus.get(row.gpu) for row in own), key=_free_or_unlimited)
            earlier = self._gpus.get(fullest.index if fullest else None, fullest)
            free = _free_or_unlimited(earlier)
            self._lives[identity].add(
                _Sighting(snapshot.steady_time, own, fullest, free, snapshot.processes)
            )
        self._gpus = gpus
        return set(rows)

    def _check_oom_kills(self, now: float) -> None:
        """Read one count for the host, and each cgroup's only when that has risen."""
        before = self._oom_kills
        self._oom_kills = cgroups.read_oom_kills(HOST_OOM_FILE) if self._lives else None
        if before is not None and before != self._oom_kills:
            for life in self._lives.values():
                life.note_oom_kill(now)
