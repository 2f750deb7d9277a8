"""What tracing costs a job on a real GPU, beside torch.profiler. Run by tests/gpu/check.sh.

A launch-bound job's speed drifts by a tenth with the state of its core. So each job has an
untouched twin on the same core, the two take turns, and a figure is the job's step time over the
twin's, divided by that ratio before the attach. The twin is given to the peers last.
"""

import os
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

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
LAUNCH_BOUND = ("eager", "eager-allocating")
REPEATED, ROUNDS = (*LAUNCH_BOUND, "decode"), 5  # the figures that vary most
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


def build_bare_cupti(folder: str) -> str:
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")).resolve()
    headers, libraries = (next(toolkit.rglob(name)).parent for name in ("cupti.h", "libcupti.so"))
    source, library = Path(__file__).with_name("bare_cupti.c"), f"{folder}/bare_cupti.so"
    flags = f"-I{headers}", f"-L{libraries}", "-lcupti", "-Xcompiler=-fPIC,-Wall,-Werror"
    subprocess.run(["nvcc", "-shared", "-O2", source, "-o", library, *flags], check=True)
    return library


def summary(figures: list[float]) -> str:
    spread = f" ({min(figures):.3f} to {max(figures):.3f})" if len(figures) > 1 else ""
    return f"{statistics.median(figures):.3f}{spread}"


def measure(name: str, job: Job, twin: Job, bare_cupti: str) -> dict[str, list[float]]:
    seconds, turns = JOBS[name]
    rounds = ROUNDS if name in REPEATED else 1
    ratio = partial(against, job, twin, seconds)
    for each in (job, twin):
        os.sched_setaffinity(each.pid, {max(os.sched_getaffinity(0))})
        step_time(each, 0.5)
    before = ratio(turns * min(rounds, 3))
    row = defaultdict(list, {"step, ms": [1000 * step_time(job, seconds)]})
    if name == "train":
        with traced(job, "--live"):
            row["live"].append(against(job, twin, LIVE_S, 1, "mean") / before)
    for _ in range(rounds):
        with traced(job, "-d", "60s", "--no-lines"):
            row["during"].append(ratio(turns) / before)
        attached = gputop_json("--once", "-p", job.pid)["processes"][0]["cupti_attached"]
        row["left attached" if attached else "detached"].append(ratio(turns) / before)
    with traced(job, "-d", "60s", "--no-lines", "--api"):
        row["during, --api"].append(ratio(turns) / before)
    settled = ratio(turns)
    row["after --api"].append(settled / before)
    for _ in range(3 * (name in LAUNCH_BOUND)):
        assert twin.order(f"call {bare_cupti} start") == "0"
        row["bare CUPTI during"].append(settled / ratio(turns))
        assert twin.order(f"call {bare_cupti} stop") == "0"
    if not attached:
        gputop_json("capture", job.pid)  # of a paused job, which leaves CUPTI attached
        settled = ratio(turns)
        row["left attached"].append(settled / before)
    for _ in range({"jax": 0, "decode": ROUNDS}.get(name, 1)):
        twin.order("profiler on")
        row["peer during"].append(settled / ratio(min(turns, int(PEER_S / seconds) + 1)))
        twin.order("profiler off")
        row["peer after"].append(settled / ratio(turns))
    job.finish()
    twin.finish()
    return row


def main() -> None:
    print(gpu_and_driver())
    with (
        paused_jobs(*JOBS, *(f"{name}#twin" for name in JOBS)) as jobs,
        tempfile.TemporaryDirectory() as folder,
    ):
        bare_cupti = build_bare_cupti(folder)
        for name in JOBS:
            row = measure(name, jobs[name], jobs[f"{name}#twin"], bare_cupti)
            cells = (f"{key} {summary(figures)}" for key, figures in row.items())
            print(" | ".join([name, *cells]), flush=True)


if __name__ == "__main__":
    main()
