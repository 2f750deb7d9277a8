"""Reads one NVIDIA GPU."""

import logging
import re
import time
from collections import deque
from itertools import islice
from typing import Any

from msgspec.structs import replace

from gputop.base.suppress import log_errors
from gputop.base.text import safe_text
from gputop.model.gpu import Gpu, valid_percent
from gputop.model.metrics import Refresh
from gputop.sources.nvml import calls, gpm, mig
from gputop.sources.nvml.calls import NvmlDevice, decode_text, pynvml
from gputop.sources.nvml.events import XidEventSet
from gputop.sources.nvml.processes import NvmlProcessReader
from gputop.sources.nvml.slow import LinkTrafficReader, SlowMetricsReader
from gputop.sources.reading import GpuReader, GpuReading

logger = logging.getLogger(__name__)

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
_MAX_XIDS_PER_READ = 64
NO_XIDS_NOTE = "The driver announces no Xid errors here; dmesg has them."
_MIG_NOTE = "Under MIG the driver gives no utilisation, of the GPU or of a process."


def _read_throttle_reasons(device: NvmlDevice) -> tuple[str, ...] | None:
    bits = device.get("CurrentClocksEventReasons")
    if bits is None:  # its name before driver 535
        bits = device.get("CurrentClocksThrottleReasons")
    return None if bits is None else tuple(w for b, w in THROTTLE_REASONS.items() if bits & b)


def _check_memory_query(device: NvmlDevice) -> int:
    """Return the query's status, or raise: a failed GPU often says "Unknown Error", not "lost"."""
    _, status = calls.call_with_status("nvmlDeviceGetMemoryInfo", device.handle)
    if status == calls.UNKNOWN_ERROR:
        raise pynvml.NVMLError(status)
    return status


class _OpenGpu:
    """The readers of a GPU whose handle has been obtained."""

    def __init__(self, device: NvmlDevice, identity: Gpu) -> None:
        self.device = device
        self._identity = identity
        self._slow = SlowMetricsReader(device)
        self._traffic = LinkTrafficReader(device)
        self._processes = NvmlProcessReader(device, identity.index)
        self._gpm = gpm.GpmReader(device, gpm.ALL_KEYS) if gpm.has_gpm(device) else None
        self._mig = mig.MigReader(device, has_gpm=bool(self._gpm))
        self.events = XidEventSet(device)

    @property
    def lacks_gpm(self) -> bool:
        return self._gpm is None or self._gpm.is_unavailable

    def _read_basic(self) -> Gpu:
        device = self.device
        memory = device.memory()
        rates = device.get("UtilizationRates")
        status = 0 if memory else _check_memory_query(device)
        if self._slow.refresh(busy=bool(rates and rates.gpu)) and self._slow.values["mig_enabled"]:
            self._mig.refresh()
        is_unified = bool(_UNIFIED_MEMORY_PATTERN.search(self._identity.name or "")) or (
            status == calls.NOT_SUPPORTED and not self._slow.values["mig_enabled"]
        )
        state = device.get("PerformanceState")
        from_table = device.read_metrics(Refresh.EVERY_SAMPLE)
        return replace(
            self._identity,
            utilization_pct=valid_percent(rates and rates.gpu),
            memory_busy_pct=valid_percent(rates and rates.memory),
            memory_used_bytes=memory and memory.used,
            memory_total_bytes=memory and memory.total,
            memory_reserved_bytes=getattr(memory, "reserved", None),
            memory_unified=is_unified,
            performance_state=state if state in range(16) else None,
            throttle_reasons=_read_throttle_reasons(device),
            **from_table,
            **self._slow.values,
        )

    def _with_rates(self, gpu: Gpu) -> Gpu:
        values = self._gpm.read() if self._gpm else {}
        if self.lacks_gpm and not gpu.memory_unified:
            return replace(gpu, **self._traffic.read(bool(gpu.nvlinks_active)))
        # GPM gives 0 for the links of a GPU that has none.
        known = {k: v for k, v in values.items() if gpu.nvlinks_total or "nvlink" not in k}
        return gpu.with_metrics("gpm", known)

    def read(self) -> GpuReading:
        gpu = self._with_rates(self._read_basic())
        if not self.events.is_registered:
            gpu = gpu.with_note(NO_XIDS_NOTE)
        if not gpu.mig_enabled:
            return GpuReading(gpu, self._processes.read(None, gpu))
        gpu = replace(gpu, mig_instances=self._mig.read()).with_note(_MIG_NOTE)
        if gpu.memory_total_bytes is None:
            gpu = gpu.with_metrics("mig instances", mig.sum_memory(gpu.mig_instances))
        return GpuReading(gpu, self._processes.read(self._mig.devices))

    def close(self) -> None:
        for part in (self.events, self._mig, self._gpm):
            if part:
                part.close()


class NvmlGpu(GpuReader):
    """Reads an NVIDIA GPU, which it opens at the first read."""

    _fix = "Look for Xid errors in dmesg; it may take a GPU reset or a reboot."

    def __init__(self, index: int) -> None:
        self._identity = Gpu(index, vendor="nvidia", source="nvml")
        self._open: _OpenGpu | None = None
        self._lost: GpuReading | None = None
        # Times and numbers, for another thread to take. A reading can be dropped or shown twice.
        self.xids: deque[tuple[float, int]] = deque(maxlen=_MAX_XIDS_PER_READ * 4)

    @property
    def lacks_gpm(self) -> bool:
        return bool(self._open and self._open.lacks_gpm)

    def _ensure_open(self) -> _OpenGpu:
        if self._open is None:
            device = NvmlDevice(pynvml.nvmlDeviceGetHandleByIndex(self._identity.index))
            pci = device.get("PciInfo")
            self._identity = replace(
                self._identity,
                uuid=decode_text(device.get("UUID")),
                name=decode_text(device.get("Name")),
                pci_bus_id=decode_text(pci and pci.busId),
            )
            self._open = _OpenGpu(device, self._identity)
        return self._open

    def _queue_xids(self, gpu: _OpenGpu) -> None:
        """Queue new Xid errors. This comes first, since a lost GPU's last one says why."""
        for number in islice(iter(gpu.events.take, None), _MAX_XIDS_PER_READ):
            self.xids.append((time.time(), number))

    def read(self) -> GpuReading:
        # Further calls on the handle of a lost GPU have crashed other monitors.
        if self._lost:
            return self._lost
        try:
            self._queue_xids(gpu := self._ensure_open())
            return gpu.read()
        except pynvml.NVMLError as error:
            return self._handle_error(error)

    def responds(self) -> bool:
        """Return False if a GPU whose last reading was good has failed, or has a new Xid error."""
        try:
            self._queue_xids(gpu := self._ensure_open())
            _check_memory_query(gpu.device)
        except pynvml.NVMLError as error:
            self._handle_error(error)
            return False
        return not self.xids

    def _handle_error(self, error: Any) -> GpuReading:
        """Return the reading for an NVML error, and remember it if the GPU is lost."""
        if error.value not in calls.FATAL_ERRORS:
            return self.failed(f"The driver cannot open the GPU ({safe_text(str(error))})")
        self._lost = self.failed(calls.FATAL_ERRORS[error.value])
        return self._lost

    def close(self) -> None:
        if self._open and not self._lost:
            with log_errors(logger, "close the GPU", pynvml.NVMLError):
                self._open.close()
