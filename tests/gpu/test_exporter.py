"""A scrape beside nvidia-smi, under a real job."""

import subprocess
import time

import pytest

from tests.gpu.rig import paused_jobs
from tests.support.scraping import free_port, scrape

# nvidia-smi's name: dcgm-exporter's, and how far apart two readings may be
FIGURES = {
    "utilization.gpu": ("GPU_UTIL", 10),
    "memory.used": ("FB_USED", 4),
    "memory.free": ("FB_FREE", 4),
    "memory.total": ("FB_TOTAL", 1),
    "temperature.gpu": ("GPU_TEMP", 5),
    "power.draw": ("POWER_USAGE", 60),
    "enforced.power.limit": ("ENFORCED_POWER_LIMIT", 1),
    "clocks.sm": ("SM_CLOCK", 200),
    "clocks.mem": ("MEM_CLOCK", 1),
}
LABELS = {
    "uuid": "UUID",
    "name": "modelName",
    "pci.bus_id": "pci_bus_id",
    "driver_version": "DCGM_FI_DRIVER_VERSION",
}


def nvidia_smi(*names):
    query = f"--query-gpu={','.join(names)}", "--format=csv,noheader,nounits", "--id=0"
    row = subprocess.check_output(["nvidia-smi", *query], text=True).strip()
    return dict(zip(names, row.split(", "), strict=True))


def test_a_scrape_agrees_with_nvidia_smi_and_names_the_job(tmp_path):
    (tmp_path / "config").write_text("idle_after = 1")
    port = free_port()
    command = ["gputop", "serve", "--socket", tmp_path / "socket", "--config", tmp_path / "config"]
    with subprocess.Popen([*command, "-i", "0.2", "--prometheus", f"127.0.0.1:{port}"]) as server:
        try:
            with paused_jobs("plain", prefix=("env", "SLURM_JOB_ID=81234")) as started:
                started["plain"].order("resume")
                time.sleep(4)
                busy, smi = scrape(port), nvidia_smi(*FIGURES, *LABELS)
                started["plain"].order("pause")
                time.sleep(4)
                idle = scrape(port)
        finally:
            server.terminate()
    print(smi, *(line for line in busy.text.splitlines() if line[0] != "#"), sep="\n")
    labels = {label: smi[name] for name, label in LABELS.items()} | {"hpc_job": "81234"}
    for name, (theirs, margin) in FIGURES.items():
        expected = [pytest.approx(float(smi[name]), abs=margin)]
        assert busy.values(f"DCGM_FI_DEV_{theirs}", **labels) == expected, name
    job = {"kind": "slurm", "name": "81234", "gpu": 0}
    held = float(smi["memory.used"]) * 2**20
    assert busy.values("gputop_job_gpu_memory_bytes", **job) == [pytest.approx(held, abs=64 << 20)]
    assert busy.values("gputop_job_gpu_utilization_ratio", **job)[0] > 0.5
    assert busy.values("gputop_gpu_xid_errors_total", gpu=0) == [0, 0, 0]
    before, after = (page.values("gputop_gpu_held_idle_seconds", gpu=0)[0] for page in (busy, idle))
    assert before == 0 < after
    assert "./heat" not in busy.text
