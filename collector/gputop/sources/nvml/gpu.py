"""One NVIDIA GPU."""

import re
import time
from collections import deque
from contextlib import suppress
from itertools import islice
from typing import Any

from msgspec.structs import replace

from gputop.base.text import safe_text
from gputop.model.snapshot import Gpu
from gputop.sources.nvml import gpm, mig
from gputop.sources.nvml.calls import (
    FATAL_ERRORS,
    NOT_SUPPORTED,
    UNKNOWN_ERROR,
    NvmlDevice,
    call_with_status,
    decode_text,
    pynvml,
    valid_percent,
)
from gputop.sources.nvml.clients import NvmlProcessReader
from gputop.sources.nvml.events import XidEventSet
from gputop.sources.nvml.slow import LinkTrafficReader, SlowMetricsReader
from gputop.sources.reading import GpuReading

GPU_FIX = "Look for Xid errors in dmesg; it may take a GPU reset or a reboot."
# An idle GPU's low clock (bit 0) is left out: nothing is being held back.
THROTTLE_REASONS = {
    0x2: "clock setting",
    0x4: "power cap",
    0x8: "hardware slowdown",
    0x10: "sync boost",
    0x20: "thermal slowdown",
    0x40: "hardware thermal slowdown",
    0x80: "power brake",
    0x100: "display clock",
}
_UNIFIED_MEMORY_PATTERN = re.compile(r"\b(GB10|Orin|Thor|Xavier|Tegra|nvgpu)\b")
_MEMORY_TEMPERATURE_FIELD = 82
_MAX_XIDS_PER_READ = 64
NO_XIDS_NOTE = "The driver announces no Xid errors here; dmesg has them."
_MIG_NOTE = "Under MIG the driver gives no utilisation, of the GPU or of a process."


def _to_watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else round(milliwatts / 1000, 1)


def _read_throttle_reasons(device: NvmlDevice) -> tuple[str, ...] | None:
    bits = device.get("CurrentClocksEventReasons")
    if bits is None:  # its name before driver 535
        bits = device.get("CurrentClocksThrottleReasons")
    return None if bits is None else tuple(w for b, w in THROTTLE_REASONS.items() if bits & b)


def _check_memory_query(device: NvmlDevice) -> int:
    """A failed GPU often says "Unknown Error" to everything, rather than "lost"."""
    _, status = call_with_status("nvmlDeviceGetMemoryInfo", device.handle)
    if status == UNKNOWN_ERROR:
        raise pynvml.NVMLError(status)
    return status


