"""What the user can choose of how a collector samples."""

import os
from dataclasses import dataclass, field

DCGM_VARIABLE = "GPUTOP_DCGM"


@dataclass(frozen=True)
class Sampling:
    dcgm: str = field(default_factory=lambda: os.environ.get(DCGM_VARIABLE) or "auto")
    idle_after_s: float = 600.0  # before a process that holds memory is flagged
    dcgm_library: str | None = None  # tried before the loader's own search
