"""Builds the stand-in libdcgm, and sets its state.

`gpu` is NVML's index and `field` is DCGM's id; either, left out, means all. The keys:

count N         GPUs, 2 at first, with the stand-in NVML's UUIDs in reverse order
down 1, boot N  no engine answers; a new N is a restart
watched 1       another client watches the field
value X         in DCGM's units; field 203 is utilisation
blank N         the sentinel at this distance from the type's blank
status N, age S of the sample; `now` sets the engine's clock
model N         GPUs of two models cannot share a watch
lacks 1         the field is unlisted and refused
refuse STATUS   a watch of the GPU or field fails
one_pass 1      the engine does not take turns among metric groups
instances N     MIG instances, with NVML's ids 7, 8...; the nth has the GPU's values / (n + 1)
dcgmXxx STATUS  that call fails
"""

import shutil
import subprocess

from tests.fakes.machine import CC, FAKES, FLAGS

# What each GPU gives until a value is set.
METRICS = {
    "sm_active_pct": 86.1,
    "sm_occupancy_pct": 42.0,
    "tensor_active_pct": 30.8,
    "dram_active_pct": 36.0,
    "fp64_active_pct": 1.0,
    "fp32_active_pct": 12.0,
    "fp16_active_pct": 5.0,
    "pcie_tx_bytes_per_s": 1_000_000,
    "pcie_rx_bytes_per_s": 2_000_000,
    "nvlink_tx_bytes_per_s": 30_000_000_000,
    "nvlink_rx_bytes_per_s": 40_000_000_000,
}


def uuid(gpu):
    return f"GPU-00000000-0000-0000-0000-{gpu:012x}"


def build(folder, major=4):
    library = folder / f"libdcgm.so.{major}"
    # Python loads it, and has no sanitizer's runtime.
    options = "-shared", "-fPIC", "-fno-sanitize=all", "-ldl"
    subprocess.run([*CC, *FLAGS, FAKES / "dcgm.c", *options, "-o", library], check=True)
    return library


class StandIn:
    """A libdcgm in `folder`: a copy of one that is `built`, or else a new build."""

    def __init__(self, folder, built=None, major=4):
        self.folder, self._state = folder, {}
        if built:
            shutil.copy(built, folder / f"libdcgm.so.{major}")
        else:
            build(folder, major)

    def set(self, key, number=1, gpu=-1, field=-1):
        self._state.pop((key, gpu, field), None)
        self._state[key, gpu, field] = number
        lines = (f"{k} {g} {f} {n}\n" for (k, g, f), n in self._state.items())
        (self.folder / "dcgm-next").write_text("".join(lines))
        (self.folder / "dcgm-next").replace(self.folder / "dcgm-state")

    def log(self):
        """A line for each connect, start, watch, refused, unwatch, disconnect and stop."""
        path = self.folder / "dcgm-log"
        return path.read_text().splitlines() if path.exists() else []
