"""The everyday monitor, on real jobs."""

import ctypes
import json
import os
import shutil
import signal
import subprocess
import time
from statistics import mean

import pytest

import gputop
from gputop.sources.nvml.calls import NvmlDevice, pynvml
from gputop.sources.nvml.driver import open_driver
from gputop.sources.nvml.events import XidEventSet
from tests.gpu.rig import Job, Tmux, paused_jobs

JOBS = ("train", "eager")


def row_of(snapshot, pid):
    (row,) = (process for process in snapshot.processes if process.pid == pid)
    return row


def test_small_kernels_and_an_idle_holder_are_flagged(jobs, tmp_path):
    (tmp_path / "config").write_text("idle_after = 2")
    jobs["eager"].order("resume")
    time.sleep(1.5)
    command = ["gputop", "--json", "-n", "4", "--config", tmp_path / "config"]
    last = json.loads(subprocess.check_output(command).splitlines()[-1])
    jobs["eager"].order("pause")
    flagged = {process["pid"]: process["long_idle"] for process in last["processes"]}
    assert flagged == {jobs["train"].pid: True, jobs["eager"].pid: False}
    assert last["gpus"][0]["memory_unaccounted_bytes"] < 64 << 20
    with paused_jobs("small-graph") as small:
        small["small-graph"].order("resume")
        time.sleep(1.5)
        gpu = gputop.snapshot(window_s=1).gpus[0]
    print(gpu.utilization_pct, gpu.sm_active_pct, last["gpus"][0]["memory_unaccounted_bytes"])
    assert [alert.kind for alert in gpu.alerts] == ["idle_sms"]


def test_the_api_and_energy_against_power(jobs, tmp_path):
    job = jobs["train"]
    job.order("resume")
    time.sleep(2)
    gpus = []
    for snapshot in gputop.watch(0.5):
        gpus.append((snapshot.time, snapshot.gpus[0]))
        if len({gpu.energy_j for _, gpu in gpus}) == 2:
            break
    profile = gputop.capture(job.pid, output=tmp_path / "step.json.gz")
    job.order("pause")
    (began, first), (ended, last) = gpus[0], gpus[-1]
    watts, drawn = (
        (last.energy_j - first.energy_j) / (ended - began),
        mean(g.power_w for _, g in gpus),
    )
    print(f"energy gives {watts:.0f} W, power {drawn:.0f} W", last, snapshot)
    assert watts == pytest.approx(drawn, rel=0.08)
    assert {alert.kind for _, gpu in gpus for alert in gpu.alerts} <= {"power_cap"}
    assert gputop.load(profile.file).report.kernel_count == profile.report.kernel_count > 1000


def test_the_drivers_events_are_queued(jobs):
    """With changes of clock: an Xid error would take a fault on the GPU."""
    open_driver()
    device = NvmlDevice(pynvml.nvmlDeviceGetHandleByIndex(0))
    xids, clocks = XidEventSet(device), XidEventSet(device, 0x10)
    jobs["train"].order("resume")
    time.sleep(2)
    jobs["train"].order("pause")
    assert (xids.is_registered, xids.take()) == (True, None)
    assert clocks.take() is not None
    xids.close()
    clocks.close()


def test_a_client_that_joins_sees_the_past_then_reads_and_signals_a_job(tmp_path):
    socket = str(tmp_path / "socket")
    with (
        subprocess.Popen(["gputop", "serve", "--socket", socket, "-i", "0.2"]) as server,
        paused_jobs("plain", prefix=("env", "HF_TOKEN=hidden", "SLURM_JOB_ID=81234")) as started,
    ):
        try:
            job = started["plain"]
            job.order("resume")
            time.sleep(3)
            job.order("pause")
            time.sleep(2)
            with Tmux("gputop", "--socket", socket, "-i", "0.2", "-p", str(job.pid)) as tmux:
                tmux.wait_for("81234")
                tmux.press("Enter")
                print(tmux.wait_for(r"SM 0% .*peak (9\d|100)%", 3))
                tmux.press("e", "/", "H", "F", "Enter")
                tmux.wait_for(r"HF_TOKEN=\*{8}")
                tmux.press("K")
                tmux.wait_for("Send a signal")
                tmux.press("y")
                assert job.process.wait(20) == -signal.SIGTERM
        finally:
            server.terminate()


def test_a_graphics_client():
    try:
        ctypes.CDLL("libEGL.so.1")
    except OSError:
        pytest.skip("needs libEGL")
    job = Job("graphics")
    with job.process:
        assert job.answer() == "started"
        print(row := row_of(gputop.snapshot(), job.pid))
    assert row.type == "graphics"


def test_an_mps_client(tmp_path):
    if not (control := shutil.which("nvidia-cuda-mps-control")):
        pytest.skip("needs MPS")
    # Only a job that is given this folder uses the daemon.
    variables = {"CUDA_MPS_PIPE_DIRECTORY": str(tmp_path), "CUDA_MPS_LOG_DIRECTORY": str(tmp_path)}
    subprocess.run([control, "-d"], env=os.environ | variables, check=True, timeout=30)
    try:
        with paused_jobs("plain", prefix=("env", *map("=".join, variables.items()))) as started:
            job = started["plain"]
            job.order("resume")
            time.sleep(2)
            snapshot = gputop.snapshot(window_s=1)
            print(
                subprocess.check_output(["nvidia-smi"], text=True),
                *snapshot.processes,
                snapshot.gpus[0],
                sep="\n",
            )
            job.finish()
    finally:
        subprocess.run([control], input=b"quit\n", env=os.environ | variables, timeout=30)
    row = row_of(snapshot, job.pid)
    assert (row.type, row.long_idle) in (("mps", None), ("mps", False))
    assert row.gpu_memory_bytes > 100 << 20
    assert row.sm_pct != 0
