"""The Xid errors that the driver announces."""

from gputop.sources.nvml.calls import NvmlDevice, call_or_none, call_with_status

XID_EVENT_TYPE = 0x8


class XidEventSet:
    """The driver queues them, so none is missed between two looks."""

    def __init__(self, device: NvmlDevice, kinds: int = XID_EVENT_TYPE) -> None:
        self._set = call_or_none("nvmlEventSetCreate")
        if (
            self._set
            and call_with_status("nvmlDeviceRegisterEvents", device.handle, kinds, self._set)[1]
        ):
            self.close()

    @property
    def watching(self) -> bool:
        return bool(self._set)

    def take(self) -> int | None:
        """The next one's number, without waiting."""
        event = call_or_none("nvmlEventSetWait_v2", self._set, 0) if self._set else None
        return None if event is None else int(event.eventData)

    def close(self) -> None:
        if self._set:
            call_or_none("nvmlEventSetFree", self._set)
        self._set = None
