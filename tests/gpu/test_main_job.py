"""Press c on a running job, in tmux, and read its kernels."""

import gzip
import json
import re
import subprocess
import time
from pathlib import Path

import pytest

from tests.gpu.rig import Tmux

JOBS = ("train", "decode", "jax", "plain")


def test_a_training_job_shows_as_busy(jobs):
    job = jobs["train"]
    job.order("resume")
    time.sleep(2)
    snapshot = json.loads(subprocess.check_output(["gputop", "--json", "-1", "--window", "1s"]))
    job.order("pause")
    gpu = snapshot["gpus"][0]
    if re.search("[HB][12]00", gpu["name"]):
        assert 0 < gpu["tensor_active_pct"] < gpu["sm_active_pct"] <= 100
    (process,) = (p for p in snapshot["processes"] if p["pid"] == job.pid)
    assert process["command"].endswith("train.py")
    assert process["sm_pct"] > 50
    assert process["cpu_pct"] > 20


@pytest.mark.parametrize(
    ("name", "kernels"),
    [
        ("train", "nvjet|gemm"),
        ("decode", "nvjet|gemm|gemv"),
        ("jax", "gemm|fusion|nvjet"),
        ("plain", "diffuse"),
    ],
)
def test_c_shows_named_kernels_and_the_job_carries_on(jobs, tmp_path, name, kernels):
    job = jobs[name]
    job.order("resume")
    with Tmux("gputop", "-p", str(job.pid)) as tmux:
        tmux.first_capture(job.pid)
        print(tmux.wait_for("Saved"))
        tmux.press("2")
        screen = tmux.wait_for(kernels)
    (file,) = Path(tmp_path, "data/gputop/captures").iterdir()
    saved = json.loads(gzip.decompress(file.read_bytes()))
    events = [event for event in saved["traceEvents"] if event.get("cat") == "kernel"]
    assert f"{len(events):,} kernels" in screen
    assert not [event["name"] for event in events if event["name"].startswith(("_Z", "("))]
    assert saved["gputop"]["capture"]["devices"][0]["gpu"] is not None
    if name == "decode":
        assert all(event["args"]["graph id"] for event in events)
    if name != "plain":  # one stream, so kernels cannot add up to more than their span
        span = events[-1]["ts"] + events[-1]["dur"] - events[0]["ts"]
        assert sum(event["dur"] for event in events) < span
    job.order("steps 10")
    job.finish()
