"""Reads one AMD GPU."""

import time
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gputop.model.gpu import Gpu
from gputop.model.snapshot import Process, ProcessType
from gputop.sources.amdgpu.cached import CachedValue
from gputop.sources.amdgpu.device import AmdDevice, find_devices
from gputop.sources.amdgpu.kfd import KfdNode, KfdReader
from gputop.sources.amdgpu.processes import DrmHandle, DrmProcessReader, find_drm_handles
from gputop.sources.amdgpu.sensors import SLOW_INTERVAL_S, SensorReader
from gputop.sources.amdgpu.sysfs import list_dir, read_int, read_line
from gputop.sources.reading import GpuFields, GpuReader, GpuReading

_HANDLE_SCAN_INTERVAL_S = 5
_GONE_ERROR = "The GPU is gone: it was removed, or its driver was unbound"
_ASLEEP_NOTE = "The GPU is asleep to save power, and gputop does not wake it to read its sensors."
_IDLE_NOTE = "The GPU is idle, so its sensors are read only every {} s to let it fall asleep."
_RADEON_NOTE = "The radeon driver reports no utilisation, memory, power or processes; amdgpu does."
_APU_NOTE = "An APU's memory is its VRAM plus the RAM it may borrow; its power includes the CPU."
_NO_KFD_NOTE = "ROCm processes cannot be listed: KFD is not loaded, or does not show this GPU here."
_ESSENTIAL_METRICS = {
    "utilization_pct": "utilisation",
    "memory_used_bytes": "memory use",
    "power_w": "power",
    "temperature_c": "temperature",
}


class AmdGpu(GpuReader):
    """Reads an AMD GPU, and takes care not to wake it, or to keep it awake."""

    _fix = "Look for amdgpu errors in dmesg; it may take a GPU reset or a reboot."

    def __init__(
        self, index: int, device: AmdDevice, kfd: KfdReader, handles: CachedValue[list[DrmHandle]]
    ) -> None:
        self._device = device
        self._kfd = kfd
        self._sensors = SensorReader(device.path)
        self._drm = DrmProcessReader(device.slot, handles)
        self._display = CachedValue(self._drives_display, SLOW_INTERVAL_S)
        self._values: GpuFields = {}
        self._read_at = float("-inf")
        uuid, name = device.uuid(), device.name()
        self._identity = Gpu(
            index, uuid, name, vendor="amd", pci_bus_id=device.bus_id, source="amdgpu"
        )

    def responds(self) -> bool:
        return self._device.is_present()

    def read(self) -> GpuReading:
        if not self._device.is_present():
            return self.failed(_GONE_ERROR)
        nodes = self._kfd.nodes(self._device.kfd_address)
        compute = self._kfd.memory_by_pid(nodes)
        state = read_line(self._device.path / "power/runtime_status")
        is_recent = time.monotonic() < self._read_at + SLOW_INTERVAL_S
        if state in ("suspended", "suspending"):
            values, notes = {}, [_ASLEEP_NOTE]
            self._read_at = float("-inf")
        elif not compute and is_recent and self._could_sleep():
            values, notes = self._values, [_IDLE_NOTE.format(SLOW_INTERVAL_S), *self._notes()]
        else:
            values = self._values = self._sensors.read()
            self._read_at = time.monotonic()
            notes = self._notes()
        if len(nodes) > 1:
            notes.append(f"The figures cover all {len(nodes)} partitions of this GPU.")
        if compute is None and self._device.driver != "radeon":
            notes.append(_NO_KFD_NOTE)
        gpu = replace(
            self._identity,
            **values,
            sm_count=_count_compute_units(nodes),
            display_active=self._display.get(),
            notes=tuple(notes),
        )
        return GpuReading(gpu, self._read_processes(compute))

    def _could_sleep(self) -> bool:
        """Return whether it would sleep if left alone. Each sensor read restarts a 5 s timer."""
        power = self._device.path / "power"
        return (
            self._values.get("utilization_pct") == 0
            and not self._display.get()
            and read_line(power / "control") == "auto"
            and bool(read_int(power / "runtime_suspended_time"))
        )

    def _drives_display(self) -> bool | None:
        card = self._device.card
        connectors = (name for name in list_dir(card) if name.startswith(f"{card.name}-"))
        states = {read_line(card / name / "enabled") for name in connectors}
        return "enabled" in states if states & {"enabled", "disabled"} else None

    def _notes(self) -> list[str]:
        if self._device.driver == "radeon":
            return [_RADEON_NOTE]
        notes = [_APU_NOTE] if self._values["memory_unified"] else []
        missing = [words for key, words in _ESSENTIAL_METRICS.items() if self._values[key] is None]
        if len(missing) == len(_ESSENTIAL_METRICS):
            notes.append("The driver gives no figures, as during a GPU reset: look in dmesg.")
        elif missing:
            notes.append(f"The driver does not report this GPU's {' or '.join(missing)}.")
        return notes

    def _read_processes(self, compute: dict[int, int | None] | None) -> tuple[Process, ...] | None:
        index = self._identity.index
        rows = {
            pid: Process(pid, index, gpu_memory_bytes=used, type=ProcessType.COMPUTE)
            for pid, used in (compute or {}).items()
        }
        unified = bool(self._values.get("memory_unified"))
        for pid, usage in self._drm.read(unified, include_kfd=compute is None).items():
            row = Process(pid, index, gpu_memory_bytes=usage.memory_bytes)
            if pid not in rows and not (usage.uses_kfd and compute is None):
                rows[pid] = replace(row, type=ProcessType.GRAPHICS, sm_pct=usage.busy_pct)
                continue
            # fdinfo counts ROCm's buffers too, but not the time of its kernels.
            sizes = usage.memory_bytes, rows.get(pid, row).gpu_memory_bytes
            used = max((size for size in sizes if size is not None), default=None)
            kind = ProcessType.COMPUTE_AND_GRAPHICS if usage.uses_graphics else ProcessType.COMPUTE
            rows[pid] = replace(row, gpu_memory_bytes=used, type=kind)
        return tuple(rows[pid] for pid in sorted(rows)) if rows or compute is not None else None


def _count_compute_units(nodes: list[KfdNode]) -> int | None:
    counts = [node.compute_units or 0 for node in nodes]
    return sum(counts) if counts and all(counts) else None


def find_amd_gpus(root: Path, first_index: int, proc: Path = Path("/proc")) -> list[AmdGpu]:
    """Return a reader for each card under the sysfs `root`, numbered from `first_index`."""
    devices = find_devices(root)
    kfd = KfdReader(root, (device.kfd_address for device in devices))
    handles = CachedValue(partial(find_drm_handles, root, proc), _HANDLE_SCAN_INTERVAL_S)
    return [AmdGpu(index, d, kfd, handles) for index, d in enumerate(devices, first_index)]
