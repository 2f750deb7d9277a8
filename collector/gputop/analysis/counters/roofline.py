"""From one launch's counters to its rates, its shares of the peaks, and what bounds it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from gputop.model import counter_names as names
from gputop.model.report import Bottleneck

CounterValues = Mapping[str, float]


def _ratio(part: float | None, whole: float | None, scale: float = 1) -> float | None:
    return None if part is None or not whole or whole < 0 else scale * part / whole


def _flops_by_precision(values: CounterValues) -> tuple[dict[str, float], dict[str, float]]:
    """By precision: how many ran, and how many the GPU can do in a cycle."""
    counts, per_cycle = defaultdict[str, float](float), {}
    for name, value in values.items():
        if plain := names.FLOP_METRIC_PATTERN.search(name):
            precision = names.PRECISIONS[plain[1]]
            counts[precision] += value * (1 + (plain[2] == "fma"))
            per_cycle[precision] = 2 * values.get(names.peak_flop_metric(plain[1]), 0)
        elif value > 0 and (tensor := names.TENSOR_OPS_PATTERN.match(name)):
            source = tensor[2].partition("_dst_")[0]
            counts[precision := f"{source.replace('_', '/').upper()} tensor"] += value
            ends = tuple(f"src_{tensor[2]}{e}{names.PEAK_PER_CYCLE}" for e in ("", "_sparsity_off"))
            per_cycle[precision] = max(
                (v for k, v in values.items() if k.endswith(ends)), default=0
            )
    return counts, per_cycle


def _classify_bottleneck(values: CounterValues, flops_pct: float | None) -> dict[str, Any]:
    units = names.unit_utilization(values)
    if not units:
        return {}
    if flops_pct is not None and not names.tensor_operations(values):
        units["FLOPs"] = flops_pct
    unit = max(units, key=units.__getitem__)
    verdict: Bottleneck | None = Bottleneck.COMPUTE if unit not in ("DRAM", *names.MEMORY_UNITS.values()) else Bottleneck.MEMORY
    if units[unit] < names.BOUND_PCT:
        # Only once memory and arithmetic have both been seen to have room.
        seen = {"DRAM", "issue"} <= units.keys() and names.has_pipe_headroom(values)
        verdict = Bottleneck.LATENCY if seen else None
    return {"verdict": verdict or None, "busiest_unit": unit, "busiest_pct": units[unit]}


def derive_metrics(values: CounterValues) -> dict[str, Any]:
    """Fields of KernelCounters, with `flops` for one launch. What is unknown is None or absent."""
    time_ns, moved = values.get(names.DURATION), names.dram_bytes(values)
    counts, per_cycle = _flops_by_precision(values)
    # Without its tensor operations, such a kernel's count would be far too low.
    partial = names.uses_tensor_cores(values) and not names.tensor_operations(values)
    flops = sum(counts.values()) if counts and not partial else None
    precision = max(counts, key=counts.__getitem__) if flops else None
    peak_flops = per_cycle.get(precision or "", 0) * values.get(names.SM_CLOCK, 0) or None
    bandwidth, rate = _ratio(moved, time_ns, 1e9), _ratio(flops, time_ns, 1e9)
    hits, misses = values.get(names.L2_HITS), values.get(names.L2_MISSES)
    flops_pct = _ratio(rate, peak_flops, 100)
    return _classify_bottleneck(values, flops_pct) | {
        "flops": flops,
        "duration_us": _ratio(time_ns, 1000),
        "dram_read_bytes": names.first_value(values, names.DRAM_READ),
        "dram_write_bytes": names.first_value(values, names.DRAM_WRITE),
        "tensor_instructions": values.get(names.TENSOR_INSTRUCTIONS),
        "dram_bytes_per_s": bandwidth,
        "peak_dram_bytes_per_s": values.get(names.DRAM_PEAK),
        "dram_peak_pct": _ratio(bandwidth, values.get(names.DRAM_PEAK), 100),
        "precision": precision,
        "flops_per_s": rate,
        "peak_flops_per_s": peak_flops,
        "flops_peak_pct": flops_pct,
        "flops_per_byte": _ratio(flops, moved),
        "occupancy_pct": values.get(names.OCCUPANCY),
        "sm_active_pct": values.get(names.SM_ACTIVE),
        "l1_hit_pct": values.get(names.L1_HIT_RATE),
        "l2_hit_pct": None if hits is None or misses is None else _ratio(hits, hits + misses, 100),
    }
