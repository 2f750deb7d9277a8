"""Runs one job: `python -m benchmarks.findings.run_job NAME [cured]`.

It warms up, prints "ready" and waits for a line. Then it prints its step time in seconds, and goes
on stepping until it is killed.
"""

import sys
import time

from benchmarks.findings.case import Steps, discover_cases

WARM_UP_STEPS = 3
SETTLE_S = 0.4
MEASURE_S = 1.2
MAX_LIFE_S = 60


def wait_for_gpu() -> None:
    if torch := sys.modules.get("torch"):
        torch.cuda.synchronize()


def time_steps(steps: Steps, seconds: float) -> float:
    """Step for at least this long, and return the mean time of a step."""
    began, count = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        next(steps)
        count += 1
    wait_for_gpu()
    return (time.perf_counter() - began) / count


def main(name: str, *cured: str) -> None:
    steps = discover_cases()[name].job(bool(cured))
    for _ in range(WARM_UP_STEPS):
        next(steps)
    wait_for_gpu()
    if torch := sys.modules.get("torch"):
        torch.cuda.empty_cache()  # for the jobs that warm up beside this one
    print("ready", flush=True)
    input()
    time_steps(steps, SETTLE_S)
    print(time_steps(steps, MEASURE_S), flush=True)
    time_steps(steps, MAX_LIFE_S)


if __name__ == "__main__":
    main(*sys.argv[1:])
