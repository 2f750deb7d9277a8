"""How a metric is declared: its unit, graph, column, Prometheus names and source.

Each table of metrics stands beside its struct, in gpu.py and snapshot.py.
"""

from collections.abc import Callable, Iterable
from enum import Enum, auto
from functools import cache, partial
from typing import Any

from msgspec import Struct

from gputop.base import units

DEFAULT_GRAPHS = ("utilization_pct", "sm_active_pct", "memory_used_bytes", "power_w")
LAST = 1000  # a position after all those that are given


class Unit(Struct, frozen=True):
    """What a key's suffix says about its values."""

    suffix: str
    format: Callable[[float | None], str]
    graph_top: float | None = None
    prometheus_suffix: str = ""
    prometheus_scale: float = 1


def _format_decimal(value: float | None) -> str:
    return units.UNKNOWN if value is None else f"{value:.1f}"


_UNITS = (
    Unit("_pct", units.format_pct, 100, "_ratio", 0.01),
    Unit("_bytes", units.format_bytes, None, "_bytes"),
    Unit("_bytes_per_s", units.format_throughput, 1 << 20, "_bytes_per_second"),
    Unit("_w", partial(units.format_int, suffix="W"), None, "_watts"),
    Unit("_j", units.format_energy, None, "_joules"),
    Unit("_c", partial(units.format_int, suffix="C"), 100, "_celsius"),
    Unit("_mhz", partial(units.format_int, suffix="MHz"), None, "_hertz", 1e6),
    Unit("", _format_decimal),
)


@cache
def _find_unit(key: str) -> Unit:
    return next(unit for unit in _UNITS if key.endswith(unit.suffix))


class Show(Enum):
    """When a column is shown though the user has not named it."""

    ALWAYS = auto()
    IF_KNOWN = auto()
    NEVER = auto()


class ColumnSpec(Struct, frozen=True):
    """A column of the GPU table that shows one metric. The user names it by its title."""

    title: str
    description: str
    position: int = LAST
    show: Show = Show.NEVER
    drop_priority: int = 8  # on a narrow screen the highest is left out first; 0 never is
    width: int = 4  # or the title's, if that is more
    has_bar: bool = False


class Refresh(Enum):
    """How often NVML is asked for a value."""

    EVERY_SAMPLE = auto()
    SLOW = auto()
    ONCE = auto()


class NvmlQuery(Struct, frozen=True):
    """The one NVML call that gives a metric."""

    call: str | int  # a function's name after nvmlDeviceGet, or the id of an NVML field
    arguments: tuple[int, ...] = ()
    convert: Callable[[Any], object] | None = None  # not called if NVML has no answer
    refresh: Refresh = Refresh.EVERY_SAMPLE


class DcgmSpec(Struct, frozen=True):
    """The profiling field that gives a metric where GPM is missing."""

    id: int
    name: str  # after DCGM_FI_PROF_
    name_since_4_6: str | None = None
    priority: int = LAST  # where the counters cannot take all at once, the lowest are kept


class HwmonFile(Struct, frozen=True):
    """The file in an AMD GPU's hwmon folder whose integer gives a metric."""

    name: str
    maximum: int = 1 << 63  # anything higher is junk
    convert: Callable[[int], object] = int


class Metric(Struct, frozen=True):
    """Everything about a field but its type. Its unit follows from the end of its key."""

    key: str  # the field's name, which is its JSON key and CSV column
    help: str = ""  # for Prometheus; without one it is not exported
    label: str = ""  # for graphs; without one it has neither a graph nor a history
    colour: str = "green"
    position: int = LAST  # among the graphs
    top_key: str | None = None  # the field that gives the top of its graph, if not its unit
    column: ColumnSpec | None = None
    is_counter: bool = False
    exported_as: str | None = None  # in place of the name that follows from its key
    dcgm_name: str | None = None  # in dcgm-exporter's pages, after DCGM_FI_DEV_
    # A GPU's metric with none of these sources is worked out in sources/.
    nvml: NvmlQuery | None = None
    gpm_id: int | None = None
    dcgm: DcgmSpec | None = None
    hwmon: HwmonFile | None = None

    @property
    def unit(self) -> Unit:
        return _find_unit(self.key)

    def value(self, row: object) -> float | None:
        value: float | None = getattr(row, self.key)
        return value

    def format(self, value: float | None) -> str:
        return self.unit.format(value)

    def axis_max(self, row: object, peak: float) -> float:
        """Return the top of a graph whose highest value is `peak`."""
        top = getattr(row, self.top_key) if self.top_key else self.unit.graph_top
        return max(top or 0, peak) or 1


def select_graphed(metrics: Iterable[Metric]) -> tuple[Metric, ...]:
    """Return those that have a graph and a history, in the order of their graphs."""
    return tuple(sorted((m for m in metrics if m.label), key=lambda metric: metric.position))
