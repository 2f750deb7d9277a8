"""The interface through which a GPU of any vendor is read."""

import os
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from gputop.model.gpu import Gpu
from gputop.model.snapshot import Process

GpuFields = dict[str, Any]  # values by their keys in Gpu

MAX_PID = 1 << 22
BUSY_PCT = 50  # the utilisation from which a GPU counts as busy


@dataclass(frozen=True)
class GpuReading:
    gpu: Gpu
    processes: tuple[Process, ...] | None = None  # under the driver's pids; None if it won't say


class GpuReader(ABC):
    """Reads one GPU. Any call but `failed` may block for ever."""

    _identity: Gpu  # with only its names
    _fix: str  # what to do when it fails

    @abstractmethod
    def read(self) -> GpuReading: ...

    def failed(self, cause: str) -> GpuReading:
        """Return a reading with only the GPU's names, and an error that ends in its fix."""
        return GpuReading(replace(self._identity, error=f"{cause}. {self._fix}"))

    def responds(self) -> bool:
        """Check the GPU quickly, between samples. False asks for a sample now."""
        return True

    def close(self) -> None:  # noqa: B027
        """Release whatever is held open."""


def sysfs_root() -> Path:
    return Path(os.environ.get("GPUTOP_SYSFS") or "/sys")
