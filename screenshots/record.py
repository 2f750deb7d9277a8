"""Records the screens of real jobs on a real GPU.

Run by tests/gpu/check.sh, which names a folder for the results and a part. `kineto-screens`,
`counter-screens` and `why-screens` are pictures of the manual. `screens` and `walk` are for looking
over a change.
"""

import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from screenshots.keeping import keep
from screenshots.walk import record_walk
from tests.gpu.rig import Job, Tmux, late_rank_job, paused_jobs


def record_ranks(home: str, folder: Path) -> None:
    """Two processes under `gputop run`, with their calls and NVTX ranges."""
    prefix = "gputop", "run", "--"
    with (
        paused_jobs("ranges#0", "ranges#1", prefix=prefix) as jobs,
        Tmux(f"HOME={home}", "gputop", "--api", columns=120, rows=40) as tmux,
    ):
        for job in jobs.values():
            job.order("resume")
            tmux.wait_for(rf" {job.pid} ")
        time.sleep(1)
        tmux.press("a", "c")
        tmux.wait_for("Attach to")
        tmux.press("y")
        tmux.wait_for("Saved")
        tmux.press("-", "-")
        keep(tmux, folder, "ranks")
        tmux.press("Escape")
        first, second = jobs.values()
        second.order("pause")
        first.send("stall 5")
        time.sleep(0.5)
        tmux.press("Escape")
        time.sleep(0.5)
        tmux.press("c")
        tmux.wait_for("No kernel finished")
        keep(tmux, folder, "stuck")
        first.answer()
        for job in jobs.values():
            job.finish()


def record_faults(home: str, folder: Path) -> None:
    """A finding in a trace from torch.profiler."""
    with paused_jobs("item") as jobs:
        jobs["item"].order(f"kineto 8 {home}/trace.json")
        jobs["item"].finish()
    with Tmux("env", "-C", home, "gputop", "view", "trace.json", columns=120, rows=40) as tmux:
        tmux.wait_for("could save")
        tmux.press("4", "Enter")
        keep(tmux, folder, "view")
        tmux.press("6")
        keep(tmux, folder, "time")


def record_kineto(home: str, folder: Path) -> None:
    with (
        paused_jobs("train", prefix=("gputop", "run", "--kineto", "--")) as jobs,
        Tmux(f"HOME={home}", "gputop", columns=120, rows=40) as tmux,
    ):
        jobs["train"].order("resume")
        tmux.wait_for(r"\[Kineto\]")
        time.sleep(4)
        tmux.press("c")
        tmux.wait_for("through PyTorch")
        tmux.press("y")
        tmux.wait_for("Saved")
        tmux.press("2", "Home", "g")  # to the launch, among its operators
        keep(tmux, folder, "kineto")
        jobs["train"].finish()


def record_counters(home: str, folder: Path) -> None:
    with (
        paused_jobs("train") as jobs,
        Tmux(f"HOME={home}", "gputop", columns=120, rows=40) as tmux,
    ):
        jobs["train"].order("resume")
        tmux.wait_for(rf"▸ +{jobs['train'].pid} ")
        time.sleep(2)
        tmux.press("C")
        tmux.wait_for("read counters")
        tmux.press("f")
        tmux.wait_for("job held")
        tmux.press("z")
        keep(tmux, folder, "counters")
        jobs["train"].finish()


def record_why(home: str, folder: Path) -> None:
    """Two ranks of NCCL, of which one comes late."""
    with Tmux(f"HOME={home}", "gputop", columns=80, rows=24) as tmux, late_rank_job() as launcher:
        assert launcher.stdout and "stalled\n" in launcher.stdout
        time.sleep(1.5)
        tmux.press("w")
        tmux.wait_for("HUNG")
        keep(tmux, folder, "why")


def record_screens(tmux: Tmux, jobs: dict[str, Job], folder: Path) -> None:
    kept = partial(keep, tmux, folder)
    for row, name in enumerate(jobs):
        job = jobs[name]
        job.order("resume")
        time.sleep(2.5)
        tmux.press("Escape")
        time.sleep(0.3)
        tmux.press("Home", *["Down"] * row)
        tmux.wait_for(rf"▸ +{job.pid} ")
        if name == "train":
            time.sleep(25)  # for the charts to fill
            kept("monitor")
        tmux.press("c")
        tmux.wait_for("Attach to process")
        if name == "train":
            kept("question")
        tmux.press("y")
        tmux.wait_for(rf"(?s)Timeline +{job.pid} .*Saved")
        kept(name)
        if name == "train":
            tmux.resize(80, 24)
            kept("train-80x24")
            tmux.resize(200, 60)
            kept("train-200x60")
            tmux.resize(120, 40)
        if name == "decode":
            tmux.press("l")
            tmux.wait_for("in the last 3 s")
            kept("live")
            tmux.press("l")
            tmux.wait_for("tracer stays")
            time.sleep(2)  # for the notice to go
        job.order("pause")
    jobs["train"].order("resume")
    time.sleep(5)
    tmux.press("Escape")
    time.sleep(0.3)
    tmux.press("BTab", "Enter", "Down")
    kept("gpu")
    tmux.press("E")
    kept("events")
    jobs["train"].order("pause")


def record(part: str, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as home:
        alone = {
            "kineto-screens": record_kineto,
            "counter-screens": record_counters,
            "why-screens": record_why,
            "walk": record_walk,
        }
        if part in alone:
            alone[part](home, folder)
            return
        with (
            paused_jobs("train", "decode", "eager", "jax", "plain") as jobs,
            Tmux(f"HOME={home}", "gputop", columns=120, rows=40) as tmux,
        ):
            record_screens(tmux, jobs, folder)
            for job in jobs.values():
                job.finish()
        record_ranks(home, folder)
        record_faults(home, folder)


if __name__ == "__main__":
    record(sys.argv[2], Path(*sys.argv[1:]))
