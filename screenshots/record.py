"""Records real jobs on a real GPU: the screens behind the pictures, and the demo.

Run by tests/gpu/check.sh, which names a folder for the results and a part. `screens`,
`kineto-screens`, `counter-screens`, `why-screens` and `walk` fill screenshots/screens, and
`recording` replaces the data files in collector/gputop/service/server/demo.
"""

import gzip
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import msgspec

from screenshots.keeping import keep
from screenshots.walk import record_walk
from tests.gpu.rig import Job, Tmux, late_rank_job, paused_jobs
from tests.support.paths import DATA

# The jobs take turns, because sharing a GPU would chop up their kernels.
DEMO_TURNS = {"train": 20, "decode": 10, "eager": 10}


def record_demo(jobs: dict[str, Job], folder: Path) -> None:
    pids = ",".join(str(jobs[name].pid) for name in DEMO_TURNS)
    command = [
        "gputop",
        "--json",
        "--window",
        "1s",
        "-p",
        pids,
        "-n",
        str(sum(DEMO_TURNS.values())),
    ]
    jobs["train"].order("resume")
    time.sleep(1)
    with tempfile.TemporaryFile() as lines, subprocess.Popen(command, stdout=lines) as monitor:
        for name, seconds in DEMO_TURNS.items():
            job, end = jobs[name], time.monotonic() + seconds
            job.order("resume")
            time.sleep(2)
            capture = ["gputop", "capture", str(job.pid), "-o", str(folder / f"{job.pid}.json.gz")]
            subprocess.run(capture, check=True)
            time.sleep(max(0, end - time.monotonic()))
            job.order("pause")
        monitor.wait()
        lines.seek(0)
        # The jobs' ancestors are only whatever ran this script.
        snapshots = [msgspec.json.decode(line) | {"ancestors": []} for line in lines]
    text = msgspec.json.Encoder().encode_lines(snapshots)
    (folder / "snapshots.jsonl.gz").write_bytes(gzip.compress(text, mtime=0))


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


def view_finding(folder: Path) -> None:
    """A finding in a saved capture of a real job. It needs no GPU."""
    view = "gputop", "view", "llama_with_eager_attention.json.gz"
    with Tmux("env", "-C", str(DATA / "faults"), *view, columns=120, rows=28) as tmux:
        tmux.wait_for("could save")
        tmux.press("4", "Home")
        keep(tmux, folder, "findings")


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


def record_lines(home: str, folder: Path) -> None:
    """One training job's capture by line, and another's as a flame graph."""
    with paused_jobs("item", "llama") as jobs:
        for name, job in jobs.items():
            job.order("resume")
            capture = ["gputop", "capture", str(job.pid), "-o", f"{home}/{name}.json.gz"]
            subprocess.run(capture, check=True)
            job.finish()
    view_lines(home, folder)


def view_lines(home: str, folder: Path) -> None:
    views = {"lines": ("item", "8"), "flame": ("llama", "9", *["Down"] * 4, "z")}
    for screen, (name, *keys) in views.items():
        with Tmux("env", "-C", home, "gputop", "view", f"{name}.json.gz", rows=40) as tmux:
            tmux.wait_for("8 Lines")
            tmux.press(*keys)
            keep(tmux, folder, screen)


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
        tmux.press("g")  # to the launch, among its operators
        keep(tmux, folder, "kineto")
        tmux.resize(80, 24)
        keep(tmux, folder, "kineto-80x24")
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
        keep(tmux, folder, "counters-question")
        tmux.press("f")
        tmux.wait_for("job held")
        tmux.press("z")
        keep(tmux, folder, "counters")
        tmux.resize(80, 24)
        tmux.press("z")
        keep(tmux, folder, "counters-80x24")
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
            tmux.wait_for("CUPTI stays")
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
            if part == "recording":
                record_demo(jobs, folder)
            else:
                record_screens(tmux, jobs, folder)
            for job in jobs.values():
                job.finish()
        if part == "screens":
            record_ranks(home, folder)
            record_faults(home, folder)
            record_lines(home, folder)


if __name__ == "__main__":
    record(sys.argv[2], Path(*sys.argv[1:]))