class _OpenGpu:
    def __init__(self, device: NvmlDevice, names: Gpu) -> None:
        self.device, self._names = device, names
        self._slow, self._traffic = SlowMetricsReader(device), LinkTrafficReader(device)
        self._clients = NvmlProcessReader(device, names.index)
        self._activity = gpm.GpmReader(device, gpm.METRIC_IDS) if gpm.has_gpm(device) else None
        self._instances = mig.MigReader(device, bool(self._activity))
        self.events = XidEventSet(device)

    @property
    def lacks_gpm(self) -> bool:
        return self._activity is None or self._activity.refused

    def _quick(self) -> Gpu:
        device = self.device
        memory, rates = device.memory(), device.get("UtilizationRates")
        status = 0 if memory else _check_memory_query(device)
        if self._slow.refresh(bool(rates and rates.gpu)) and self._slow.figures["mig_enabled"]:
            self._instances.find()
        shared = bool(_UNIFIED_MEMORY_PATTERN.search(self._names.name or "")) or (
            status == NOT_SUPPORTED and not self._slow.figures["mig_enabled"]
        )
        state = device.get("PerformanceState")
        return replace(
            self._names,
            utilization_pct=valid_percent(rates and rates.gpu),
            memory_busy_pct=valid_percent(rates and rates.memory),
            encoder_pct=valid_percent(device.first("EncoderUtilization")),
            decoder_pct=valid_percent(device.first("DecoderUtilization")),
            memory_used_bytes=memory and memory.used,
            memory_total_bytes=memory and memory.total,
            memory_reserved_bytes=getattr(memory, "reserved", None),
            memory_unified=shared,
            power_w=_to_watts(device.get("PowerUsage")),
            power_limit_w=_to_watts(device.get("EnforcedPowerLimit")),
            temperature_c=device.get("Temperature", 0),
            memory_temperature_c=device.fields([_MEMORY_TEMPERATURE_FIELD])[0] or None,
            sm_clock_mhz=device.get("ClockInfo", 1),
            memory_clock_mhz=device.get("ClockInfo", 2),
            performance_state=state if state in range(16) else None,
            throttle_reasons=_read_throttle_reasons(device),
            **self._slow.figures,
        )

    def _with_rates(self, gpu: Gpu) -> Gpu:
        figures = self._activity.read() if self._activity else {}
        if self.lacks_gpm and not gpu.memory_unified:
            return replace(gpu, **self._traffic.read(bool(gpu.nvlinks_active)))
        # GPM gives 0 for the links of a GPU that has none.
        known = {k: v for k, v in figures.items() if gpu.nvlinks_total or "nvlink" not in k}
        return gpu.with_metrics("gpm", known)

    def read(self) -> GpuReading:
        gpu = self._with_rates(self._quick()).with_note(
            None if self.events.watching else NO_XIDS_NOTE
        )
        if not gpu.mig_enabled:
            return GpuReading(gpu, self._clients.read(None, gpu))
        gpu = replace(gpu, mig_instances=self._instances.read()).with_note(_MIG_NOTE)
        if gpu.memory_total_bytes is None:
            gpu = gpu.with_metrics("mig instances", mig.sum_memory(gpu.mig_instances))
        return GpuReading(gpu, self._clients.read(self._instances.devices))

    def close(self) -> None:
        for part in (self.events, self._instances, self._activity):
            if part:
                part.close()


class NvmlGpu:
    def __init__(self, index: int) -> None:
        self._names = Gpu(index, vendor="nvidia", source="nvml")
        self._open: _OpenGpu | None = None
        self._lost: GpuReading | None = None
        # Times and numbers, for another thread to take. A reading can be dropped or shown twice.
        self.xids: deque[tuple[float, int]] = deque(maxlen=_MAX_XIDS_PER_READ * 4)

    @property
    def lacks_gpm(self) -> bool:
        return bool(self._open and self._open.lacks_gpm)

    def failed(self, cause: str) -> GpuReading:
        return GpuReading(replace(self._names, error=f"{cause}. {GPU_FIX}"))

    def _opened(self) -> _OpenGpu:
        if self._open is None:
            device = NvmlDevice(pynvml.nvmlDeviceGetHandleByIndex(self._names.index))
            place = device.get("PciInfo")
            self._names = replace(
                self._names,
                uuid=decode_text(device.get("UUID")),
                name=decode_text(device.get("Name")),
                pci_bus_id=decode_text(place and place.busId),
            )
            self._open = _OpenGpu(device, self._names)
        return self._open

    def _take_xids(self, gpu: _OpenGpu) -> None:
        """Before any other call: the last one of a GPU that is lost says why."""
        for number in islice(iter(gpu.events.take, None), _MAX_XIDS_PER_READ):
            self.xids.append((time.time(), number))

    def read(self) -> GpuReading:
        # Further calls on the handle of a lost GPU have crashed other monitors.
        if self._lost:
            return self._lost
        try:
            self._take_xids(gpu := self._opened())
            return gpu.read()
        except pynvml.NVMLError as error:
            return self._explain(error)

    def responds(self) -> bool:
        """A quick check between samples, for a GPU whose last reading was good."""
        try:
            self._take_xids(gpu := self._opened())
            _check_memory_query(gpu.device)
        except pynvml.NVMLError as error:
            self._explain(error)
            return False
        return not self.xids

    def _explain(self, error: Any) -> GpuReading:
        if error.value not in FATAL_ERRORS:
            return self.failed(f"The driver cannot open the GPU ({safe_text(str(error))})")
        self._lost = self.failed(FATAL_ERRORS[error.value])
        return self._lost

    def close(self) -> None:
        if self._open and not self._lost:
            with suppress(pynvml.NVMLError):
                self._open.close()
