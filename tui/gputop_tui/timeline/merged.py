"""The traces of one or more processes, on one time axis."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from gputop.model.capture import CaptureInfo
from gputop.model.trace import COLUMNS, Trace

# Each process numbers its GPUs from 0, so a merged trace adds this for each process before it.
PROCESS_STRIDE = 1 << 16


def _info(infos: list[CaptureInfo]) -> CaptureInfo:
    if len(infos) == 1:
        return infos[0]
    return replace(
        infos[0],
        start_ns=min(info.start_ns for info in infos),
        end_ns=max(info.end_ns for info in infos),
        devices=tuple(
            replace(device, id=place * PROCESS_STRIDE + device.id)
            for place, info in enumerate(infos)
            for device in info.devices
        ),
        dropped=sum(info.dropped for info in infos),
        unfinished=sum(info.unfinished for info in infos),
        warnings=tuple(f"{info.pid}: {warning}" for info in infos for warning in info.warnings),
    )


def merged(traces: Sequence[Trace], with_host: bool) -> Trace:
    """With `with_host`, calls and ranges stand among the GPU's events."""
    if len(traces) == 1 and not (with_host and traces[0].host):
        return traces[0]
    names: dict[str, int] = {}
    parts = []
    for place, trace in enumerate(traces):
        numbers = np.array([names.setdefault(name, len(names)) for name in trace.names], np.uint32)
        for part in filter(None, (trace, trace.host if with_host else None)):
            moved = {"name": numbers[part.name], "device": part.device + place * PROCESS_STRIDE}
            parts.append({key: getattr(part, key) for key in COLUMNS} | moved)
    order = np.argsort(np.concatenate([part["start"] for part in parts]), kind="stable")
    columns: dict[str, Any] = {
        key: np.concatenate([part[key] for part in parts])[order] for key in COLUMNS
    }
    return Trace(_info([trace.info for trace in traces]), list(names), **columns)
