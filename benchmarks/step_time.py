"""What the step time in the process list costs a job, beside the same job without it.

    python -m benchmarks.step_time

It needs a GPU. Each job runs twice under `gputop run`, once with `--no-lines`, which leaves the
timing out, and the two take turns on one core. Another twin without it shows the noise.
"""

import os
import statistics
import sys
from collections.abc import Iterator

from benchmarks.targets import Result
from tests.gpu.commands import gputop_json
from tests.gpu.rig import paused_jobs

_ROUNDS = 12
_TURN_S = 0.25
_TWINS = 3


def measure(name: str) -> Iterator[Result]:
    names = [f"{name}#{number}" for number in range(_TWINS)]
    with (
        paused_jobs(*names, prefix=("gputop", "run", "--")) as timed,
        paused_jobs(*names, prefix=("gputop", "run", "--no-lines", "--")) as untimed,
    ):
        jobs = [*timed.values(), *untimed.values()]
        for job in jobs:
            os.sched_setaffinity(job.pid, {max(os.sched_getaffinity(0))})
        rounds = [
            [float(job.order(f"measure {_TURN_S} median")) for job in jobs] for _ in range(_ROUNDS)
        ]
        steps_s = [statistics.median(column) for column in zip(*rounds, strict=True)]
        jobs[0].order("measure 2.5 median")
        listed = {each["pid"]: each["step_ms"] for each in gputop_json("--once")["processes"]}
    with_timing, without = steps_s[:_TWINS], steps_s[_TWINS:]
    yield Result(f"{name}: step, ms", 1000 * statistics.mean(without))
    yield Result(f"{name}: step as listed, ms", listed[jobs[0].pid] or 0)
    yield Result(f"{name}: with over without", sum(with_timing) / sum(without), 1.01)
    yield Result(f"{name}: slowest twin over fastest, without", max(without) / min(without))


def main() -> None:
    for name in sys.argv[1:] or ("tiny", "item"):
        for result in measure(name):
            print(result, flush=True)


if __name__ == "__main__":
    main()
