"""The MIG instances of a GPU."""

from msgspec.structs import replace

from gputop.model.gpu import MigInstance
from gputop.sources.nvml.calls import NvmlDevice, decode_text
from gputop.sources.nvml.gpm import GpmReader


def _identify_instance(device: NvmlDevice) -> MigInstance:
    name = decode_text(device.get("Name")) or ""
    attributes = device.get("Attributes")
    return MigInstance(
        gpu_instance=device.get("GpuInstanceId"),
        compute_instance=device.get("ComputeInstanceId"),
        uuid=decode_text(device.get("UUID")),
        profile=name.partition("MIG ")[2] or None,
        sm_count=getattr(attributes, "multiprocessorCount", 0) or None,
    )


class MigReader:
    """Finds a GPU's instances, and reads their memory and activity."""

    def __init__(self, parent: NvmlDevice, has_gpm: bool) -> None:
        self._parent = parent
        self._has_gpm = has_gpm
        self.devices: list[NvmlDevice] = []  # in the order of `_instances`
        self._instances: list[MigInstance] = []
        self._gpm_readers: dict[int | None, GpmReader] = {}

    def refresh(self) -> None:
        """List the instances again, since an operator may change them at any time."""
        slots = range(self._parent.get("MaxMigDeviceCount") or 0)
        handles = (self._parent.get("MigDeviceHandleByIndex", slot) for slot in slots)
        self.devices = [NvmlDevice(handle) for handle in handles if handle]
        instances = list(map(_identify_instance, self.devices))
        if instances != self._instances:
            self.close()
            self._instances = instances
            self._gpm_readers = {
                number: GpmReader(self._parent, MigInstance.__struct_fields__, number)
                for number in {instance.gpu_instance for instance in instances}
                if self._has_gpm and number is not None
            }

    def read(self) -> tuple[MigInstance, ...]:
        """Read each compute instance. They share the memory and activity of their GPU instance."""
        values = {number: reader.read() for number, reader in self._gpm_readers.items()}
        return tuple(
            replace(
                instance,
                memory_used_bytes=(memory := device.memory()) and memory.used,
                memory_total_bytes=memory and memory.total,
                **values.get(instance.gpu_instance, {}),
            )
            for instance, device in zip(self._instances, self.devices, strict=True)
        )

    def close(self) -> None:
        while self._gpm_readers:
            self._gpm_readers.popitem()[1].close()


def sum_memory(instances: tuple[MigInstance, ...]) -> dict[str, int]:
    """Sum the memory of the visible instances, for when the GPU's own is hidden."""
    distinct = {instance.gpu_instance: instance for instance in instances}.values()
    sums = {}
    for key in ("memory_used_bytes", "memory_total_bytes"):
        parts = [getattr(instance, key) for instance in distinct]
        if parts and None not in parts:
            sums[key] = sum(parts)
    return sums
