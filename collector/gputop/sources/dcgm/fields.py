"""The DCGM fields that gputop shows, and how their values become metrics."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gputop.model.gpu import ALL_GPU_METRICS, MigInstance
from gputop.sources.reading import BUSY_PCT

EntityKey = tuple[str, int | None]  # a GPU's UUID, and NVML's id of a GPU instance on it
MetricsByEntity = dict[EntityKey, dict[str, float]]
RawValues = dict[int, float]  # by field id, in DCGM's units


class DcgmReading(NamedTuple):
    """The metrics that DCGM gives, and by UUID why a GPU lacks some."""

    metrics: MetricsByEntity
    notes: dict[str, str]


class DcgmField(NamedTuple):
    """A profiling field, and the key of the metric that it gives."""

    key: str
    id: int
    name: str
    name_since_4_6: str | None

    @property
    def is_ratio(self) -> bool:
        return self.key.endswith("_pct")


_SPECS = {metric.key: metric.dcgm for metric in ALL_GPU_METRICS if metric.dcgm}
DCGM_FIELDS = tuple(
    DcgmField(key, spec.id, spec.name, spec.name_since_4_6)
    for key, spec in sorted(_SPECS.items(), key=lambda item: item[1].priority)
)
UTILIZATION, ENGINE_ACTIVE, SM_ACTIVE = 203, 1001, 1002
NVLINK_FIELD_IDS = frozenset(field.id for field in DCGM_FIELDS if field.key.startswith("nvlink"))

MAX_SAMPLE_AGE_S = 65.0  # two periods of a client that samples every 30 s, as dcgm-exporter does

_MAX_BYTES_PER_S = 1e13  # every sentinel lies above
_MIN_SENTINEL = 1 << 47


def _applicable_fields(key: EntityKey) -> list[DcgmField]:
    return [f for f in DCGM_FIELDS if key[1] is None or f.key in MigInstance.__struct_fields__]


def _convert_value(field: DcgmField, values: RawValues) -> float | None:
    value = values.get(field.id, math.nan)
    if not 0 <= value < _MAX_BYTES_PER_S:  # true of NaN too
        return None
    if not field.is_ratio:
        return round(value)
    percent = round(value * 100.0, 1)
    return percent if percent <= 100 else None


def convert_values(key: EntityKey, values: RawValues) -> dict[str, float]:
    converted = {f.key: _convert_value(f, values) for f in _applicable_fields(key)}
    return {name: value for name, value in converted.items() if value is not None}


def find_invalid_ratios(key: EntityKey, values: RawValues) -> list[DcgmField]:
    """Return the ratios that are numbers, and not DCGM's sentinels, but lie outside 0 to 1."""
    return [
        field
        for field in _applicable_fields(key)
        if field.is_ratio
        and values.get(field.id, math.nan) < _MIN_SENTINEL
        and _convert_value(field, values) is None
    ]


def find_missing_fields(
    uuid: str, metrics: MetricsByEntity, values: Mapping[EntityKey, RawValues]
) -> list[DcgmField]:
    """Return what neither the GPU nor an instance on it has, other than as an impossible value.

    NVLink's fields do not count, since a GPU may have no links.
    """
    keys = [key for key in metrics if key[0] == uuid] or [(uuid, None)]
    wanted = {f for key in keys for f in _applicable_fields(key) if f.id not in NVLINK_FIELD_IDS}
    present = {name for key in keys for name in metrics.get(key, ())}
    present |= {f.key for k in values if k[0] == uuid for f in find_invalid_ratios(k, values[k])}
    return [field for field in DCGM_FIELDS if field in wanted and field.key not in present]


def find_missing_in_instance(
    key: EntityKey, metrics: MetricsByEntity, values: RawValues
) -> list[DcgmField]:
    """Return what a MIG instance has no value for, though its GPU or another instance has."""
    if key[1] is None:
        return []
    elsewhere = {name for other in metrics if other[0] == key[0] for name in metrics[other]}
    invalid = (field.key for field in find_invalid_ratios(key, values))
    missing = elsewhere.difference(metrics.get(key, ()), invalid)
    return [field for field in _applicable_fields(key) if field.key in missing]


def has_no_activity(values: Mapping[int, float]) -> bool:
    """Return whether all ratios are 0, among them one that any kernel moves, unlike a pipe's."""
    ratios = (ENGINE_ACTIVE, *(field.id for field in DCGM_FIELDS if field.is_ratio))
    return (ENGINE_ACTIVE in values or SM_ACTIVE in values) and not any(map(values.get, ratios))


def is_busy(utilization_pct: float) -> bool:
    return BUSY_PCT <= utilization_pct <= 100


def is_stuck(values: Mapping[int, float]) -> bool:
    """Return whether a busy GPU shows no activity. After a fault, DCGM can store fresh zeros."""
    return has_no_activity(values) and is_busy(values.get(UTILIZATION, 0))
