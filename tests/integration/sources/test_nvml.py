"""The real collector against a stand-in NVML library."""

import ctypes.util
import json
import sys
import time

import pytest

LOST, NOT_SUPPORTED, UNKNOWN = 15, 3, 999


def samples(process):
    return (json.loads(line) for line in process.stdout)


def test_every_field(machine):
    job = machine.job("--flag")
    job.order("train")
    snapshot = machine.json("--once", "--window", "500ms")
    (alert,) = snapshot["gpus"][1].pop("alerts")
    assert (alert["kind"], alert["summary"]) == ("unaccounted_memory", "2.0G unaccounted")
    (origin,) = snapshot["gpus"][1].pop("other_sources")
    assert (origin["source"], len(origin["keys"])) == ("gpm", 11)
    assert snapshot["gpus"][1] == {
        "index": 1,
        "uuid": "GPU-00000000-0000-0000-0000-000000000001",
        "name": "NVIDIA Stand-in",
        "utilization_pct": 96,
        "sm_count": 132,
        "sm_active_pct": 86.1,
        "sm_occupancy_pct": 38.0,
        "tensor_active_pct": 30.8,
        "dram_active_pct": 36.0,
        "memory_used_bytes": 5 << 30,
        "memory_total_bytes": 80 << 30,
        "power_w": 643.4,
        "power_limit_w": 700.0,
        "temperature_c": 48,
        "sm_clock_mhz": 1980,
        "memory_clock_mhz": 2619,
        "error": None,
        "vendor": "nvidia",
        "pci_bus_id": "00000000:19:00.0",
        "fp16_active_pct": 4.0,
        "fp32_active_pct": 7.0,
        "fp64_active_pct": 0.5,
        "memory_busy_pct": 40,
        "encoder_pct": 11,
        "decoder_pct": 12,
        "memory_reserved_bytes": 1 << 30,
        "memory_unaccounted_bytes": 2 << 30,
        "memory_unified": False,
        "energy_j": 7200000.5,
        "fan_pct": 55,
        "memory_temperature_c": 61,
        "sm_clock_max_mhz": 2100,
        "performance_state": 0,
        "throttle_reasons": [],
        "pcie_tx_bytes_per_s": 30 << 20,
        "pcie_rx_bytes_per_s": 1200 << 20,
        "pcie_generation": 5,
        "pcie_generation_max": 5,
        "pcie_width": 16,
        "pcie_width_max": 16,
        "pcie_replays": 2,
        "nvlink_tx_bytes_per_s": 8000 << 20,
        "nvlink_rx_bytes_per_s": 9000 << 20,
        "nvlinks_active": 4,
        "nvlinks_total": 4,
        "ecc_enabled": True,
        "ecc_corrected": 3,
        "ecc_uncorrected": 0,
        "ecc_corrected_lifetime": 13,
        "ecc_uncorrected_lifetime": 1,
        "rows_remapped_corrected": 2,
        "rows_remapped_uncorrected": 1,
        "memory_repair_pending": False,
        "row_remap_failed": False,
        "compute_mode": "exclusive process",
        "persistence_mode": True,
        "display_active": False,
        "mig_enabled": False,
        "mig_instances": [],
        "notes": [],
        "source": "nvml",
    }
    (process,) = (p for p in snapshot["processes"] if p["pid"] == job.pid)
    assert (process["gpu"], process["command"]) == (1, "./job --flag")
    assert (process["gpu_memory_bytes"], process["sm_pct"]) == (3 << 30, 91)
    assert process["user"]
    assert process["cpu_pct"] >= 0
    assert 0.5 <= process["run_time_s"] < 60
    assert (snapshot["schema"], snapshot["cuda_version"], snapshot["error"]) == (1, "13.0", None)
    assert snapshot["time"] == pytest.approx(time.time(), abs=60)


def test_rates_are_null_in_a_single_sample(machine):
    machine.job()
    snapshot = machine.json("--once")
    assert snapshot["gpus"][0]["sm_active_pct"] is None
    assert snapshot["cpu_pct"] is None
    assert snapshot["processes"][0]["cpu_pct"] is None


def test_an_unsupported_call_nulls_only_its_field(machine):
    job = machine.job(listed=False)
    machine.list_process(job.pid, gpu=0, memory=2**64 - 1)
    machine.set("nvmlDeviceGetPowerUsage", NOT_SUPPORTED)
    machine.set("nvmlDeviceGetProcessUtilization", NOT_SUPPORTED)
    machine.set("gpm_missing", 5)
    machine.set("junk_name", 1)
    machine.set("utilization", 40000)
    machine.set("gpm", 0, gpu=1)
    snapshot = machine.json("--once", "--window", "300ms")
    first, second = ({k for k, value in gpu.items() if value is None} for gpu in snapshot["gpus"])
    # What a process holds is unknown, so what none holds is too.
    assert first == {"error", "power_w", "tensor_active_pct", "name", "utilization_pct"} | {
        "memory_unaccounted_bytes"
    }
    assert second == {"error"} | {
        k for k in snapshot["gpus"][1] if "active_pct" in k or "occup" in k
    }
    (process,) = (p for p in snapshot["processes"] if p["pid"] == job.pid)
    assert (process["sm_pct"], process["gpu_memory_bytes"]) == (None, None)


