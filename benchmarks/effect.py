"""What a monitor does to a training job's step time. Run by benchmarks.peers."""

import random
import statistics
from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from benchmarks.monitors import AT_1_HZ, SCREEN, installed
from benchmarks.overhead import step_time
from benchmarks.running import Running
from benchmarks.targets import Result
from tests.gpu.rig import Job

_NONE, _CONTROL = "no monitor", "no monitor again, which shows the noise"
_TURN_S, _ROUNDS = 2.0, 7


def compare(job: Job, environment: Mapping[str, str]) -> Iterator[Result]:
    """The monitors are suspended but for their turns, which come in a new order each round.

    A turn's figure is its mean step, since a median would hide a stall that comes once a second.
    """
    with ExitStack() as stack:
        running = {
            command: stack.enter_context(Running(command.split(), environment))
            for command in installed(AT_1_HZ, real=True)
        }
        step_time(job, 5)  # the monitors start, and the GPU's temperature settles
        turns: dict[str, list[float]] = {name: [] for name in (_NONE, _CONTROL, *running)}
        order = random.Random(0)
        for _ in range(_ROUNDS):
            for name in order.sample(list(turns), len(turns)):
                for command, each in running.items():
                    each.suspend(command != name)
                turns[name].append(step_time(job, _TURN_S, "mean"))
    alone = turns.pop(_NONE)
    for name, steps in turns.items():
        ratio = statistics.median(step / usual for step, usual in zip(steps, alone, strict=True))
        yield Result(
            f"Training's step with {name} / alone", ratio, 1.002 if name == SCREEN else None
        )
