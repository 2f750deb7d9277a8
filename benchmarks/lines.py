"""What lines cost a job during a capture, beside torch.profiler with stacks. See overhead.py."""

import os
from functools import partial

from benchmarks.overhead import against, step_time, summary, traced
from tests.gpu.rig import Job, gpu_and_driver, paused_jobs

# job: seconds in a turn, turns, and captures by default
JOBS = {"llama": (0.2, 4, 3), "generate": (0.05, 10, 2), "eager": (0.008, 50, 3)}
# Under `gputop run` with no capture, beside a twin that was started plainly.
UNDER_RUN = {"graphed-building": (0.01, 8), "small-graph": (0.02, 16)}
WAYS = {"--no-lines": ["--no-lines"], "default": [], "--shapes": ["--shapes"]}


def measure(name: str, job: Job, twin: Job) -> dict[str, list[float]]:
    seconds, turns, rounds = JOBS[name]
    ratio = partial(against, job, twin, seconds)
    for each in (job, twin):
        os.sched_setaffinity(each.pid, {max(os.sched_getaffinity(0))})
        step_time(each, 1)
    before = ratio(2 * turns)
    row = {"step, ms": [1000 * step_time(job, seconds)]}
    for turn in range(rounds):
        for way, flags in WAYS.items():
            if turn and way != "default":
                continue
            with traced(job, "-d", "60s", *flags):
                row.setdefault(way, []).append(ratio(turns) / before)
    settled = ratio(turns)
    row["afterwards"] = [settled / before]
    twin.order("profiler on stacks")
    row["peer"] = [settled / ratio(min(turns, int(0.3 / seconds) + 1))]
    return row


def main() -> None:
    print(gpu_and_driver())
    with (
        paused_jobs(*JOBS, *(f"{name}#twin" for name in (*JOBS, *UNDER_RUN))) as jobs,
        paused_jobs(*UNDER_RUN, prefix=["gputop", "run", "--"]) as prepared,
    ):
        for name, (seconds, turns) in UNDER_RUN.items():
            job, twin = prepared[name], jobs[f"{name}#twin"]
            for each in (job, twin):
                os.sched_setaffinity(each.pid, {max(os.sched_getaffinity(0))})
            ratio = against(job, twin, seconds, turns)
            print(
                f"{name} | step, ms {1000 * step_time(twin, seconds):.3f} | under run {ratio:.3f}"
            )
        for name in JOBS:
            row = measure(name, jobs[name], jobs[f"{name}#twin"])
            cells = (f"{key} {summary(figures)}" for key, figures in row.items())
            print(" | ".join([name, *cells]), flush=True)


if __name__ == "__main__":
    main()
