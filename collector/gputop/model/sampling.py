"""The options and limits of a collector's sampling."""

import os
from dataclasses import dataclass, field

DCGM_ENV = "GPUTOP_DCGM"
MIN_INTERVAL_S = 0.1
MAX_INTERVAL_S = 86400.0


@dataclass(frozen=True)
class SamplingOptions:
    """How a collector samples, apart from the interval, which each client chooses."""

    dcgm: str = field(default_factory=lambda: os.environ.get(DCGM_ENV) or "auto")
    idle_after_s: float = 600.0  # before a process that holds memory is flagged
    dcgm_library: str | None = None  # tried before the loader's own search
    history: bool = True  # of no use to a collector's only client, which sees every sample
