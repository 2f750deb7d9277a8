"""Press c on a running job, in tmux, and read its kernels."""

import gzip
import json
import re
import subprocess
import time
from pathlib import Path
from statistics import mean

import pytest

from tests.gpu.rig import Tmux

JOBS = ("train", "decode", "jax", "plain")


def test_figures_agree_with_nvidia_smi(jobs):
    def smi(query):
        command = ["nvidia-smi", "-i", "0", query, "--format=csv,noheader,nounits"]
        lines = subprocess.check_output(command, text=True).splitlines()
        return [[float(value) for value in line.split(",")] for line in lines]

    job = jobs["train"]
    job.order("resume")
    time.sleep(3)
    fields = "memory.used,memory.total,power.draw,power.limit,utilization.gpu,temperature.gpu"
    command = ["gputop", "--json", "-n", "8", "-i", "0.5", "--window", "1s"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as gputop:
        pairs = [(json.loads(line), smi(f"--query-gpu={fields}")[0]) for line in gputop.stdout]
    held = dict(smi("--query-compute-apps=pid,used_memory"))
    job.order("pause")
    snapshot = pairs[-1][0]
    gpu = {
        key: mean(ours["gpus"][0][key] for ours, _ in pairs)
        if isinstance(value, int | float)
        else value
        for key, value in snapshot["gpus"][0].items()
    }
    theirs = [mean(column) for column in zip(*(row for _, row in pairs), strict=True)]
    used, total, power, limit, busy, degrees = theirs
    print(f"\nMeans of 8. nvidia-smi {fields}: {theirs}\ngputop: {gpu}")
    assert gpu["memory_used_bytes"] / 2**20 == pytest.approx(used, abs=1)
    assert gpu["memory_total_bytes"] / 2**20 == pytest.approx(total, abs=1)
    assert gpu["power_w"] == pytest.approx(power, rel=0.03)
    assert gpu["power_limit_w"] == limit
    assert gpu["utilization_pct"] == pytest.approx(busy, abs=3)
    assert gpu["temperature_c"] == pytest.approx(degrees, abs=3)
    if re.search("[HB][12]00", gpu["name"]):
        assert 0 < gpu["tensor_active_pct"] < gpu["sm_active_pct"] <= 100
    (process,) = (p for p in snapshot["processes"] if p["pid"] == job.pid)
    print(process)
    assert process["command"].endswith("train.py")
    assert process["sm_pct"] > 50
    assert process["cpu_pct"] > 20
    assert process["gpu_memory_bytes"] / 2**20 == pytest.approx(held[job.pid], abs=1)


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
        screen = tmux.wait_for("Saved")
    print(screen)
    assert re.search(kernels, screen)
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
