"""Jobs as the sampler would see them, a second at a time, with slowdowns at known times."""

import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

from gputop.history.slowdowns.detector import SlowdownDetector
from gputop.history.slowdowns.level import Turn
from gputop.history.slowdowns.servers import is_server
from gputop.model.gpu import Gpu
from gputop.model.snapshot import Process, Snapshot

PID = 5_000_000
DAY_S = 86400
# How the job's steps come to take longer.
VISIBLE = "loader", "stalls", "throttling", "neighbour", "straggler"
OTHERS = "creeping", "longer kernels"


@dataclass(frozen=True)
class Planted:
    kind: str
    start: float
    seconds: float
    factor: float  # on the time of a step


class Outcome(NamedTuple):
    planted: Planted
    delay_s: float | None
    training_s: float | None  # of that: in a checkpoint or an evaluation, nothing is slower


@dataclass(frozen=True)
class Routine:
    """Something that comes after every so many seconds of training."""

    every_s: float
    seconds: float
    load: float  # as a share of training's


def _count_light(steps: float) -> float:
    """The last fifth of each step keeps few SMs busy, as an exchange of gradients does."""
    return 0.2 * int(steps) + max(0, steps % 1 - 0.8)


@dataclass
class SimulatedJob:
    seed: int = 0
    command: str = "python train.py"
    activity: float = 0.8
    step_s: float = 0.4
    noise: float = 0.02  # from second to second
    drift: float = 0.01  # over minutes
    start_up: tuple[tuple[float, float], ...] = ((40, 0), (30, 0.2), (20, 1.2))  # seconds, load
    routines: tuple[Routine, ...] = ()
    demand: str | None = None  # of a server: "daily" or "bursts"
    has_sm_figures: bool = True
    has_step_time: bool = False
    planted: list[Planted] = field(default_factory=list)

    def _demands(self, rng: random.Random) -> Iterator[float]:
        """A day with a sudden quiet hour, or bursts of any length."""
        second = 0
        while self.demand == "bursts":
            yield from [rng.choice((0, rng.random(), 1))] * round(rng.lognormvariate(3.5, 1.2) + 1)
        while True:
            second += 1
            is_quiet = self.demand and second % 21600 > 18000
            day = 0.85 + 0.15 * math.sin(second / DAY_S * 2 * math.pi) if self.demand else 1
            yield 0.3 * day if is_quiet else day

    def phases(self) -> Iterator[tuple[float, bool, Planted | None, float]]:
        """Yield each second's load, whether it trains, what slows it, and its speed."""
        second, trained = 0, [0.0] * len(self.routines)
        pauses = list(self.start_up)
        while True:
            for seconds, load in pauses:
                second += round(seconds)
                yield from [(load, False, None, 1.0)] * round(seconds)
            cause = next((p for p in self.planted if 0 <= second - p.start < p.seconds), None)
            factor = cause.factor if cause else 1
            if cause and cause.kind == "creeping":
                factor = 1 + (factor - 1) * (second - cause.start) / cause.seconds
            second += 1
            yield 1, True, cause, 1 / factor
            pauses = []
            for number, routine in enumerate(self.routines):
                trained[number] += 1 / factor
                if trained[number] >= routine.every_s:
                    trained[number] = 0
                    pauses.append((routine.seconds, routine.load))

    def snapshots(self, seconds: int) -> Iterator[Snapshot]:
        rng = random.Random(self.seed)
        drift, phase, step_ms, untimed_s = 0.0, 0.0, None, 0
        parts = zip(range(seconds), self.phases(), self._demands(rng), strict=False)
        for second, (load, is_training, cause, speed), demand in parts:
            kind = cause.kind if cause else None
            drift += -drift / 120 + rng.gauss(0, self.drift * math.sqrt(2 / 120))
            earlier, phase = phase, phase + speed / self.step_s
            light = (_count_light(phase) - _count_light(earlier)) / (phase - earlier)
            shape = 1.15 - 0.75 * light if is_training else 1
            work = load * demand * max(0, 1 + drift + rng.gauss(0, self.noise))
            busy = 1 if kind in ("throttling", "longer kernels") else speed
            if kind == "stalls":
                busy = float(second % 20 < 20 * speed)
            active = min(100, 100 * self.activity * work * shape * busy)
            utilization = min(100, 100 * work) * (1 if kind == "straggler" else busy)
            untimed_s = 0 if is_training else untimed_s + 1
            if is_training and self.has_step_time and int(phase) > int(earlier):
                step_ms = 1000 * self.step_s / speed / (1 + drift + rng.gauss(0, self.noise / 2))
            elif untimed_s > max(10, 3 * self.step_s):
                step_ms = None
            share, others = round(utilization), ()
            if kind == "neighbour":  # the driver's shares are then far noisier
                share = round(min(100, max(0, rng.gauss(utilization, 12))))
                others = (
                    Process(PID + 1, 0, gpu_memory_bytes=1 << 30, sm_pct=max(1, 100 - share)),
                )
                utilization, active = 100, active / speed
            gpu = Gpu(
                0,
                utilization_pct=round(utilization),
                sm_active_pct=active if self.has_sm_figures else None,
                sm_clock_mhz=round(1980 * (speed if kind == "throttling" else 1)),
            )
            process = Process(PID, 0, None, self.command, 1 << 30, share, step_ms=step_ms)
            yield Snapshot(time=second, host="", gpus=(gpu,), processes=(process, *others))

    def find_slowdowns(self, seconds: int) -> list[tuple[float, float]]:
        """Return when each event would be recorded, and the time that it would give."""
        detector = SlowdownDetector()
        return [
            (snapshot.time, found.time)
            for snapshot in self.snapshots(seconds)
            for found in detector.add(snapshot)
            if found.turn is Turn.FELL and found.processes[0].pid == PID
            if not is_server(found.processes, ())
        ]


