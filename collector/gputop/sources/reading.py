"""The interface through which a GPU of any vendor is read."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from gputop.model.snapshot import Process
from gputop.model.snapshot_gpu import Gpu

GpuFields = dict[str, Any]  # values by their keys in Gpu

MAX_PID = 1 << 22
BUSY_PCT = 50  # the utilisation from which a GPU counts as busy


@dataclass(frozen=True)
class GpuReading:
    """A GPU, and the processes that its driver lists."""

    gpu: Gpu
    processes: tuple[Process, ...] | None = None  # under the driver's pids; None if it won't say


class GpuReader(Protocol):
    """Reads one GPU. Any call but `failed` may block for ever."""

    def read(self) -> GpuReading: ...

    def failed(self, cause: str) -> GpuReading:
        """Return a reading with only the GPU's names, and an error that ends in its fix."""

    def responds(self) -> bool:
        """Check the GPU quickly, between samples. False asks for a sample now."""

    def close(self) -> None: ...


def sysfs_root() -> Path:
    return Path(os.environ.get("GPUTOP_SYSFS") or "/sys")
