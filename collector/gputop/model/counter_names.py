"""CUPTI's names for the counters that gputop asks for and understands."""

import re
from collections.abc import Mapping

_OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"

DURATION = "gpu__time_duration.sum"
# Of each pair a GPU has one.
DRAM_READ = "dram__bytes_read.sum", "dram__bytes_op_read.sum"
DRAM_WRITE = "dram__bytes_write.sum", "dram__bytes_op_write.sum"
DRAM_PEAK = "dram__bytes.sum.peak_sustained_elapsed.per_second"
CLOCK = "sm__cycles_elapsed.avg.per_second"
TENSOR_INSTRUCTIONS = "sm__inst_executed_pipe_tensor.sum"
# Plain half-precision arithmetic, which some GPUs send through the tensor cores' pipe.
NOT_TENSOR = "sm__inst_executed_pipe_tensor_op_hmma_type_hfma2.sum"
TENSOR_ACTIVE = "sm__pipe_tensor_cycles_active" + _OF_PEAK
ISSUE = "sm__inst_executed_realtime" + _OF_PEAK

OCCUPANCY = "sm__warps_active.avg.pct_of_peak_sustained_active"
SM_ACTIVE = "sm__cycles_active" + _OF_PEAK
L1_HIT_RATE = "l1tex__t_sector_hit_rate.pct"
# CUPTI's own L2 hit rate needs two passes.
L2_HITS, L2_MISSES = "lts__t_sectors_lookup_hit.sum", "lts__t_sectors_lookup_miss.sum"

# metric: the unit that it says is busy
MEMORY_UNITS = {
    "lts__t_sectors" + _OF_PEAK: "L2",
    "l1tex__data_pipe_lsu_wavefronts" + _OF_PEAK: "L1",
}
PIPES = {
    "sm__inst_executed_pipe_fp64" + _OF_PEAK: "FP64",
    "sm__inst_executed_pipe_alu" + _OF_PEAK: "integer",
    "sm__inst_executed_pipe_xu" + _OF_PEAK: "special",
}
COMPUTE_UNITS = {TENSOR_ACTIVE: "tensor", ISSUE: "issue", **PIPES}
BOUND_PCT = 60  # a unit that is this busy is the limit

PER_CYCLE = ".sum.peak_sustained"
PRECISIONS = {"f": "FP32", "h": "FP16", "d": "FP64"}
ARITHMETIC = re.compile(r"thread_inst_executed_op_([dfh])(add|mul|fma)_pred_on\.sum$")
TENSOR_OPERATIONS = re.compile(r"sm__ops_path_tensor_(op_[a-z]+_)?src_(\w+)\.sum$")


def arithmetic(precision: str, operation: str) -> str:
    return f"smsp__sass_thread_inst_executed_op_{precision}{operation}_pred_on.sum"


def arithmetic_peak(precision: str) -> str:
    return f"sm__sass_thread_inst_executed_op_{precision}fma_pred_on{PER_CYCLE}"


def either(values: Mapping[str, float], names: tuple[str, ...]) -> float | None:
    return next((values[name] for name in names if name in values), None)


def dram_bytes(values: Mapping[str, float]) -> float | None:
    read, written = either(values, DRAM_READ), either(values, DRAM_WRITE)
    return None if read is None or written is None else read + written


def busy_units(values: Mapping[str, float]) -> dict[str, float]:
    """Each unit's share of its peak, as far as these values tell."""
    named = MEMORY_UNITS | COMPUTE_UNITS
    units = {unit: values[name] for name, unit in named.items() if name in values}
    moved, most = dram_bytes(values), values.get(DRAM_PEAK, 0) * values.get(DURATION, 0) / 1e9
    return units | ({"DRAM": 100 * moved / most} if moved is not None and most > 0 else {})


def tensor_operations(values: Mapping[str, float]) -> dict[str, float]:
    return {name: n for name, n in values.items() if n > 0 and TENSOR_OPERATIONS.match(name)}


def uses_tensor_cores(values: Mapping[str, float]) -> bool:
    return values.get(TENSOR_INSTRUCTIONS, 0) > values.get(NOT_TENSOR, 0) * 1.01
