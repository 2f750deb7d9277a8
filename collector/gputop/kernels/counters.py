"""CUPTI's names for the counters that gputop understands, and what a launch's values mean."""

import math
import re
from collections.abc import Mapping

_PCT_OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"

DURATION = "gpu__time_duration.sum"
# A GPU has one name of each pair.
DRAM_READ = "dram__bytes_read.sum", "dram__bytes_op_read.sum"
DRAM_WRITE = "dram__bytes_write.sum", "dram__bytes_op_write.sum"
DRAM_PEAK = "dram__bytes.sum.peak_sustained_elapsed.per_second"
SM_CLOCK = "sm__cycles_elapsed.avg.per_second"
MAX_SM_CYCLES = "sm__cycles_active.max"
TENSOR_INSTRUCTIONS = "sm__inst_executed_pipe_tensor.sum"
TENSOR_CYCLES = "sm__pipe_tensor_cycles_active.sum"
TENSOR_ACTIVE = "sm__pipe_tensor_cycles_active" + _PCT_OF_PEAK
ISSUE_ACTIVE = "sm__inst_executed_realtime" + _PCT_OF_PEAK

OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"
SM_ACTIVE = "sm__cycles_active" + _PCT_OF_PEAK
L1_HIT_RATE = "l1tex__t_sector_hit_rate.pct"
# CUPTI's own L2 hit rate needs two passes.
L2_HITS, L2_MISSES = "lts__t_sectors_lookup_hit.sum", "lts__t_sectors_lookup_miss.sum"

# metric: the unit that it says is busy
MEMORY_UNITS = {
    "lts__t_sectors" + _PCT_OF_PEAK: "L2",
    "l1tex__data_pipe_lsu_wavefronts" + _PCT_OF_PEAK: "L1",
}
SLOW_PIPES = {
    "sm__inst_executed_pipe_fp64" + _PCT_OF_PEAK: "FP64",
    "sm__inst_executed_pipe_alu" + _PCT_OF_PEAK: "integer",
    "sm__inst_executed_pipe_xu" + _PCT_OF_PEAK: "special",
}
_UNITS = {**MEMORY_UNITS, TENSOR_ACTIVE: "tensor", ISSUE_ACTIVE: "issue", **SLOW_PIPES}
BOUND_PCT = 60  # a unit that is this busy is the limit
IDLE_ISSUE_PCT = 0.5  # issuing less than this fills no pipe, however slow

PEAK_PER_CYCLE = ".sum.peak_sustained"
PRECISIONS = {"f": "FP32", "h": "FP16", "d": "FP64"}
FLOP_METRIC_PATTERN = re.compile(r"thread_inst_executed_op_([dfh])(add|mul|fma)_pred_on\.sum$")
TENSOR_OPS_PATTERN = re.compile(r"sm__ops_path_tensor_(op_[a-z]+_)?src_(\w+)\.sum$")
SASS_INSTRUCTIONS = "smsp__sass_inst_executed.sum"  # 0 if CUPTI did not patch the kernel
_TIME_DEPENDENT = re.compile(
    r"^gpu__time_|(pct_of_peak_sustained|per_cycle)_elapsed$|^(?!.*(_elapsed|peak_)).*per_second$"
)


def flop_metric(precision: str, operation: str) -> str:
    return f"smsp__sass_thread_inst_executed_op_{precision}{operation}_pred_on.sum"


def peak_flop_metric(precision: str) -> str:
    return f"sm__sass_thread_inst_executed_op_{precision}fma_pred_on{PEAK_PER_CYCLE}"


def first_value(values: Mapping[str, float], names: tuple[str, ...]) -> float | None:
    return next((values[name] for name in names if name in values), None)


def dram_bytes(values: Mapping[str, float]) -> float | None:
    read, written = first_value(values, DRAM_READ), first_value(values, DRAM_WRITE)
    return None if read is None or written is None else read + written


def unit_utilization(values: Mapping[str, float]) -> dict[str, float]:
    """Return each unit's share of its peak, as far as these values tell."""
    units = {unit: values[name] for name, unit in _UNITS.items() if name in values}
    if units.get("tensor", 0) >= BOUND_PCT:  # L1 is then busy feeding them, not holding them up
        units.pop("L1", None)
    peak_bytes = values.get(DRAM_PEAK, 0) * values.get(DURATION, 0) / 1e9
    if peak_bytes > 0 and (moved := dram_bytes(values)) is not None:
        units["DRAM"] = 100 * moved / peak_bytes
    return units


def tensor_operations(values: Mapping[str, float]) -> dict[str, float]:
    return {name: n for name, n in values.items() if n > 0 and TENSOR_OPS_PATTERN.match(name)}


def uses_tensor_cores(values: Mapping[str, float]) -> bool:
    """Return whether the kernel ran real tensor instructions."""
    # Some GPUs send plain half-precision instructions down that pipe too, at 2 cycles each.
    instructions = values.get(TENSOR_INSTRUCTIONS, 0)
    return instructions > 0 and values.get(TENSOR_CYCLES, math.inf) > 3 * instructions


def slow_pipes_are_known(values: Mapping[str, float]) -> bool:
    """Return whether the slow pipes were measured, or too little was issued to fill one."""
    measured = any(name in values for name in SLOW_PIPES)
    return measured or values.get(ISSUE_ACTIVE, math.inf) < IDLE_ISSUE_PCT


def rescale_to_kernel_time(values: Mapping[str, float]) -> dict[str, float]:
    """Rescale the rates of a range that outlasted its kernel to the busiest SM's active time."""
    if not (values.get(MAX_SM_CYCLES) and values.get(SM_CLOCK) and values.get(DURATION)):
        return {name: value for name, value in values.items() if not _TIME_DEPENDENT.search(name)}
    kernel_ns = 1e9 * values[MAX_SM_CYCLES] / values[SM_CLOCK]
    scale = values[DURATION] / kernel_ns
    rates = {name: value * scale for name, value in values.items() if _TIME_DEPENDENT.search(name)}
    return {**values, **rates, DURATION: kernel_ns}
