"""What the step time in the process list costs a job.

    python -m benchmarks.step_time [JOB...]

It needs a GPU. A job runs under `gputop run`, and has PyTorch turn the agent's callback off and on
in turns. Two processes would not do: twins differ by more than the cost.
"""

import os
import statistics
import sys
from collections.abc import Iterator

from benchmarks.targets import Result
from gputop.linux.agent_memory import StepTimeReader
from tests.gpu.rig import Job, paused_jobs

_ROUNDS = 60
_TURN_S = 0.1


def _time_step_s(job: Job, state: str, seconds: float = _TURN_S) -> float:
    job.order(f"callbacks {state}")
    return float(job.order(f"measure {seconds} mean"))


def measure(name: str, job: Job) -> Iterator[Result]:
    os.sched_setaffinity(job.pid, {max(os.sched_getaffinity(0))})
    listed = StepTimeReader(job.pid)
    yield Result(f"{name}: step, ms", 1000 * _time_step_s(job, "on", 4))
    yield Result(f"{name}: step as listed, ms", listed.read_ms() or 0)
    _time_step_s(job, "off", 2.5)
    assert (listed.read_ms() or 0) > 1000, "the callback was not turned off"
    ratios = []
    for _ in range(_ROUNDS):
        first, second, third, fourth = (_time_step_s(job, s) for s in ("on", "off", "off", "on"))
        ratios.append((first + fourth) / (second + third))
    yield Result(f"{name}: with over without", statistics.mean(ratios), 1.01)
    yield Result(f"{name}: its standard error", statistics.stdev(ratios) / _ROUNDS**0.5)


def main() -> None:
    with paused_jobs(*sys.argv[1:] or ("tiny", "item"), prefix=("gputop", "run", "--")) as jobs:
        for name, job in jobs.items():
            for result in measure(name, job):
                print(result, flush=True)


if __name__ == "__main__":
    main()
