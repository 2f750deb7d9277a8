"""One AMD GPU, as the sampler sees it."""

from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gputop.model.snapshot import Gpu, Process, ProcessType
from gputop.sources.amdgpu.clients import DrmHandle, DrmProcessReader, find_drm_handles
from gputop.sources.amdgpu.device import AmdDevice, find_devices
from gputop.sources.amdgpu.files import list_dir, read_int, read_line
from gputop.sources.amdgpu.kfd import KfdNode, KfdReader
from gputop.sources.amdgpu.periodic import CachedValue, now
from gputop.sources.amdgpu.sensors import SLOW_INTERVAL_S, GpuFields, SensorReader
from gputop.sources.reading import GpuReading

_GPU_FIX = "Look for amdgpu errors in dmesg; it may take a GPU reset or a reboot."
_GONE_ERROR = "The GPU is gone: it was removed, or its driver was unbound"
_ASLEEP_NOTE = "The GPU is asleep to save power, and gputop does not wake it to read its sensors."
_IDLE_NOTE = f"The GPU is idle, so its sensors are read only every {SLOW_INTERVAL_S} s to let it fall asleep."
_RADEON_NOTE = "The radeon driver reports no utilisation, memory, power or processes; amdgpu does."
_APU_NOTE = "An APU's memory is its VRAM plus the RAM it may borrow; its power includes the CPU."
_NO_KFD_NOTE = "ROCm processes cannot be listed: KFD is not loaded, or does not show this GPU here."
_ESSENTIAL_METRICS = {
    "utilization_pct": "utilisation",
    "memory_used_bytes": "memory use",
    "power_w": "power",
    "temperature_c": "temperature",
}


class AmdGpu:
    def __init__(
        self, index: int, device: AmdDevice, kfd: KfdReader, handles: CachedValue[list[DrmHandle]]
    ) -> None:
        self._device, self._kfd = device, kfd
        self._sensors = SensorReader(device.path)
        self._clients = DrmProcessReader(device.slot, handles)
        self._display = CachedValue(self._drives_display, SLOW_INTERVAL_S)
        self._figures: GpuFields = {}
        self._read_at = float("-inf")
        self._names = Gpu(
            index,
            device.uuid(),
            device.name(),
            vendor="amd",
            pci_bus_id=device.bus_id,
            source="amdgpu",
        )

    def failed(self, cause: str) -> GpuReading:
        return GpuReading(replace(self._names, error=f"{cause}. {_GPU_FIX}"))

    def responds(self) -> bool:
        return self._device.is_present()

    def close(self) -> None:
        """No file is kept open."""

    def read(self) -> GpuReading:
        if not self._device.is_present():
            return self.failed(_GONE_ERROR)
        nodes = self._kfd.nodes(self._device.address)
        compute = self._kfd.memory_by_pid(nodes)
        state = read_line(self._device.path / "power/runtime_status")
        if state in ("suspended", "suspending"):
            figures, notes = {}, [_ASLEEP_NOTE]
            self._read_at = float("-inf")
        elif not compute and now() < self._read_at + SLOW_INTERVAL_S and self._could_sleep():
            figures, notes = self._figures, [_IDLE_NOTE, *self._remarks()]
        else:
            figures = self._figures = self._sensors.read()
            self._read_at = now()
            notes = self._remarks()
        if len(nodes) > 1:
            notes.append(f"The figures cover all {len(nodes)} partitions of this GPU.")
        if compute is None and self._device.driver != "radeon":
            notes.append(_NO_KFD_NOTE)
        gpu = replace(
            self._names,
            **figures,
            sm_count=_count_compute_units(nodes),
            display_active=self._display.get(),
            notes=tuple(notes),
        )
        return GpuReading(gpu, self._processes(compute))

    def _could_sleep(self) -> bool:
        """Each read of a sensor restarts the driver's five-second countdown to sleep."""
        power = self._device.path / "power"
        return (
            self._figures.get("utilization_pct") == 0
            and not self._display.get()
            and read_line(power / "control") == "auto"
            and bool(read_int(power / "runtime_suspended_time"))
        )

    def _drives_display(self) -> bool | None:
        card = self._device.card
        connectors = (name for name in list_dir(card) if name.startswith(f"{card.name}-"))
        states = {read_line(card / name / "enabled") for name in connectors}
        return "enabled" in states if states & {"enabled", "disabled"} else None

    def _remarks(self) -> list[str]:
        if self._device.driver == "radeon":
            return [_RADEON_NOTE]
        notes = [_APU_NOTE] if self._figures["memory_unified"] else []
        missing = [words for key, words in _ESSENTIAL_METRICS.items() if self._figures[key] is None]
        if len(missing) == len(_ESSENTIAL_METRICS):
            notes.append("The driver gives no figures, as during a GPU reset: look in dmesg.")
        elif missing:
            notes.append(f"The driver does not report this GPU's {' or '.join(missing)}.")
        return notes

    def _processes(self, compute: dict[int, int | None] | None) -> tuple[Process, ...] | None:
        index = self._names.index
        rows = {
            pid: Process(pid, index, gpu_memory_bytes=used, type=ProcessType.COMPUTE)
            for pid, used in (compute or {}).items()
        }
        unified = bool(self._figures.get("memory_unified"))
        for pid, usage in self._clients.read(unified, with_kfd=compute is None).items():
            row = Process(pid, index, gpu_memory_bytes=usage.memory_bytes)
            if pid not in rows and not (usage.uses_kfd and compute is None):
                rows[pid] = replace(row, type=ProcessType.GRAPHICS, sm_pct=usage.busy_pct)
                continue
            # fdinfo counts ROCm's buffers too, but not the time of its kernels.
            sizes = usage.memory_bytes, rows.get(pid, row).gpu_memory_bytes
            rows[pid] = replace(
                row,
                gpu_memory_bytes=max((size for size in sizes if size is not None), default=None),
                type=ProcessType.COMPUTE_AND_GRAPHICS if usage.draws else ProcessType.COMPUTE,
            )
        return tuple(rows[pid] for pid in sorted(rows)) if rows or compute is not None else None


def _count_compute_units(nodes: list[KfdNode]) -> int | None:
    counts = [node.compute_units or 0 for node in nodes]
    return sum(counts) if counts and all(counts) else None


def find_amd_gpus(root: Path, first_index: int, proc: Path = Path("/proc")) -> list[AmdGpu]:
    devices = find_devices(root)
    kfd = KfdReader(root, (device.address for device in devices))
    handles = CachedValue(partial(find_drm_handles, root, proc), 5)
    return [AmdGpu(index, d, kfd, handles) for index, d in enumerate(devices, first_index)]