def test_an_old_driver_falls_back_to_older_calls(machine):
    machine.install_driver("old-nvml")
    job = machine.job()
    snapshot = machine.json("--once", "--window", "200ms")
    assert snapshot["gpus"][0]["memory_used_bytes"] == 6 << 30
    assert snapshot["gpus"][0]["sm_active_pct"] is None
    assert (job.pid, 3 << 30) in [(p["pid"], p["gpu_memory_bytes"]) for p in snapshot["processes"]]


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [("error", LOST, "lost"), ("error", UNKNOWN, "Unknown Error"), ("hang", 1, "not answering")],
)
def test_a_failed_gpu_gets_an_error_while_the_others_stay_live(machine, key, value, words):
    gputop = machine.start("--json")
    stream = samples(gputop)
    assert next(stream)["gpus"][0]["error"] is None
    machine.set(key, value)
    # Counted in samples, at the default of one a second.
    failed = next(s for _, s in zip(range(3), stream, strict=False) if s["gpus"][0]["error"])
    assert words in failed["gpus"][0]["error"]
    assert "dmesg" in failed["gpus"][0]["error"]
    assert failed["gpus"][0]["name"] == "NVIDIA Stand-in"
    assert failed["gpus"][0]["utilization_pct"] is None
    machine.set("utilization", 17, gpu=1)
    assert any(s["gpus"][1]["utilization_pct"] == 17 for s in stream)
    gputop.stdout.close()
    assert gputop.wait(20) == 0


def test_a_gpu_that_hangs_from_the_start_does_not_hold_up_exit(machine):
    machine.set("hang", 1)
    first, second = machine.json("--once")["gpus"]
    assert "not answering" in first["error"]
    assert second["utilization_pct"] == 96
    assert "not answering" in machine.run("--once").stdout


def test_a_gpu_that_answers_again_recovers(machine):
    machine.set("hang", 1)
    stream = samples(machine.start("--json", "-i", "0.2"))
    assert next(stream)["gpus"][0]["error"]
    machine.set("hang", 0)
    assert any(s["gpus"][0]["utilization_pct"] == 96 for s in stream)


@pytest.mark.parametrize(
    ("key", "value", "code", "fix"),
    [
        ("init", 9, "no_driver", "--demo"),
        ("init", 18, "driver_mismatch", "Reboot"),
        ("init", 4, "driver_error", "nvidia-smi"),
        ("count", 0, "no_gpu", "--gpus"),
    ],
)
def test_a_driver_that_does_not_work_gives_the_cause_and_the_fix(machine, key, value, code, fix):
    machine.set(key, value)
    error = machine.json(status=1)["error"]
    assert error["code"] == code
    assert fix in error["fix"]


def test_a_driver_that_hangs_as_it_starts_gives_the_cause_and_the_fix(machine):
    code = (
        "import sys; from gputop.cli.main import main; from gputop.sources import local; "
        "local._DRIVER_TIMEOUT_S = 0.2; sys.exit(main())"
    )
    machine.set("hang_init", 1)
    error = machine.json(status=1, program=[sys.executable, "-c", code])["error"]
    assert (error["code"], "dmesg" in error["fix"]) == ("driver_error", True)


@pytest.mark.skipif(ctypes.util.find_library("nvidia-ml"), reason="a real driver is installed")
def test_no_library_at_all(machine):
    del machine.environment["LD_LIBRARY_PATH"]
    result = machine.run()
    assert (result.returncode, result.stdout) == (1, "")
    assert "libnvidia-ml.so.1 is missing" in result.stderr


@pytest.mark.parametrize(("key", "value"), [("error", LOST), ("hang", 1)])
def test_a_failure_does_not_wait_for_a_long_interval(machine, key, value):
    stream = samples(machine.start("--json", "-i", "3600"))
    assert next(stream)["gpus"][0]["error"] is None
    machine.set(key, value)
    assert [bool(gpu["error"]) for gpu in next(stream)["gpus"]] == [True, False]


def test_a_gpu_lost_in_its_last_call_is_not_called_again(machine):
    machine.job()
    machine.set("nvmlDeviceGetProcessUtilization", LOST, gpu=1)
    lines = machine.run("--json", "-n", 2, "-i", "0.1").stdout.splitlines()
    assert ["lost" in json.loads(line)["gpus"][1]["error"] for line in lines] == [True, True]


def test_a_new_client_of_a_slow_collector_gets_a_fresh_sample(machine):
    machine.serve("-i", "3600")
    machine.json("--once")
    machine.set("utilization", 17)
    time.sleep(1.3)
    assert machine.json("--once")["gpus"][0]["utilization_pct"] == 17
