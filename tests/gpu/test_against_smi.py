"""Every figure that `nvidia-smi -q` also reports."""

import json
import re
import subprocess
import time
from statistics import mean
from xml.etree import ElementTree

import pytest

from gputop.model.gpu import Gpu
from gputop.sources.nvml.calls import NvmlDevice, pynvml
from gputop.sources.nvml.driver import open_driver
from gputop.sources.nvml.slow import LinkTrafficReader
from tests.gpu.rig import Job

JOBS = ("train",)
MIB = 1 << 20
LINK = "pci/pci_gpu_link_info"
# key: where nvidia-smi has it, its unit in ours, and how far two means may lie apart
NUMBERS = {
    "utilization_pct": ("utilization/gpu_util", 1, 3),
    "memory_busy_pct": ("utilization/memory_util", 1, 3),
    "encoder_pct": ("utilization/encoder_util", 1, 0),
    "decoder_pct": ("utilization/decoder_util", 1, 0),
    "memory_used_bytes": ("fb_memory_usage/used", MIB, MIB),
    "memory_total_bytes": ("fb_memory_usage/total", MIB, MIB),
    "memory_reserved_bytes": ("fb_memory_usage/reserved", MIB, MIB),
    "power_w": ("gpu_power_readings/average_power_draw", 1, 10),
    "power_limit_w": ("gpu_power_readings/current_power_limit", 1, 0),
    "temperature_c": ("temperature/gpu_temp", 1, 2),
    "memory_temperature_c": ("temperature/memory_temp", 1, 2),
    "fan_pct": ("fan_speed", 1, 3),
    "sm_clock_mhz": ("clocks/sm_clock", 1, 60),
    "memory_clock_mhz": ("clocks/mem_clock", 1, 0),
    "sm_clock_max_mhz": ("max_clocks/sm_clock", 1, 0),
    "performance_state": ("performance_state", 1, 0),
    "pcie_generation": (f"{LINK}/pcie_gen/current_link_gen", 1, 0),
    "pcie_generation_max": (f"{LINK}/pcie_gen/max_link_gen", 1, 0),
    "pcie_width": (f"{LINK}/link_widths/current_link_width", 1, 0),
    "pcie_width_max": (f"{LINK}/link_widths/max_link_width", 1, 0),
    "pcie_replays": ("pci/replay_counter", 1, 0),
    "ecc_corrected": ("ecc_errors/volatile/*_correctable", 1, 0),
    "ecc_uncorrected": ("ecc_errors/volatile/*_uncorrectable", 1, 0),
    "ecc_corrected_lifetime": ("ecc_errors/aggregate/*_correctable", 1, 0),
    "ecc_uncorrected_lifetime": ("ecc_errors/aggregate/*_uncorrectable", 1, 0),
    "rows_remapped_corrected": ("remapped_rows/remapped_row_corr", 1, 0),
    "rows_remapped_uncorrected": ("remapped_rows/remapped_row_unc", 1, 0),
}
WORDS = {
    "name": "product_name",
    "uuid": "uuid",
    "pci_bus_id": "pci/pci_bus_id",
    "compute_mode": "compute_mode",
    "persistence_mode": "persistence_mode",
    "display_active": "display_active",
    "mig_enabled": "mig_mode/current_mig",
    "ecc_enabled": "ecc_mode/current_ecc",
    "memory_repair_pending": "remapped_rows/remapped_row_pending",
    "row_remap_failed": "remapped_rows/remapped_row_failure",
}
FLAGS = {"Enabled": True, "Yes": True, "Disabled": False, "No": False, "N/A": None}
TRAFFIC = {"pcie_rx_bytes_per_s": "pci/rx_util", "pcie_tx_bytes_per_s": "pci/tx_util"}
NOT_IN_SMI = (
    r"index|vendor|error|sm_count|energy_j|memory_un.*|nvlink.*|.*_active_pct|sm_occupancy_pct"
    r"|alerts|notes|source|other_sources"
)


def smi():
    return ElementTree.fromstring(subprocess.check_output(["nvidia-smi", "-q", "-x", "-i", "0"]))


def number(report, path):
    """After a `*`, the sum of the counters whose names hold the rest."""
    parent, star, part = path.partition("/*")
    found = report.find(f"gpu/{parent}")
    texts = [each.text for each in found if part in each.tag] if star else [found.text]
    values = [float(match[0]) for text in texts if (match := re.search(r"[\d.]+", text))]
    return sum(values) if values else None


