"""MIG, unified memory, other vendors and DCGM, through the real collector."""

import json
import sys
from pathlib import Path

import pytest

from tests.fakes import dcgm
from tests.fakes.amdgpu import AmdSysfs
from tests.fakes.machine import wait_for

NOT_SUPPORTED, NO_PERMISSION, GIB = 3, 4, 1 << 30
RAM_BYTES = int(Path("/proc/meminfo").read_text().split()[1]) << 10


def refuse_memory(machine, status):
    for call in ("nvmlDeviceGetMemoryInfo", "nvmlDeviceGetMemoryInfo_v2"):
        machine.set(call, status)


def row_of(snapshot, pid):
    (row,) = (process for process in snapshot["processes"] if process["pid"] == pid)
    return row


def test_mig_instances_have_their_own_memory_activity_and_processes(machine):
    job = machine.job(listed=False)
    machine.set("mig", 1)
    machine.set("nvmlDeviceGetUtilizationRates", NOT_SUPPORTED)
    machine.list_process(job.pid, gpu=0, sm=0, instance=[2])
    snapshot = machine.json("--once", "--window", "200ms")
    keys = "gpu_instance", "profile", "memory_used_bytes", "memory_total_bytes", "sm_active_pct"
    assert [[each[key] for key in keys] for each in snapshot["gpus"][0]["mig_instances"]] == [
        [1, "3g.40gb", GIB, 39 * GIB, 43.1],
        [2, "3g.40gb", 2 * GIB, 39 * GIB, 28.7],
    ]
    instances = snapshot["gpus"][0]["mig_instances"]
    assert [(each["uuid"], each["sm_count"]) for each in instances] == [
        ("MIG-00000000-0000-0000-0000-000000000040", 60),
        ("MIG-00000000-0000-0000-0000-000000000080", 60),
    ]
    process = row_of(snapshot, job.pid)
    assert (process["gpu_instance"], process["sm_pct"]) == (2, None)  # and not the driver's 0
    assert "MIG" in snapshot["gpus"][0]["notes"][0]
    text = machine.run().stdout
    assert "MIG 2 3g.40gb" in text
    assert " 0:2 " in text


def test_mig_in_a_container_that_may_not_ask_the_parent(machine):
    job = machine.job(listed=False)
    machine.set("mig", 1)
    refuse_memory(machine, NO_PERMISSION)
    for version in (2, 3):
        machine.set(f"nvmlDeviceGetComputeRunningProcesses_v{version}", NO_PERMISSION)
    machine.list_process(job.pid, gpu=0, instance=[1])
    machine.set("instance_sms", 0)  # NVML refuses the call
    snapshot = machine.json("--once")
    gpu = snapshot["gpus"][0]
    assert [each["sm_count"] for each in gpu["mig_instances"]] == [None, None]
    assert (gpu["memory_used_bytes"], gpu["memory_total_bytes"]) == (3 * GIB, 78 * GIB)
    assert (gpu["error"], gpu["memory_unified"]) == (None, False)
    assert row_of(snapshot, job.pid)["gpu_memory_bytes"] == 3 * GIB


@pytest.mark.parametrize("name", [0, 2], ids=["NVML refuses", "NVML answers"])
def test_unified_memory_is_the_hosts_and_has_no_pcie(machine, name):
    machine.set("name", name)
    machine.set("width", 1)
    if not name:
        refuse_memory(machine, NOT_SUPPORTED)
    snapshot = machine.json("--once", "--window", "200ms")
    gpu = snapshot["gpus"][0]
    assert gpu["memory_unified"] is True
    assert gpu["memory_total_bytes"] == RAM_BYTES
    assert gpu["memory_used_bytes"] == snapshot["ram_used_bytes"] > 0
    assert {value for key, value in gpu.items() if key.startswith("pcie")} == {None}
    assert gpu["alerts"] == []


@pytest.mark.parametrize("nvml", [True, False])
def test_jetson_shows_what_exists_and_explains_the_rest(machine, nvml):
    load = machine.folder / "sys/devices/platform/bus@0/17000000.gpu/load"
    load.parent.mkdir(parents=True)
    load.write_text("734\n")
    machine.set("count", 1)
    machine.set("name", 3)
    machine.set("nvmlDeviceGetUtilizationRates", NOT_SUPPORTED)
    machine.set("init", 0 if nvml else 9)
    (gpu,) = machine.json("--once")["gpus"]
    assert (gpu["utilization_pct"], gpu["memory_unified"]) == (73, True)
    assert gpu["memory_total_bytes"] == RAM_BYTES
    assert any("tegrastats" in note for note in gpu["notes"])


