"""What tracing costs a job on a real GPU, beside torch.profiler. Run by tests/gpu/check.sh.

A launch-bound job's speed drifts by a tenth with the state of its core. So each job has an
untouched twin on the same core, the two take turns, and a figure is the job's step time over the
twin's, divided by that ratio before the attach. The twin is given to the peer last.
"""

import os
import statistics
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager

from tests.gpu.commands import gputop_json
from tests.gpu.rig import Job, gpu_and_driver, paused_jobs

# job: seconds in a turn, and turns
JOBS = {
    "train": (0.4, 3),
    "decode": (0.04, 16),
    "eager": (0.008, 100),
    "eager-allocating": (0.008, 100),
    "small-graph": (0.02, 8),
    "jax": (0.1, 4),
}
LIVE_S = 4.0
PEER_S = 0.4  # the peer takes many times as long again to stop


def step_time(job: Job, seconds: float, average: str = "median") -> float:
    return float(job.order(f"measure {seconds} {average}"))


def against(job: Job, twin: Job, seconds: float, turns: int, average: str = "median") -> float:
    return statistics.median(
        step_time(job, seconds, average) / step_time(twin, seconds, average) for _ in range(turns)
    )


@contextmanager
def traced(job: Job, *options: str) -> Iterator[None]:
    command = ["gputop", "capture", str(job.pid), *options]
    null, pipe = subprocess.DEVNULL, subprocess.PIPE
    job.order("resume")
    with subprocess.Popen(command, stdout=null, stderr=pipe, text=True) as gputop:
        assert any("recording" in line for line in gputop.stderr or ())
        job.order("pause")
        yield
        job.order("resume")  # CUPTI is detached only from a job that is running
        gputop.terminate()
    time.sleep(0.4)
    job.order("pause")


def measure(name: str, job: Job, twin: Job) -> dict[str, float | bool]:
    seconds, turns = JOBS[name]
    for each in (job, twin):
        os.sched_setaffinity(each.pid, {max(os.sched_getaffinity(0))})
        step_time(each, 0.5)
    before = against(job, twin, seconds, turns)
    row: dict[str, float | bool] = {"step, ms": 1000 * step_time(job, seconds)}
    if name == "train":
        with traced(job, "--live"):
            row["live"] = against(job, twin, LIVE_S, 1, "mean") / before
    with traced(job, "-d", "60s"):
        row["during"] = against(job, twin, seconds, turns) / before
    row["after"] = against(job, twin, seconds, turns) / before
    row["detached"] = not gputop_json("--once", "-p", job.pid)["processes"][0]["cupti_attached"]
    with traced(job, "-d", "60s", "--api"):
        row["during, --api"] = against(job, twin, seconds, turns) / before
    settled = against(job, twin, seconds, turns)
    row["after --api"] = settled / before
    if row["detached"]:
        gputop_json("capture", job.pid)  # of a paused job, which leaves CUPTI attached
        settled = against(job, twin, seconds, turns)
        row["left attached"] = settled / before
    if name != "jax":
        twin.order("profiler on")
        row["peer during"] = settled / against(
            job, twin, seconds, min(turns, int(PEER_S / seconds) + 1)
        )
        twin.order("profiler off")
        row["peer after"] = settled / against(job, twin, seconds, turns)
    job.finish()
    twin.finish()
    return row


def main() -> None:
    print(gpu_and_driver())
    with paused_jobs(*JOBS, *(f"{name}#twin" for name in JOBS)) as jobs:
        for name in JOBS:
            row = measure(name, jobs[name], jobs[f"{name}#twin"])
            cells = (f"{key} {v if isinstance(v, bool) else f'{v:.3f}'}" for key, v in row.items())
            print(" | ".join([name, *cells]), flush=True)


if __name__ == "__main__":
    main()
