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
    FATAL,
    NOT_SUPPORTED,
    UNKNOWN_ERROR,
    Device,
    attempt,
    percent,
    pynvml,
    text,
)
from gputop.sources.nvml.clients import Clients
from gputop.sources.nvml.events import Events
from gputop.sources.nvml.slow import SlowFigures, Traffic
from gputop.sources.reading import Reading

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
_SHARES_HOST_MEMORY = re.compile(r"\b(GB10|Orin|Thor|Xavier|Tegra|nvgpu)\b")
_MEMORY_TEMPERATURE = 82
_MOST_XIDS = 64
NO_XIDS = "The driver announces no Xid errors here; dmesg has them."
_UNDER_MIG = "Under MIG the driver gives no utilisation, of the GPU or of a process."


def _watts(milliwatts: int | None) -> float | None:
    return None if milliwatts is None else round(milliwatts / 1000, 1)


def _reasons(device: Device) -> tuple[str, ...] | None:
    bits = device.get("CurrentClocksEventReasons")
    if bits is None:  # its name before driver 535
        bits = device.get("CurrentClocksThrottleReasons")
    return None if bits is None else tuple(w for b, w in THROTTLE_REASONS.items() if bits & b)


def _memory_status(device: Device) -> int:
    """A failed GPU often says "Unknown Error" to everything, rather than "lost"."""
    _, status = attempt("nvmlDeviceGetMemoryInfo", device.handle)
    if status == UNKNOWN_ERROR:
        raise pynvml.NVMLError(status)
    return status


class _OpenGpu:
    def __init__(self, device: Device, names: Gpu) -> None:
        self.device, self._names = device, names
        self._slow, self._traffic = SlowFigures(device), Traffic(device)
        self._clients = Clients(device, names.index)
        self._activity = gpm.Activity(device, gpm.METRICS) if gpm.has_gpm(device) else None
        self._instances = mig.Instances(device, bool(self._activity))
        self.events = Events(device)

    @property
    def lacks_gpm(self) -> bool:
        return self._activity is None or self._activity.refused

    def _quick(self) -> Gpu:
        device = self.device
        memory, rates = device.memory(), device.get("UtilizationRates")
        status = 0 if memory else _memory_status(device)
        if self._slow.refresh(bool(rates and rates.gpu)) and self._slow.figures["mig_enabled"]:
            self._instances.find()
        shared = bool(_SHARES_HOST_MEMORY.search(self._names.name or "")) or (
            status == NOT_SUPPORTED and not self._slow.figures["mig_enabled"]
        )
        state = device.get("PerformanceState")
        return replace(
            self._names,
            utilization_pct=percent(rates and rates.gpu),
            memory_busy_pct=percent(rates and rates.memory),
            encoder_pct=percent(device.first("EncoderUtilization")),
            decoder_pct=percent(device.first("DecoderUtilization")),
            memory_used_bytes=memory and memory.used,
            memory_total_bytes=memory and memory.total,
            memory_reserved_bytes=getattr(memory, "reserved", None),
            memory_unified=shared,
            power_w=_watts(device.get("PowerUsage")),
            power_limit_w=_watts(device.get("EnforcedPowerLimit")),
            temperature_c=device.get("Temperature", 0),
            memory_temperature_c=device.fields([_MEMORY_TEMPERATURE])[0] or None,
            sm_clock_mhz=device.get("ClockInfo", 1),
            memory_clock_mhz=device.get("ClockInfo", 2),
            performance_state=state if state in range(16) else None,
            throttle_reasons=_reasons(device),
            **self._slow.figures,
        )

    def _with_rates(self, gpu: Gpu) -> Gpu:
        figures = self._activity.read() if self._activity else {}
        if self.lacks_gpm and not gpu.memory_unified:
            return replace(gpu, **self._traffic.read(bool(gpu.nvlinks_active)))
        # GPM gives 0 for the links of a GPU that has none.
        known = {k: v for k, v in figures.items() if gpu.nvlinks_total or "nvlink" not in k}
        return gpu.with_figures("gpm", known)

    def read(self) -> Reading:
        gpu = self._with_rates(self._quick()).with_note(None if self.events.watching else NO_XIDS)
        if not gpu.mig_enabled:
            return Reading(gpu, self._clients.read(None, gpu))
        gpu = replace(gpu, mig_instances=self._instances.read()).with_note(_UNDER_MIG)
        if gpu.memory_total_bytes is None:
            gpu = gpu.with_figures("mig instances", mig.memory_of(gpu.mig_instances))
        return Reading(gpu, self._clients.read(self._instances.devices))

    def close(self) -> None:
        for part in (self.events, self._instances, self._activity):
            if part:
                part.close()


class NvmlGpu:
    def __init__(self, index: int) -> None:
        self._names = Gpu(index, vendor="nvidia", source="nvml")
        self._open: _OpenGpu | None = None
        self._lost: Reading | None = None
        # Times and numbers, for another thread to take. A reading can be dropped or shown twice.
        self.xids: deque[tuple[float, int]] = deque(maxlen=_MOST_XIDS * 4)

    @property
    def lacks_gpm(self) -> bool:
        return bool(self._open and self._open.lacks_gpm)

    def failed(self, cause: str) -> Reading:
        return Reading(replace(self._names, error=f"{cause}. {GPU_FIX}"))

    def _opened(self) -> _OpenGpu:
        if self._open is None:
            device = Device(pynvml.nvmlDeviceGetHandleByIndex(self._names.index))
            place = device.get("PciInfo")
            self._names = replace(
                self._names,
                uuid=text(device.get("UUID")),
                name=text(device.get("Name")),
                pci_bus_id=text(place and place.busId),
            )
            self._open = _OpenGpu(device, self._names)
        return self._open

    def _take_xids(self, gpu: _OpenGpu) -> None:
        """Before any other call: the last one of a GPU that is lost says why."""
        for number in islice(iter(gpu.events.take, None), _MOST_XIDS):
            self.xids.append((time.time(), number))

    def read(self) -> Reading:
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
            _memory_status(gpu.device)
        except pynvml.NVMLError as error:
            self._explain(error)
            return False
        return not self.xids

    def _explain(self, error: Any) -> Reading:
        if error.value not in FATAL:
            return self.failed(f"The driver cannot open the GPU ({safe_text(str(error))})")
        self._lost = self.failed(FATAL[error.value])
        return self._lost

    def close(self) -> None:
        if self._open and not self._lost:
            with suppress(pynvml.NVMLError):
                self._open.close()
