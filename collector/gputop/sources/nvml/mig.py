"""The MIG instances of a GPU."""

from msgspec.structs import replace

from gputop.model.snapshot import MigInstance
from gputop.sources.nvml.calls import NvmlDevice, decode_text
from gputop.sources.nvml.gpm import GpmReader


def _identify_instance(device: NvmlDevice) -> MigInstance:
    name, attributes = decode_text(device.get("Name")), device.get("Attributes")
    return MigInstance(
        device.get("GpuInstanceId"),
        device.get("ComputeInstanceId"),
        decode_text(device.get("UUID")),
        name.partition("MIG ")[2] or None if name else None,
        sm_count=attributes.multiprocessorCount or None if attributes else None,
    )


class MigReader:
    def __init__(self, parent: NvmlDevice, gpm: bool) -> None:
        self._parent, self._gpm = parent, gpm
        self.devices: list[NvmlDevice] = []
        self._named: list[MigInstance] = []
        self._activities: dict[int | None, GpmReader] = {}

    def find(self) -> None:
        """An operator may change them at any time."""
        places = range(self._parent.get("MaxMigDeviceCount") or 0)
        handles = (self._parent.get("MigDeviceHandleByIndex", place) for place in places)
        self.devices = [NvmlDevice(handle) for handle in handles if handle]
        named = list(map(_identify_instance, self.devices))
        if named != self._named:
            self.close()
            self._named = named
            self._activities = {
                number: GpmReader(self._parent, MigInstance.__struct_fields__, number)
                for number in {instance.gpu_instance for instance in named}
                if self._gpm and number is not None
            }

    def read(self) -> tuple[MigInstance, ...]:
        """Compute instances share the memory and the figures of their GPU instance."""
        figures = {number: activity.read() for number, activity in self._activities.items()}
        return tuple(
            replace(
                instance,
                memory_used_bytes=(memory := device.memory()) and memory.used,
                memory_total_bytes=memory and memory.total,
                **figures.get(instance.gpu_instance, {}),
            )
            for instance, device in zip(self._named, self.devices, strict=True)
        )

    def close(self) -> None:
        while self._activities:
            self._activities.popitem()[1].close()


def sum_memory(instances: tuple[MigInstance, ...]) -> dict[str, int]:
    """The sum over those that can be seen, for when the GPU's own memory cannot."""
    distinct = {instance.gpu_instance: instance for instance in instances}.values()
    sums = {}
    for key in ("memory_used_bytes", "memory_total_bytes"):
        parts = [getattr(instance, key) for instance in distinct]
        if parts and None not in parts:
            sums[key] = sum(parts)
    return sums
