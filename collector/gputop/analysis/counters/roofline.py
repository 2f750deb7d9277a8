"""Derives a launch's rates, its shares of the peaks and its bottleneck from its counters."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from gputop.kernels import counters as names
from gputop.model.report import Bottleneck

CounterValues = Mapping[str, float]


def _ratio(part: float | None, total: float | None, scale: float = 1) -> float | None:
    return None if part is None or not total or total < 0 else scale * part / total


def _flops_by_precision(values: CounterValues) -> tuple[dict[str, float], dict[str, float]]:
    """Return by precision how many operations ran, and how many the GPU can do in a cycle."""
    counts, per_cycle = defaultdict[str, float](float), {}
    for name, value in values.items():
        if plain := names.FLOP_METRIC_PATTERN.search(name):
            precision = names.PRECISIONS[plain[1]]
            lanes = 2 if precision == "FP16" else 1  # its instructions work on pairs
            counts[precision] += lanes * value * (2 if plain[2] == "fma" else 1)
            per_cycle[precision] = lanes * 2 * values.get(names.peak_flop_metric(plain[1]), 0)
        elif value > 0 and (tensor := names.TENSOR_OPS_PATTERN.match(name)):
            source = tensor[2].partition("_dst_")[0]
            counts[precision := f"{source.replace('_', '/').upper()} tensor"] += value
            ends = tuple(f"src_{tensor[2]}{e}{names.PEAK_PER_CYCLE}" for e in ("", "_sparsity_off"))
            peaks = (peak for key, peak in values.items() if key.endswith(ends))
            per_cycle[precision] = max(peaks, default=0)
    return counts, per_cycle


def _peak_of_mix(counts: dict[str, float], per_cycle: dict[str, float]) -> tuple[str, float]:
    """Return the precision that is nearest its own peak, and all FLOPs in a cycle at that peak."""
    commonest = max(counts, key=counts.__getitem__)
    if not per_cycle[commonest]:
        return commonest, 0
    cycles = {each: count / per_cycle[each] for each, count in counts.items() if per_cycle[each]}
    nearest = max(cycles, key=cycles.__getitem__)
    return nearest, per_cycle[nearest] * (sum(counts.values()) / counts[nearest])


def _classify_bottleneck(values: CounterValues, flops_pct: float | None) -> dict[str, Any]:
    """Return the busiest unit and the verdict, as fields of KernelCounters."""
    if not (units := names.unit_utilization(values)):
        return {}
    if flops_pct is not None and not names.tensor_operations(values):
        units["FLOPs"] = flops_pct
    busiest, verdict = max(units, key=units.__getitem__), None
    if units[busiest] >= names.BOUND_PCT:
        is_memory = busiest in ("DRAM", *names.MEMORY_UNITS.values())
        verdict = Bottleneck.MEMORY if is_memory else Bottleneck.COMPUTE
    elif {"DRAM", "issue"} <= units.keys() and names.slow_pipes_are_known(values):
        verdict = Bottleneck.LATENCY  # memory and arithmetic were both seen to have room
    return {"verdict": verdict, "busiest_unit": busiest, "busiest_pct": units[busiest]}


def derive_metrics(values: CounterValues) -> dict[str, Any]:
    """Return fields of KernelCounters for one launch. What is unknown is None or absent."""
    time_ns, moved = values.get(names.DURATION), names.dram_bytes(values)
    counts, per_cycle = _flops_by_precision(values)
    # Without its tensor operations, such a kernel's count would be far too low.
    partial = names.uses_tensor_cores(values) and not names.tensor_operations(values)
    flops = sum(counts.values()) if counts and not partial else None
    precision, peak_per_cycle = _peak_of_mix(counts, per_cycle) if flops else (None, 0)
    peak_flops = peak_per_cycle * values.get(names.SM_CLOCK, 0) or None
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