def make_training_job(seed: int) -> SimulatedJob:
    rng = random.Random(seed)
    checkpoint = Routine(rng.uniform(600, 3600), rng.uniform(5, 240), rng.choice((0, 0.02)))
    evaluation = Routine(
        rng.uniform(900, 5400), rng.lognormvariate(4.4, 0.8), rng.uniform(0.3, 1.15)
    )
    return SimulatedJob(
        seed,
        activity=rng.uniform(0.25, 0.85),
        step_s=rng.choice((0.05, 0.4, 0.9, 3, 8, 20)),
        noise=rng.uniform(0.01, 0.12),
        drift=rng.uniform(0, 0.025),
        start_up=tuple(
            (rng.uniform(10, 100), rng.choice((0, rng.uniform(0, 1.3)))) for _ in range(4)
        ),
        routines=tuple(each for each in (checkpoint, evaluation) if rng.random() < 0.75),
        has_sm_figures=rng.random() < 0.7,
        has_step_time=rng.random() < 0.2,
    )


def plant(job: SimulatedJob, kinds: tuple[str, ...], seconds: int, spacing_s: int = 10800) -> None:
    """Slow its steps by 20 to 100%, once in each spacing. A quarter are by just 20%."""
    rng = random.Random(job.seed + 1)
    for start in range(0, seconds, spacing_s):
        factor = rng.choice((1.2, *(rng.uniform(1.2, 2) for _ in range(3))))
        at, length_s = start + rng.uniform(0.2, 0.6) * spacing_s, rng.uniform(0.05, 0.3) * spacing_s
        job.planted.append(Planted(rng.choice(kinds), round(at), length_s, factor))


def is_visible(job: SimulatedJob, planted: Planted) -> bool:
    """Return whether a slowdown shows at all in what is sampled of this job."""
    if job.has_step_time:
        return True
    return planted.kind != "longer kernels" and (planted.kind != "straggler" or job.has_sm_figures)


def score(job: SimulatedJob, seconds: int) -> tuple[list[Outcome], int]:
    """Return how each planted slowdown was found, and the number of other events."""
    events = [at for at, _ in job.find_slowdowns(seconds)]
    training = [phase[1] for phase in islice(job.phases(), seconds)]
    outcomes = []
    for planted in job.planted:
        start = round(planted.start)
        found = next((at for at in events if 0 <= at - start <= planted.seconds + 30), None)
        if found is None:
            outcomes.append(Outcome(planted, None, None))
        else:
            outcomes.append(Outcome(planted, found - start, sum(training[start : int(found)])))
    return outcomes, len(events) - sum(each.delay_s is not None for each in outcomes)
