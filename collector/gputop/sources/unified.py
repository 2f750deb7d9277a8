"""NVIDIA GPUs that share the host's memory: GB10, and Jetson, where NVML is partial or absent."""

from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from gputop.model.snapshot import Gpu, Snapshot
from gputop.sources.reading import GpuReading

_LOAD_DIR_GLOBS = ("gpu.0", "platform/gpu.0", "platform/*.gpu", "platform/bus@0/*.gpu")
_BLANK_PCIE = dict.fromkeys(key for key in Gpu.__struct_fields__ if key.startswith("pcie_"))
_UNIFIED_MEMORY_NOTE = (
    "It shares the host's memory, so these are the host's figures, and it has no PCIe link."
)
_JETSON_NOTE = "On Jetson the driver gives little; tegrastats has power, clocks and temperatures."


class JetsonGpu:
    """The GPU's load as sysfs gives it. As a Card, it is for a board with no NVML."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._names = Gpu(0, name="Jetson", vendor="nvidia", source="sysfs", memory_unified=True)

    def load_pct(self) -> int | None:
        with suppress(OSError, ValueError):
            if 0 <= (thousandths := int(self._file.read_bytes())) <= 1000:
                return round(thousandths / 10)
        return None

    def read(self) -> GpuReading:
        return GpuReading(self._names)

    def failed(self, cause: str) -> GpuReading:
        return GpuReading(replace(self._names, error=f"{cause}. Look in dmesg."))

    def responds(self) -> bool:
        return True

    def close(self) -> None:
        """Nothing is held open."""


def find_jetson(root: Path) -> JetsonGpu | None:
    files = (file for pattern in _LOAD_DIR_GLOBS for file in root.glob(f"devices/{pattern}/load"))
    return next(map(JetsonGpu, files), None)


def with_host_memory(gpu: Gpu, host: Snapshot, jetson: JetsonGpu | None) -> Gpu:
    """Where NVML does give such a GPU's memory, it counts the page cache as used."""
    gpu = replace(gpu, memory_reserved_bytes=None, **_BLANK_PCIE).with_note(_UNIFIED_MEMORY_NOTE)
    memory = {"memory_used_bytes": host.ram_used_bytes, "memory_total_bytes": host.ram_total_bytes}
    gpu = gpu.with_metrics("host", memory)
    if jetson and gpu.utilization_pct is None:
        gpu = gpu.with_metrics("sysfs", {"utilization_pct": jetson.load_pct()}).with_note(
            _JETSON_NOTE
        )
    return gpu
