"""A request for hardware counters, and what came of it."""

import difflib
import re
from typing import Annotated

import msgspec

from gputop.base.units import SECOND, duration
from gputop.errors.failure import Failure

USUAL_HOLD_S, SHORTEST_HOLD_S, LONGEST_HOLD_S = 2.0, 0.5, 30.0
MOST_METRICS = 40
LONGEST_PATTERN = 1000
_METRIC = re.compile(r"[A-Za-z0-9_.]{1,200}")

PRESETS = "flops", "occupancy", "cache"

FOR_COUNTERS = "PyTorch's public builds record none. To measure them: gputop capture --counters"
NO_KINETO_COUNTERS = f"This trace asked for hardware counters, and holds none. {FOR_COUNTERS}"

Shape = tuple[int, int, int]


class Counting(msgspec.Struct, frozen=True, omit_defaults=True):
    """What to measure after a capture."""

    metrics: tuple[str, ...] = ()  # presets, and CUPTI's own names
    kernel: str | None = None  # a regular expression, searched for in the name
    hold_s: float = USUAL_HOLD_S

    @property
    def named(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(name for name in self.metrics if name not in PRESETS))

    @property
    def hold_ns(self) -> int:
        return round(self.hold_s * SECOND)

    @property
    def warning(self) -> str:
        most = duration(self.hold_ns)
        return f"Counters will hold the job up for at most {most} in all; longer on a shared GPU."

    def check(self) -> None:
        """Raises ValueError."""
        if len(self.metrics) > MOST_METRICS:
            raise ValueError(f"a capture takes at most {MOST_METRICS} metrics")
        for name in self.metrics:
            if name not in PRESETS and (
                near := difflib.get_close_matches(name.lower(), PRESETS, 1, 0.75)
            ):
                raise ValueError(f"there is no preset {name[:200]!r}. Did you mean {near[0]}?")
            if not _METRIC.fullmatch(name):
                raise ValueError(
                    f"{name[:200]!r} is neither a preset ({', '.join(PRESETS)}) nor a metric's "
                    "name, such as lts__t_bytes.sum"
                )
        if not SHORTEST_HOLD_S <= self.hold_s <= LONGEST_HOLD_S:
            raise ValueError(f"the hold is from {SHORTEST_HOLD_S} to {LONGEST_HOLD_S:.0f} s")
        if len(self.kernel or "") > LONGEST_PATTERN:
            raise ValueError(f"a kernel's pattern has at most {LONGEST_PATTERN} characters")
        try:
            re.compile(self.kernel or "")
        except (re.error, RecursionError, OverflowError) as error:
            raise ValueError(f"{self.kernel!r} is not a regular expression: {error}") from None


class CountedKernel(msgspec.Struct, frozen=True):
    """One kernel at one shape. Each launch has one pass's metrics."""

    name: str
    device: int
    grid: Shape
    block: Shape
    launches: tuple[dict[str, float], ...]


class CounterRun(msgspec.Struct, frozen=True, omit_defaults=True):
    asked: Counting
    held_ns: Annotated[int, msgspec.Meta(ge=0, le=1 << 62)] = 0
    kernels: tuple[CountedKernel, ...] = ()
    notes: tuple[str, ...] = ()
    error: Failure | None = None  # why there are no kernels, or not all
    during_window: bool = False  # so the timeline has the holds in it
