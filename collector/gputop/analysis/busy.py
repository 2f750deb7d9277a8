"""How long each device was at work."""

import numpy as np

from gputop.model.report import DeviceTime
from gputop.model.trace import Array, Trace


def merge(start: Array, end: Array) -> tuple[Array, Array]:
    """The union of one or more intervals that are in order of start."""
    reach = np.maximum.accumulate(end)
    opens = np.concatenate(([True], start[1:] > reach[:-1]))
    return start[opens], reach[np.concatenate((opens[1:], [True]))]


def device_times(trace: Trace) -> list[DeviceTime]:
    gpus = {device.id: device.gpu for device in trace.info.devices}
    times = []
    for device in np.unique(trace.device).tolist():
        own = trace.device == device
        start, end = merge(trace.start[own], trace.end[own])
        span, busy = int(end[-1] - start[0]), int((end - start).sum())
        times.append(DeviceTime(device, span / 1000, busy / 1000, gpus.get(device)))
    return times
