"""How one trace differs from another. Field names are the JSON keys."""

import msgspec

SLOWER, FASTER, SAME, NEW, MISSING, UNSURE = "slower", "faster", "same", "new", "missing", "unsure"
MORE_CALLS, FEWER_CALLS = "more_calls", "fewer_calls"  # where there are no steps


class DurationStats(msgspec.Struct, frozen=True):
    mean_us: float
    stddev_us: float | None
    samples: int
    calls: float | None = None


class Change(msgspec.Struct, frozen=True):
    name: str
    raw_name: str
    verdict: str
    before: DurationStats | None
    after: DurationStats | None
    change_us: float
    noise_us: float | None


class Diff(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    per: str  # "step", or "call" where either trace has none
    step: Change | None
    idle: Change | None
    kernels: list[Change]
    warnings: list[str]
