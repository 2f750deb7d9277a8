"""The top kernels of a running job. Field names are the JSON keys."""

import msgspec


class KernelRate(msgspec.Struct, frozen=True):
    """One kernel's share of the GPU time, and how often it runs."""

    name: str
    raw_name: str
    share_pct: float
    calls_per_s: float
    mean_us: float


class LiveKernels(msgspec.Struct, frozen=True, kw_only=True):
    """One update of `capture --live`, over the latest windows."""

    schema: int = 1
    time: float
    pid: int
    windows: int
    sampled_us: float  # the total length of the windows
    kernels_per_s: float
    dropped_count: int
    unfinished_count: int
    kernels: list[KernelRate]
    warnings: list[str]
