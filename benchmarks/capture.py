"""The wait for a capture, on screen and in a shell, on a real GPU. Run by tests/gpu/check.sh.

The peer, torch.profiler with CUDA activity only, comes last because it keeps CUPTI for good.
"""

import os
import statistics
import tempfile
import time

from benchmarks.running import time_command
from tests.gpu.rig import Job, Tmux, gpu_and_driver, paused_jobs

TORCH_JOBS = ("llama", "train", "decode", "eager", "small-graph")
REPEATS = 4
SHELL_JOBS = ("train", "plain")
COPIES = 3  # of each, since only a job's first capture attaches


def waits(job: Job) -> tuple[str, float, list[float]]:
    """The kernel count, and seconds from key to timeline: with the attach, and after it."""
    with Tmux("gputop", "-p", str(job.pid)) as tmux:
        first = tmux.first_capture(job.pid)
        kernels = tmux.wait_for("Saved").partition(" kernels")[0].split()[-1]
        later = []
        for number in range(2, 2 + REPEATS):
            began = time.monotonic()
            tmux.press("c")
            tmux.wait_for(rf"\[{number}/{number}\]")
            later.append(time.monotonic() - began)
            tmux.wait_for("Saved")
    return kernels, first, later


def measure(name: str, job: Job) -> str:
    job.order("resume")
    kernels, first, later = waits(job)
    row = (
        f"| {name} | {kernels} | {first:.2f} | {statistics.median(later):.2f} | {max(later):.2f} |"
    )
    if name in TORCH_JOBS:
        peer_wait = float(job.order("profile 0.5").split()[0])
        row += f" {peer_wait:.2f} | {first / peer_wait:.2f} |"
    job.finish()
    return row


def measure_command(name: str) -> str:
    first, second = [], []
    with paused_jobs(*(f"{name}#{copy}" for copy in range(COPIES))) as jobs:
        for job in jobs.values():
            job.order("resume")
            time.sleep(1)
            command = "gputop", "capture", str(job.pid)
            first.append(time_command(command, os.environ))
            second.append(time_command(command, os.environ))
            job.finish()
    return f"| {name} | {statistics.median(first):.2f} | {statistics.median(second):.2f} |"


def main() -> None:
    print(gpu_and_driver())
    with tempfile.TemporaryDirectory() as data:
        os.environ["XDG_DATA_HOME"] = data
        print("| job | first gputop capture, s | second |")
        for name in SHELL_JOBS:
            print(measure_command(name), flush=True)
        print("| job | kernels | first, s | later, median | worst | peer, s | first / peer |")
        with paused_jobs(*TORCH_JOBS, "jax", "plain") as jobs:
            for name, job in jobs.items():
                print(measure(name, job), flush=True)


if __name__ == "__main__":
    main()
