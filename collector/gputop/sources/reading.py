"""What the sampler asks of a GPU of any vendor."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from gputop.model.snapshot import Gpu, Process


@dataclass(frozen=True)
class GpuReading:
    gpu: Gpu
    processes: tuple[Process, ...] | None = None  # under the driver's pids; None if it won't say


class GpuReader(Protocol):
    """Any call but `failed` may block for ever."""

    def read(self) -> GpuReading: ...

    def failed(self, cause: str) -> GpuReading:
        """A reading with only the GPU's names, and an error that ends in its fix."""

    def responds(self) -> bool:
        """A quick check between samples. False asks for a sample now."""

    def close(self) -> None: ...


def sysfs_root() -> Path:
    return Path(os.environ.get("GPUTOP_SYSFS") or "/sys")
