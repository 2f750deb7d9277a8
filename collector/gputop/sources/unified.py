"""NVIDIA GPUs that share the host's memory: GB10, and Jetson, where NVML is partial or absent."""

import logging
from pathlib import Path

from msgspec.structs import replace

from gputop.base.suppress import log_once
from gputop.model.gpu import Gpu
from gputop.model.snapshot import Snapshot
from gputop.sources.reading import GpuReader, GpuReading

logger = logging.getLogger(__name__)

_LOAD_DIR_GLOBS = ("gpu.0", "platform/gpu.0", "platform/*.gpu", "platform/bus@0/*.gpu")
_BLANK_PCIE = dict.fromkeys(key for key in Gpu.__struct_fields__ if key.startswith("pcie_"))
_UNIFIED_MEMORY_NOTE = (
    "It shares the host's memory, so these are the host's figures, and it has no PCIe link."
)
_JETSON_NOTE = "On Jetson the driver gives little; tegrastats has power, clocks and temperatures."


class JetsonGpu(GpuReader):
    """Reads a Jetson's load from sysfs. It is also the GpuReader of a board with no NVML."""

    _fix = "Look in dmesg."

    def __init__(self, file: Path) -> None:
        self._file = file
        self._identity = Gpu(0, name="Jetson", vendor="nvidia", source="sysfs", memory_unified=True)

    def read_load_pct(self) -> int | None:
        try:
            if 0 <= (thousandths := int(self._file.read_bytes())) <= 1000:
                return round(thousandths / 10)
        except (OSError, ValueError) as error:
            log_once(logger, "read", self._file, error)
        return None

    def read(self) -> GpuReading:
        return GpuReading(self._identity)


def find_jetson(root: Path) -> JetsonGpu | None:
    files = (file for pattern in _LOAD_DIR_GLOBS for file in root.glob(f"devices/{pattern}/load"))
    return next(map(JetsonGpu, files), None)


def with_host_memory(gpu: Gpu, host: Snapshot, jetson: JetsonGpu | None) -> Gpu:
    """Give such a GPU the host's memory figures. NVML's, if any, count the page cache as used."""
    gpu = replace(gpu, memory_reserved_bytes=None, **_BLANK_PCIE).with_note(_UNIFIED_MEMORY_NOTE)
    memory = {"memory_used_bytes": host.ram_used_bytes, "memory_total_bytes": host.ram_total_bytes}
    gpu = gpu.with_metrics("host", memory)
    if jetson and gpu.utilization_pct is None:
        load = {"utilization_pct": jetson.read_load_pct()}
        return gpu.with_metrics("sysfs", load).with_note(_JETSON_NOTE)
    return gpu
