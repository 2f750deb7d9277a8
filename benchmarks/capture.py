"""The wait from the key to the timeline, on a real GPU. Run by tests/gpu/check.sh.

The peer, torch.profiler with CUDA activity only, comes last because it keeps CUPTI for good.
"""

import os
import statistics
import tempfile
import time

from tests.gpu.rig import Job, Tmux, gpu_and_driver, paused_jobs

TORCH_JOBS = ("llama", "train", "decode", "eager", "small-graph")
REPEATS = 4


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


def main() -> None:
    print(gpu_and_driver())
    print("| job | kernels | first, s | later, median | later, worst | peer, s | first / peer |")
    with tempfile.TemporaryDirectory() as data, paused_jobs(*TORCH_JOBS, "jax", "plain") as jobs:
        os.environ["XDG_DATA_HOME"] = data
        for name, job in jobs.items():
            print(measure(name, job), flush=True)


if __name__ == "__main__":
    main()
