"""What a capture costs on a real GPU: the wait for the timeline, and the job's step time.

Run by tests/gpu/check.sh. Each job is timed untouched, then under gputop, then under its peer,
torch.profiler with CUDA activity only, which must come last because it keeps CUPTI for good.
"""

import os
import statistics
import subprocess
import tempfile
import time

from tests.gpu.rig import Job, Tmux, paused_jobs

TORCH_JOBS = ("train", "decode", "eager", "small-graph")
REPEATS = 4


def step_time(job: Job, seconds: float = 2.0) -> float:
    job.order("time")
    time.sleep(seconds)
    return float(job.order("time"))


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


def step_time_during(job: Job) -> float:
    command = ["gputop", "capture", str(job.pid), "-d", "30s"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as gputop:
        assert any("recording" in line for line in gputop.stderr or ())
        seconds = step_time(job)
        gputop.terminate()
    assert subprocess.run([*command[:-1], "50ms"], capture_output=True).returncode == 0
    return seconds


def measure(name: str, job: Job) -> str:
    # A launch-bound job's speed changes by a fifth as its thread moves between cores.
    os.sched_setaffinity(job.pid, {max(os.sched_getaffinity(0))})
    job.order("resume")
    time.sleep(1)
    untouched = step_time(job) if name != "plain" else None
    kernels, first, later = waits(job)
    row = (
        f"| {name} | {kernels} | {first:.2f} | {statistics.median(later):.2f} | {max(later):.2f} |"
    )
    if untouched:
        during, after = step_time_during(job), step_time(job)
        row += f" {untouched * 1000:.2f} | {during / untouched:.2f} | {after / untouched:.2f} |"
    if untouched and name in TORCH_JOBS:
        job.order("time")
        peer_wait = float(job.order("profile 0.5").split()[0])
        peer_during, peer_after = float(job.order("time")), step_time(job)
        row += f" {peer_wait:.2f} | {first / peer_wait:.2f} |"
        row += f" {peer_during / untouched:.2f} | {peer_after / untouched:.2f} |"
    job.finish()
    return row


def main() -> None:
    gpu = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    print(subprocess.check_output(gpu, text=True), end="")
    print(
        "| job | kernels | first capture, s | later, median | later, worst | step, ms | during "
        "| after | peer's wait, s | first / peer | peer during | peer after |"
    )
    with tempfile.TemporaryDirectory() as data, paused_jobs(*TORCH_JOBS, "jax", "plain") as jobs:
        os.environ["XDG_DATA_HOME"] = data
        for name, job in jobs.items():
            print(measure(name, job), flush=True)


if __name__ == "__main__":
    main()