def pairs(count):
    command = ["gputop", "--json", "-n", str(count), "-i", "0.6", "--window", "600ms"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as gputop:
        for line in gputop.stdout:
            yield json.loads(line), smi()


def test_no_figure_is_left_out():
    compared = {*NUMBERS, *WORDS, *TRAFFIC, "throttle_reasons", "mig_instances"}
    rest = [key for key in Gpu.__struct_fields__ if key not in compared]
    assert [key for key in rest if not re.fullmatch(NOT_IN_SMI, key)] == []


@pytest.mark.parametrize("order", ["pause", "resume"], ids=["idle", "training"])
def test_every_figure_agrees(jobs, order):
    job = jobs["train"]
    job.order(order)
    time.sleep(3)
    taken = list(pairs(8))
    job.order("pause")
    snapshot, report = taken[-1]
    gpu, wrong = snapshot["gpus"][0], []
    for key, (path, unit, leeway) in NUMBERS.items():
        ours = gpu[key] and mean(each["gpus"][0][key] for each, _ in taken)
        theirs = number(report, path) and unit * mean(number(each, path) for _, each in taken)
        print(f"{key:<28}{ours!s:<22}{theirs}")
        if ours != (theirs if theirs is None else pytest.approx(theirs, abs=leeway)):
            wrong.append(key)
    for key, path in WORDS.items():
        theirs = FLAGS.get(text := report.findtext(f"gpu/{path}"), text)
        print(f"{key:<28}{gpu[key]!s:<22}{text}")
        if gpu[key] != (theirs.lower().replace("_", " ") if key == "compute_mode" else theirs):
            wrong.append(key)
    assert wrong == []
    versions = ("driver_version", "cuda_version")
    assert [snapshot[key] for key in versions] == [report.findtext(key) for key in versions]
    assert len(gpu["mig_instances"]) == len(report.findall("gpu/mig_devices/mig_device"))

    # The power cap comes and goes within a second, so the two need not see it at once.
    ours = [each["gpus"][0]["throttle_reasons"] for each, _ in taken]
    theirs = [
        [
            reason.tag[20:]
            for reason in each.find("gpu/clocks_event_reasons")
            if reason.text == "Active"
        ]
        for _, each in taken
    ]
    print("throttle_reasons", ours, theirs)
    assert set().union(*ours) <= {"power cap"}
    assert set().union(*theirs) <= {"sw_power_cap", "gpu_idle"}
    assert abs(ours.count(["power cap"]) - theirs.count(["sw_power_cap"])) <= 4

    listed = {
        int(each.findtext("pid")): (each.findtext("type"), int(each.findtext("used_memory")[:-4]))
        for each in report.findall("gpu/processes/process_info")
    }
    rows = {
        p["pid"]: (p["type"][0].upper(), p["gpu_memory_bytes"] // MIB)
        for p in snapshot["processes"]
    }
    print("processes", rows, listed)
    assert rows == listed
    assert job.pid in rows


def test_pcie_traffic_agrees():
    """GPM leaves out some of the link's own overhead, which is all that flows against a copy."""
    open_driver()
    device, job = NvmlDevice(pynvml.nvmlDeviceGetHandleByIndex(0)), Job("copies")
    wrong = []
    try:
        for way, carrying in (("in", ["rx"]), ("out", ["tx"]), ("both", ["rx", "tx"])):
            assert job.order(way) == "started"
            # In turns, since a link's speed drifts and two of the three count for only 20 ms.
            taken = [(*pair, LinkTrafficReader(device).read(nvlink=False)) for pair in pairs(15)]
            for key, path in TRAFFIC.items():
                samples = {
                    "GPM": [each["gpus"][0][key] for each, _, _ in taken],
                    "NVML": [each[key] for _, _, each in taken],
                    "nvidia-smi": [1024 * number(each, path) for _, each, _ in taken],
                }
                for source, rates in samples.items():
                    listed = " ".join(f"{rate / 1e9:.1f}" for rate in rates)
                    print(f"{way} {key} {source}: mean {mean(rates):.3g}, GB/s {listed}")
                ours, counted, theirs = map(mean, samples.values())
                if counted != pytest.approx(theirs, rel=0.15, abs=5e6):  # an idle link varies
                    wrong.append((way, key, "NVML"))
                if key[5:7] in carrying and ours != pytest.approx(theirs, rel=0.15):
                    wrong.append((way, key, "GPM"))
    finally:
        job.process.kill()
        job.process.wait()
    assert wrong == []
