"""What the step time in the process list costs a job.

    python -m benchmarks.step_time [JOB...]

It needs a GPU. A job runs under `gputop run`, and has PyTorch turn the agent's callback off and on
in turns. Two processes would not do: twins differ by more than the cost.
"""

import os
import statistics
import sys
from collections.abc import Iterator
from math import isqrt

from benchmarks.targets import Result
from gputop.linux.agent_memory import StepTimeReader
from tests.gpu.rig import Job, paused_jobs

_ROUNDS = 200
_TURN_S = 0.04


def _time_step_s(job: Job, handle: int, state: str, seconds: float = _TURN_S) -> float:
    job.order(f"callback {handle} {state}")
    return float(job.order(f"measure {seconds} median"))


def _find_handle(job: Job, listed: StepTimeReader) -> int:
    """Return the callback without which the listed step never ends."""
    for handle in (4, 3, 5, 2, 1):
        _time_step_s(job, handle, "off", 2.5)
        if (listed.read_ms() or 0) > 1000:
            return handle
        job.order(f"callback {handle} on")
    raise RuntimeError("the agent's callback was not found")


def measure(name: str, job: Job) -> Iterator[Result]:
    os.sched_setaffinity(job.pid, {max(os.sched_getaffinity(0))})
    listed = StepTimeReader(job.pid)
    yield Result(f"{name}: step, ms", 1000 * float(job.order("measure 4 mean")))
    yield Result(f"{name}: step as listed, ms", listed.read_ms() or 0)
    handle, ratios = _find_handle(job, listed), []
    for _ in range(_ROUNDS):
        first, second, third, fourth = (
            _time_step_s(job, handle, state) for state in ("on", "off", "off", "on")
        )
        ratios.append((first + fourth) / (second + third))
    ratios.sort()
    yield Result(f"{name}: with over without", statistics.median(ratios), 1.01)
    yield Result(f"{name}: the same, at most (97.5%)", ratios[(_ROUNDS + 2 * isqrt(_ROUNDS)) // 2])


def main() -> None:
    with paused_jobs(*sys.argv[1:] or ("tiny", "item"), prefix=("gputop", "run", "--")) as jobs:
        for name, job in jobs.items():
            for result in measure(name, job):
                print(result, flush=True)


if __name__ == "__main__":
    main()
