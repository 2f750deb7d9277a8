"""NVML's metrics that are slow to ask for or slow to change, and so are read now and then."""

import math
import time

from gputop.model.metrics import Refresh
from gputop.sources.nvml.calls import NvmlDevice
from gputop.sources.reading import GpuFields

_STATE_INTERVAL_S = 10.0
_PCIE_TRAFFIC_INTERVAL_S = 5.0
_MAX_NVLINKS = 36
_NVLINK_KIB_FIELDS = {"nvlink_tx_bytes_per_s": 138, "nvlink_rx_bytes_per_s": 139}
_ALL_LINKS = 0xFFFFFFFF
_CORRECTED, _UNCORRECTED = 0, 1
_SINCE_DRIVER_LOAD, _LIFETIME = 0, 1
# The compute capabilities that have 64 cores an SM.
_64_CORE_CAPABILITIES = {(6, 0), (7, 0), (7, 2), (7, 5), (8, 0)}


def _optional_bool(value: int | None) -> bool | None:
    return None if value is None else bool(value)


def _sm_count(cores: int | None, capability: tuple[int, int] | None) -> int | None:
    """Work out the number of SMs, since NVML counts only cores."""
    if not cores or not capability or capability[0] < 5:
        return None
    count, rest = divmod(cores, 64 if capability in _64_CORE_CAPABILITIES else 128)
    return None if rest else count


def _read_memory_health(device: NvmlDevice) -> GpuFields:
    corrected, uncorrected, pending, failed = device.get("RemappedRows") or (None,) * 4
    if pending is None:  # before Ampere, pages are retired instead
        pending = device.get("RetiredPagesPendingStatus")
    ecc_mode = device.get("EccMode")
    return {
        "ecc_enabled": bool(ecc_mode[0]) if ecc_mode else None,
        "ecc_corrected": device.get("TotalEccErrors", _CORRECTED, _SINCE_DRIVER_LOAD),
        "ecc_uncorrected": device.get("TotalEccErrors", _UNCORRECTED, _SINCE_DRIVER_LOAD),
        "ecc_corrected_lifetime": device.get("TotalEccErrors", _CORRECTED, _LIFETIME),
        "ecc_uncorrected_lifetime": device.get("TotalEccErrors", _UNCORRECTED, _LIFETIME),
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
        "nvlinks_active": sum(links) if links else None,
        "nvlinks_total": len(links) or None,
        **device.read_metrics(Refresh.SLOW),
    }


class SlowMetricsReader:
    """Holds the latest `values` of the metrics that are read once, or every few seconds."""

    def __init__(self, device: NvmlDevice) -> None:
        self._device = device
        sm_count = _sm_count(device.get("NumGpuCores"), device.get("CudaComputeCapability"))
        self.values: GpuFields = {"sm_count": sm_count, **device.read_metrics(Refresh.ONCE)}
        self._read_at = -math.inf

    def refresh(self, busy: bool) -> bool:
        """Read what is due, and return whether that was everything."""
        values = self.values
        if is_due := time.monotonic() - self._read_at >= _STATE_INTERVAL_S:
            values |= _read_state(self._device)
            self._read_at = time.monotonic()
        link = "pcie_generation", "pcie_width"
        # An idle GPU slows its link, and that reading must not pass for a busy GPU's.
        if is_due or (busy and any(values[key] != values[f"{key}_max"] for key in link)):
            values["pcie_generation"] = self._device.get("CurrPcieLinkGeneration")
            values["pcie_width"] = self._device.get("CurrPcieLinkWidth")
        return is_due


class LinkTrafficReader:
    """Reads the traffic of a GPU without GPM. Each PCIe call blocks while it counts for 20 ms."""

    def __init__(self, device: NvmlDevice) -> None:
        self._device = device
        self._pcie: GpuFields = {}
        self._pcie_at = -math.inf
        self._totals: list[int | None] = [None, None]
        self._totals_at = 0.0

    def _read_nvlink(self) -> GpuFields:
        totals = self._device.fields([(field, _ALL_LINKS) for field in _NVLINK_KIB_FIELDS.values()])
        earlier = self._totals
        seconds = time.monotonic() - self._totals_at
        self._totals, self._totals_at = totals, time.monotonic()
        return {
            key: round((now - before) * 1024 / seconds)
            for key, before, now in zip(_NVLINK_KIB_FIELDS, earlier, totals, strict=True)
            if before is not None and now is not None and now >= before
        }

    def read(self, nvlink: bool) -> GpuFields:
        if time.monotonic() - self._pcie_at >= _PCIE_TRAFFIC_INTERVAL_S:
            self._pcie_at = time.monotonic()
            self._pcie = {
                f"pcie_{way}_bytes_per_s": kilobytes * 1024
                for number, way in enumerate(("tx", "rx"))
                if (kilobytes := self._device.get("PcieThroughput", number)) is not None
            }
        return self._pcie | (self._read_nvlink() if nvlink else {})
