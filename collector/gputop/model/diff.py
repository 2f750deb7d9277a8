"""How one trace differs from another. Field names are the JSON keys."""

import msgspec

from gputop.base.enums import StrEnum


class Verdict(StrEnum):
    """How a kernel, the step or the idle time changed."""

    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"
    NEW = "new"
    MISSING = "missing"
    UNSURE = "unsure"
    MORE_CALLS = "more_calls"  # only where there are no steps
    FEWER_CALLS = "fewer_calls"


class DurationStats(msgspec.Struct, frozen=True):
    mean_us: float
    stddev_us: float | None
    samples: int
    calls: float | None = None


class Change(msgspec.Struct, frozen=True):
    name: str
    raw_name: str
    verdict: Verdict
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
