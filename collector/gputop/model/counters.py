"""A request for hardware counters, and its result."""

import re
from typing import Annotated

import msgspec

from gputop.base.units import SECOND
from gputop.errors.failure import Failure

DEFAULT_HOLD_S = 2.0
MIN_HOLD_S = 0.5
MAX_HOLD_S = 30.0
MAX_METRICS = 40
MAX_PATTERN_CHARS = 1000
_METRIC_NAME = re.compile(r"[A-Za-z0-9_.]{1,200}")

METRIC_PRESETS = "flops", "occupancy", "cache"

Dim3 = tuple[int, int, int]


class Counting(msgspec.Struct, frozen=True, omit_defaults=True):
    """What to measure after a capture."""

    metrics: tuple[str, ...] = ()  # presets, and CUPTI's own names
    kernel: str | None = None  # a regular expression, searched for in the name
    hold_s: float = DEFAULT_HOLD_S  # the longest that the job may be paused, in all

    @property
    def raw_metrics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for name in self.metrics if name not in METRIC_PRESETS))

    @property
    def hold_ns(self) -> int:
        return round(self.hold_s * SECOND)

    def check(self) -> None:
        """Raise ValueError if a metric, the hold or the kernel's pattern is invalid."""
        import difflib  # not at the top, where it would add 2 ms to every start

        if len(self.metrics) > MAX_METRICS:
            raise ValueError(f"a capture takes at most {MAX_METRICS} metrics")
        for name in self.metrics:
            near = difflib.get_close_matches(name.lower(), METRIC_PRESETS, 1, 0.75)
            if near and name not in METRIC_PRESETS:
                raise ValueError(f"there is no preset {name[:200]!r}. Did you mean {near[0]}?")
            if not _METRIC_NAME.fullmatch(name):
                raise ValueError(
                    f"{name[:200]!r} is neither a preset ({', '.join(METRIC_PRESETS)}) nor a "
                    "metric's name, such as lts__t_bytes.sum"
                )
        if not MIN_HOLD_S <= self.hold_s <= MAX_HOLD_S:
            raise ValueError(f"the hold is from {MIN_HOLD_S} to {MAX_HOLD_S:.0f} s")
        if len(self.kernel or "") > MAX_PATTERN_CHARS:
            raise ValueError(f"a kernel's pattern has at most {MAX_PATTERN_CHARS} characters")
        try:
            re.compile(self.kernel or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"{self.kernel!r} is not a regular expression: {error}") from None


class MeasuredKernel(msgspec.Struct, frozen=True):
    """One kernel at one shape. Each launch has one pass's metrics."""

    name: str
    device: int
    grid: Dim3
    block: Dim3
    launches: tuple[dict[str, float], ...]


class CounterRun(msgspec.Struct, frozen=True, omit_defaults=True):
    asked: Counting
    held_ns: Annotated[int, msgspec.Meta(ge=0, le=1 << 62)] = 0
    kernels: tuple[MeasuredKernel, ...] = ()
    notes: tuple[str, ...] = ()
    error: Failure | None = None  # why there are no kernels, or not all
    during_window: bool = False  # so the timeline has the holds in it