def test_compute_graphics_and_mps_clients(machine):
    both, drawing, client = (machine.job(listed=False) for _ in range(3))
    machine.list_process(both.pid)
    for job in (both, drawing):
        machine.list_process(job.pid, memory=GIB // 2, kind="graphics")
    machine.list_process(client.pid, memory=GIB, kind="mps")
    snapshot = machine.json("--once")
    rows = [row_of(snapshot, job.pid) for job in (both, drawing, client)]
    assert [(row["type"], row["sm_pct"]) for row in rows] == [
        ("compute+graphics", 91),
        ("graphics", 0),
        ("mps", None),
    ]
    assert snapshot["gpus"][1]["memory_unaccounted_bytes"] == GIB // 2


def test_memory_is_unaccounted_when_the_driver_leaves_processes_out(machine):
    gpu = machine.json("--once")["gpus"][0]
    assert gpu["memory_unaccounted_bytes"] == 5 * GIB
    assert "GPU 0: 5.0G of memory is held by no listed process" in machine.run().stdout


def test_amd_beside_nvidia_and_alone(machine):
    job = machine.job(listed=False)
    AmdSysfs(machine.folder / "sys", cards=2).add_process(job.pid, card=1)
    snapshot = machine.json("--once")
    assert [(gpu["index"], gpu["vendor"], gpu["utilization_pct"]) for gpu in snapshot["gpus"]] == [
        (0, "nvidia", 96),
        (1, "nvidia", 96),
        (2, "amd", 87),
        (3, "amd", 86),
    ]
    assert [row_of(snapshot, job.pid)[key] for key in ("gpu", "command")] == [3, "./job"]

    machine.set("init", 9)
    snapshot = machine.json("--once")
    assert ([gpu["index"] for gpu in snapshot["gpus"]], snapshot["warnings"]) == ([0, 1], [])
    machine.set("init", 18)  # a broken driver is not hidden by the GPUs that work
    assert "different versions" in machine.json("--once")["warnings"][0]


def test_dcgm_fills_in_only_where_gpm_is_missing(machine):
    engine = dcgm.StandIn(machine.folder / "lib")
    engine.set("value", 0.5, gpu=1, field=1002)
    machine.set("gpm", 0, gpu=1)
    del machine.environment["GPUTOP_DCGM"]
    unasked = machine.json("--once")["gpus"][1]
    assert unasked["sm_active_pct"] is None
    assert "--dcgm watch" in unasked["notes"][0]

    first, second = machine.json("--once", "--window", "200ms", "--dcgm", "watch")["gpus"]
    assert (first["sm_active_pct"], first["other_sources"][0]["source"]) == (86.1, "gpm")
    assert {key: second[key] for key in dcgm.METRICS} == dcgm.METRICS | {"sm_active_pct": 50.0}
    (origin,) = second["other_sources"]
    assert (origin["source"], set(origin["keys"])) == ("dcgm", set(dcgm.METRICS))


def test_without_gpm_links_are_counted_by_nvml(machine):
    machine.set("gpm", 0)

    def read_gpu():  # a stall between reading the counter and the clock spoils one rate
        gpu = machine.json("--once", "--window", "500ms")["gpus"][0]
        return gpu["nvlink_rx_bytes_per_s"] == pytest.approx(1 << 20, rel=0.3) and gpu

    gpu = wait_for(read_gpu)
    assert (gpu["pcie_tx_bytes_per_s"], gpu["pcie_rx_bytes_per_s"]) == (512_000, 2_048_000)
    assert "turned off" in gpu["notes"][0]
    assert "--dcgm auto" in gpu["notes"][0]


def test_xids_arrive_at_once_each_once_and_also_from_a_lost_gpu(machine):
    stream = map(json.loads, machine.start("--json", "-i", "3600").stdout)
    assert not any(event["xid"] for event in next(stream)["events"])
    machine.set("xid", 31, gpu=1, item=0)
    snapshot = next(stream)
    (event,) = (event for event in snapshot["events"] if event["xid"])
    assert (event["gpu"], event["xid"], event["severity"]) == (1, 31, "warning")
    assert "page fault" in event["message"]
    assert snapshot["gpus"][1]["alerts"][0]["summary"] == "Xid 31"
    machine.set("xid", 79, gpu=1, item=1)
    machine.set("error", 15, gpu=1)
    events = []
    while "failed" not in [event["kind"] for event in events]:
        events += next(stream)["events"]
    assert [event["xid"] for event in events if event["kind"] == "xid"] == [79]


def test_health_in_words(machine):
    for key, value in (("throttle", 0x65), ("uncorrected", 2), ("pending", 1), ("width", 8)):
        machine.set(key, value)
    machine.set("used_gib", 0)
    snapshot = machine.json("--once", "-g", "0")
    (gpu,) = snapshot["gpus"]
    assert gpu["throttle_reasons"] == ["power cap", "thermal slowdown", "hardware thermal slowdown"]
    summaries = ["ECC errors", "needs a reset", "PCIe gen 5 x8", "thermal slowdown", "power cap"]
    assert [alert["summary"] for alert in gpu["alerts"]] == summaries
    assert [e["message"] for e in snapshot["events"]] == [a["message"] for a in gpu["alerts"]]


def test_the_step_that_failed_is_named(machine):
    machine.set("nvmlDeviceGetCount_v2", 999)
    assert "started, but would not count its GPUs" in machine.json(status=1)["error"]["message"]


@pytest.mark.parametrize("text", ["def nvmlInit(): pass", "raise ImportError"])
def test_another_distributions_pynvml_is_named(machine, text):
    (machine.folder / "pynvml.py").write_text(text)
    error = machine.json(status=1)["error"]
    assert error["code"] == "binding_outdated"
    assert "nvidia-ml-py" in error["fix"]


def test_the_deprecated_pynvml_distribution_prints_no_warning(machine):
    hook = (
        "import sys, warnings; from gputop.cli.main import main\n"
        "class Hook:\n"
        "    def find_spec(self, name, *_):\n"
        "        if name == 'pynvml': warnings.warn('deprecated', FutureWarning)\n"
        "sys.meta_path.insert(0, Hook()); main()"
    )
    result = machine.run("--once", program=[sys.executable, "-c", hook])
    assert ("Stand-in" in result.stdout, result.stderr) == (True, "")
