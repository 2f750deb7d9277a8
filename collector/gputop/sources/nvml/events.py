"""The Xid errors that the driver announces."""

from gputop.sources.nvml.calls import NvmlDevice, call_or_none, call_with_status

XID_EVENT_TYPE = 0x8


class XidEventSet:
    """One GPU's Xid errors. The driver queues them, so none is missed between two polls."""

    def __init__(self, device: NvmlDevice, kinds: int = XID_EVENT_TYPE) -> None:
        self._set = call_or_none("nvmlEventSetCreate")
        if not self._set:
            return
        _, status = call_with_status("nvmlDeviceRegisterEvents", device.handle, kinds, self._set)
        if status:
            self.close()

    @property
    def is_registered(self) -> bool:
        return bool(self._set)

    def take(self) -> int | None:
        """Return the number of the next one, or None, without waiting."""
        event = call_or_none("nvmlEventSetWait_v2", self._set, 0) if self._set else None
        return None if event is None else int(event.eventData)

    def close(self) -> None:
        if self._set:
            call_or_none("nvmlEventSetFree", self._set)
        self._set = None
