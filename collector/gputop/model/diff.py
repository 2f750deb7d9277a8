"""How one trace differs from another. Field names are the JSON keys."""

import msgspec

from gputop.base.enums import StrEnum


class ChangeVerdict(StrEnum):
    SLOWER = "slower"
    FASTER = "faster"
    SAME = "same"
    NEW = "new"
    MISSING = "missing"
    UNSURE = "unsure"
    MORE_CALLS = "more_calls"  # only where there are no steps
    FEWER_CALLS = "fewer_calls"


class DiffBasis(StrEnum):
    """What the compared times are of."""

    STEP = "step"
    CALL = "call"  # where either trace has no steps


class DurationStats(msgspec.Struct, frozen=True):
    """A time in one trace, over `samples` steps or calls."""

    mean_us: float
    stddev_us: float | None
    samples: int
    calls: float | None = None


class Change(msgspec.Struct, frozen=True):
    """One time in both traces. A change of up to `noise_us` means nothing."""

    name: str
    raw_name: str
    verdict: ChangeVerdict
    before: DurationStats | None
    after: DurationStats | None
    change_us: float
    noise_us: float | None


class Diff(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    per: DiffBasis
    step: Change | None
    idle: Change | None
    kernels: list[Change]
    warnings: list[str]
