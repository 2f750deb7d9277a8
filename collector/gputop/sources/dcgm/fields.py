"""The DCGM fields that gputop shows, and how their values become figures."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from gputop.model.snapshot import MigInstance

EntityKey = tuple[str, int | None]  # a GPU's UUID, and NVML's id of a GPU instance on it
MetricsByEntity = dict[EntityKey, dict[str, float]]
RawValues = dict[int, float]  # by field id, in DCGM's units


class DcgmField(NamedTuple):
    id: int
    key: str
    name: str  # after DCGM_FI_PROF_
    new_name: str | None = None  # from DCGM 4.6

    @property
    def is_ratio(self) -> bool:
        return self.key.endswith("_pct")


# By worth: where the counters cannot take all at once, the earlier ones are kept.
DCGM_FIELDS = (
    DcgmField(1002, "sm_active_pct", "SM_ACTIVE", "SM_UTIL_RATIO"),
    DcgmField(1004, "tensor_active_pct", "PIPE_TENSOR_ACTIVE", "TENSOR_UTIL_RATIO"),
    DcgmField(1005, "dram_active_pct", "DRAM_ACTIVE", "DRAM_UTIL_RATIO"),
    DcgmField(1003, "sm_occupancy_pct", "SM_OCCUPANCY", "SM_OCCUPANCY_RATIO"),
    DcgmField(1007, "fp32_active_pct", "PIPE_FP32_ACTIVE", "FP32_UTIL_RATIO"),
    DcgmField(1008, "fp16_active_pct", "PIPE_FP16_ACTIVE", "FP16_UTIL_RATIO"),
    DcgmField(1006, "fp64_active_pct", "PIPE_FP64_ACTIVE", "FP64_UTIL_RATIO"),
    DcgmField(1009, "pcie_tx_bytes_per_s", "PCIE_TX_BYTES"),
    DcgmField(1010, "pcie_rx_bytes_per_s", "PCIE_RX_BYTES"),
    DcgmField(1011, "nvlink_tx_bytes_per_s", "NVLINK_TX_BYTES"),
    DcgmField(1012, "nvlink_rx_bytes_per_s", "NVLINK_RX_BYTES"),
)
UTILIZATION, ENGINE_ACTIVE, SM_ACTIVE = 203, 1001, 1002
NVLINK_FIELD_IDS = frozenset(field.id for field in DCGM_FIELDS if field.key.startswith("nvlink"))

MAX_SAMPLE_AGE_S = 65.0  # two periods of a client that samples every 30 s, as dcgm-exporter does

_MAX_BYTES_PER_S = 1e13  # bytes a second; every sentinel lies above
_MIN_SENTINEL = 1 << 47
_BUSY_PCT = 50


def _applicable_fields(key: EntityKey) -> list[DcgmField]:
    return [f for f in DCGM_FIELDS if key[1] is None or f.key in MigInstance.__struct_fields__]


def _convert_value(field: DcgmField, value: float) -> float | None:
    if not 0 <= value < _MAX_BYTES_PER_S:  # true of NaN too
        return None
    if not field.is_ratio:
        return round(value)
    percent = round(value * 100.0, 1)
    return percent if percent <= 100 else None


def convert_values(key: EntityKey, values: RawValues) -> dict[str, float]:
    figures = (
        (f.key, _convert_value(f, values.get(f.id, math.nan))) for f in _applicable_fields(key)
    )
    return {name: figure for name, figure in figures if figure is not None}


def find_invalid_ratios(key: EntityKey, values: RawValues) -> list[DcgmField]:
    """Returns the ratios that are numbers, and not DCGM's sentinels, but lie outside 0 to 1."""
    return [
        field
        for field in _applicable_fields(key)
        if field.is_ratio
        and (value := values.get(field.id, math.nan)) < _MIN_SENTINEL
        and _convert_value(field, value) is None
    ]


def find_missing_fields(
    uuid: str, figures: MetricsByEntity, values: Mapping[EntityKey, RawValues]
) -> list[DcgmField]:
    """Returns what neither the GPU nor an instance on it has, other than as an impossible value.

    To have no NVLink is no lack.
    """
    keys = [key for key in figures if key[0] == uuid] or [(uuid, None)]
    wanted = {
        field
        for key in keys
        for field in _applicable_fields(key)
        if field.id not in NVLINK_FIELD_IDS
    }
    had = {name for key in keys for name in figures.get(key, ())}
    had |= {
        f.key for key in values if key[0] == uuid for f in find_invalid_ratios(key, values[key])
    }
    return [field for field in DCGM_FIELDS if field in wanted and field.key not in had]


def find_missing_in_instance(
    key: EntityKey, figures: MetricsByEntity, values: RawValues
) -> list[DcgmField]:
    """Returns what a MIG instance has no value for, though its GPU or another instance has."""
    if key[1] is None:
        return []
    elsewhere = {name for other in figures if other[0] == key[0] for name in figures[other]}
    missing = elsewhere.difference(
        figures.get(key, ()), (f.key for f in find_invalid_ratios(key, values))
    )
    return [field for field in _applicable_fields(key) if field.key in missing]


def has_no_activity(values: Mapping[int, float]) -> bool:
    """It takes one of the two that any kernel moves: a busy GPU may leave a pipe idle."""
    ratios = (ENGINE_ACTIVE, *(field.id for field in DCGM_FIELDS if field.is_ratio))
    return (ENGINE_ACTIVE in values or SM_ACTIVE in values) and not any(map(values.get, ratios))


def is_stuck(values: Mapping[int, float]) -> bool:
    """After a fault, DCGM can go on storing fresh zeros with a good status."""
    return has_no_activity(values) and _BUSY_PCT <= values.get(UTILIZATION, 0) <= 100
