"""Figures that are slow to ask for, or slow to change."""

import math
import time
from typing import Any

from gputop.sources.nvml.calls import NvmlDevice, valid_percent

GpuFields = dict[str, Any]

STATE_PERIOD_S = 10.0
TRAFFIC_PERIOD_S = 5.0
_COMPUTE_MODES = ("default", "exclusive thread", "prohibited", "exclusive process")
_MAX_NVLINKS = 36
_NVLINK_KIB_FIELDS = {"nvlink_tx_bytes_per_s": 138, "nvlink_rx_bytes_per_s": 139}
_ALL_LINKS = 0xFFFFFFFF
_64_CORE_CAPABILITIES = {
    (6, 0),
    (7, 0),
    (7, 2),
    (7, 5),
    (8, 0),
}  # compute capabilities with 64 cores an SM


def _optional_bool(value: int | None) -> bool | None:
    return None if value is None else bool(value)


def _sm_count(cores: int | None, capability: tuple[int, int] | None) -> int | None:
    """NVML counts only cores."""
    if not cores or not capability or capability[0] < 5:
        return None
    count, rest = divmod(cores, 64 if capability in _64_CORE_CAPABILITIES else 128)
    return None if rest else count


def read_static_fields(device: NvmlDevice) -> GpuFields:
    return {
        "sm_count": _sm_count(device.get("NumGpuCores"), device.get("CudaComputeCapability")),
        "sm_clock_max_mhz": device.get("MaxClockInfo", 1),
        # The most that this GPU can do in this slot.
        "pcie_generation_max": device.get("MaxPcieLinkGeneration"),
        "pcie_width_max": device.get("MaxPcieLinkWidth"),
    }


def _read_memory_health(device: NvmlDevice) -> GpuFields:
    corrected, uncorrected, pending, failed = device.get("RemappedRows") or (None,) * 4
    if pending is None:  # before Ampere, pages are retired instead
        pending = device.get("RetiredPagesPendingStatus")
    return {
        "ecc_enabled": _optional_bool(device.first("EccMode")),
        "ecc_corrected": device.get("TotalEccErrors", 0, 0),
        "ecc_uncorrected": device.get("TotalEccErrors", 1, 0),
        "ecc_corrected_lifetime": device.get("TotalEccErrors", 0, 1),
        "ecc_uncorrected_lifetime": device.get("TotalEccErrors", 1, 1),
        "rows_remapped_corrected": corrected,
        "rows_remapped_uncorrected": uncorrected,
        "memory_repair_pending": _optional_bool(pending),
        "row_remap_failed": _optional_bool(failed),
    }


def _read_state(device: NvmlDevice) -> GpuFields:
    states = (device.get("NvLinkState", link) for link in range(_MAX_NVLINKS))
    links = [state for state in states if state is not None]
    millijoules = device.get("TotalEnergyConsumption")
    return _read_memory_health(device) | {
        "energy_j": None if millijoules is None else millijoules / 1000,
        "fan_pct": valid_percent(device.get("FanSpeed")),
        "pcie_replays": device.get("PcieReplayCounter"),
        "nvlinks_active": sum(links) if links else None,
        "nvlinks_total": len(links) or None,
        "compute_mode": dict(enumerate(_COMPUTE_MODES)).get(device.get("ComputeMode")),
        "persistence_mode": _optional_bool(device.get("PersistenceMode")),
        "display_active": _optional_bool(device.get("DisplayActive")),
        "mig_enabled": _optional_bool(device.first("MigMode")),
    }


class SlowMetricsReader:
    def __init__(self, device: NvmlDevice) -> None:
        self._device = device
        self.figures = read_static_fields(device)
        self._read_at = -math.inf

    def refresh(self, busy: bool) -> bool:
        """Whether it was time to read them all."""
        known, due = self.figures, time.monotonic() - self._read_at >= STATE_PERIOD_S
        if due:
            known |= _read_state(self._device)
            self._read_at = time.monotonic()
        link = "pcie_generation", "pcie_width"
        # An idle GPU slows its link, and that reading must not pass for a busy GPU's.
        if due or (busy and any(known[key] != known[f"{key}_max"] for key in link)):
            known["pcie_generation"] = self._device.get("CurrPcieLinkGeneration")
            known["pcie_width"] = self._device.get("CurrPcieLinkWidth")
        return due


class LinkTrafficReader:
    """For a GPU without GPM. Each PCIe call blocks while it counts for 20 ms."""

    def __init__(self, device: NvmlDevice) -> None:
        self._device = device
        self._pcie: GpuFields = {}
        self._pcie_at = -math.inf
        self._totals: list[int | None] = [None, None]
        self._totals_at = 0.0

    def _nvlink(self) -> GpuFields:
        totals = self._device.fields([(field, _ALL_LINKS) for field in _NVLINK_KIB_FIELDS.values()])
        earlier, seconds = self._totals, time.monotonic() - self._totals_at
        self._totals, self._totals_at = totals, time.monotonic()
        return {
            key: round((now - before) * 1024 / seconds)
            for key, before, now in zip(_NVLINK_KIB_FIELDS, earlier, totals, strict=True)
            if before is not None and now is not None and now >= before
        }

    def read(self, nvlink: bool) -> GpuFields:
        if time.monotonic() - self._pcie_at >= TRAFFIC_PERIOD_S:
            self._pcie_at = time.monotonic()
            self._pcie = {
                f"pcie_{way}_bytes_per_s": kilobytes * 1024
                for number, way in enumerate(("tx", "rx"))
                if (kilobytes := self._device.get("PcieThroughput", number)) is not None
            }
        return self._pcie | (self._nvlink() if nvlink else {})
