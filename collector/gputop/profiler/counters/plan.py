"""Spreads metrics over sets of one pass each, and says which a kernel needs next."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Protocol

from gputop.errors.failure import GputopError
from gputop.model import counter_names as names
from gputop.model.counters import METRIC_PRESETS, Counting

MetricSet = tuple[str, ...]

_ROLLUP_SUFFIXES = ".sum", ".avg", ".pct", ".ratio", ".avg.pct_of_peak_sustained_elapsed"
_PRESET_METRICS: dict[str, list[MetricSet]] = {
    "flops": [
        (*(names.flop_metric(p, op) for op in ("add", "mul", "fma")), names.peak_flop_metric(p))
        for p in names.PRECISIONS
    ],
    "occupancy": [(names.OCCUPANCY,), (names.SM_ACTIVE,)],
    "cache": [(names.L1_HIT_RATE,), (names.L2_HITS,), (names.L2_MISSES,)],
}
# Each type of tensor operation takes a pass, so a kernel's name says which to try first.
# After that come those that other kernels had, and then the commonest. cuBLAS's nvjet kernels give
# their types as letters, and cuDNN's wgmma_f16 is either 16-bit type.
_TENSOR_DTYPE_PATTERNS = {
    "bf16": r"bf16|bfloat16|_t[st]t_",
    "fp16": r"(?<!b)(?<!gmma_)(f|fp)16|half|_h[sh]h_|hgemm|h\d{3,5}gemm",
    "tf32": r"tf32|s1688|_sss_",
    "fp8": r"e4m3|e5m2|fp8|_[qr]{2}\w{2,3}_",
    "int8": r"int8|i8|imma",
    "fp4": r"fp4|e2m1",
    "fp64": r"f64|double|d884|dmma",
}


class PassCounter(Protocol):
    def metric_names(self) -> list[str]: ...

    def passes(self, metrics: Sequence[str]) -> int | None: ...


def needs_instrumentation(metrics: Iterable[str]) -> bool:
    """CUPTI counts these by patching the kernel, which then runs many times as long."""
    return any("_sass_" in name for name in metrics)


class MetricPlan:
    """Raises GputopError for a named metric that cannot be measured.

    `pushed` is for ranges that last longer than their kernel.
    """

    def __init__(self, oracle: PassCounter, counting: Counting, pushed: bool = False) -> None:
        self._oracle = oracle
        self._known = dict.fromkeys(oracle.metric_names())
        self._tensor_sets: dict[str, list[MetricSet]] = {}
        self._operations_met: set[str] = set()
        # In every set that has room for them, so that each launch has rates of its own.
        timing = names.DURATION, names.SM_CLOCK, *[names.MAX_SM_CYCLES] * pushed
        traffic = *names.DRAM_READ, *names.DRAM_WRITE, names.DRAM_PEAK
        self._anchors = self._filled((), (*timing, *traffic))
        basic = [(name,) for name in (*traffic, names.TENSOR_INSTRUCTIONS)]
        first = self._packed([*basic, (names.TENSOR_ACTIVE, names.TENSOR_CYCLES)], [self._anchors])
        first[0] = self._filled(first[0], (names.ISSUE_ACTIVE, *names.MEMORY_UNITS))
        for name in counting.raw_metrics:
            self._check(name)
        bundles = [bundle for name in counting.metrics for bundle in _PRESET_METRICS.get(name, ())]
        bundles = [*((name,) for name in counting.raw_metrics), *bundles]
        witnessed = (
            each + (names.SASS_INSTRUCTIONS,) * needs_instrumentation(each) for each in bundles
        )
        self.base_sets = self._packed(witnessed, first)

    def _present(self, metrics: Iterable[str]) -> MetricSet:
        return tuple(name for name in metrics if name.partition(".")[0] in self._known)

    def _fits(self, metrics: MetricSet) -> bool:
        return bool(metrics) and self._oracle.passes(metrics) == 1

    def _filled(self, metrics: MetricSet, extras: Iterable[str]) -> MetricSet:
        """With those of the extras for which there is room."""
        for extra in self._present(extras):
            metrics += (extra,) * self._fits((*metrics, extra))
        return metrics

    def _packed(
        self, bundles: Iterable[MetricSet], sets: Sequence[MetricSet] = ()
    ) -> list[MetricSet]:
        """A bundle stays together. One that this GPU cannot read in a pass is left out."""
        packed = list(sets)
        for bundle in map(self._present, bundles):
            if any(set(bundle) <= set(each) for each in packed):
                continue
            for place, base in enumerate((*packed, self._anchors, ())):
                if self._fits(joined := tuple(dict.fromkeys(base + bundle))):
                    packed[place : place + 1] = [joined]
                    break
        return packed

    def _suggestion(self, name: str) -> str:
        base = name.partition(".")[0]
        bases = [base] if base in self._known else difflib.get_close_matches(base, self._known)
        near = []
        for each in bases:
            wholes = (each + end for end in (name[len(base) :], *_ROLLUP_SUFFIXES))
            near += [next((w for w in wholes if self._oracle.passes([w]) is not None), each)]
        if near:
            return f"Did you mean {' or '.join(near)}?"
        return f"The presets are {', '.join(METRIC_PRESETS)}. ncu --query-metrics lists all the others."

    def _check(self, name: str) -> None:
        if (passes := self._oracle.passes([name])) is None:
            raise GputopError("unknown_metric", metric=name, fix=self._suggestion(name))
        if passes > 1:
            raise GputopError("metric_needs_passes", metric=name, passes=passes)

    @cached_property
    def _pipes(self) -> list[MetricSet]:
        return self._packed((name,) for name in names.SLOW_PIPES)

    def _operation_counters(self, kind: str) -> Iterator[MetricSet]:
        """With its peak for dense matrices. One that needs two passes is read by instruction."""
        found = (names.TENSOR_OPS_PATTERN.match(f"{name}.sum") for name in self._known)
        plain = [m for m in found if m and not re.search("_sparsity_|_realtime", m[2])]
        for whole in plain:
            if whole[1] or kind != next(
                (k for k in _TENSOR_DTYPE_PATTERNS if k in whole[2].split("_")), None
            ):
                continue
            parts = [m[0] for m in plain if m[1] and m[2] == whole[2]]
            dense = (n.removesuffix(".sum") + "_sparsity_off" for n in (whole[0], *parts))
            peaks = self._present(dense) or (whole[0].removesuffix(".sum"),)
            per_cycle = tuple(name + names.PEAK_PER_CYCLE for name in peaks)
            for name in [whole[0]] if self._fits((whole[0],)) else parts:
                yield name, *per_cycle

    def _for_tensor_operations(self, kernel: str) -> Iterator[MetricSet]:
        def rank(kind: str) -> tuple[bool, bool]:
            had = any(kind in name.replace(".", "_").split("_") for name in self._operations_met)
            return not re.search(_TENSOR_DTYPE_PATTERNS[kind], kernel, re.I), not had

        for kind in sorted(_TENSOR_DTYPE_PATTERNS, key=rank):
            if kind not in self._tensor_sets:
                self._tensor_sets[kind] = self._packed(self._operation_counters(kind))
            yield from self._tensor_sets[kind]

    def _needs(self, kernel: str, values: Mapping[str, float]) -> Iterator[MetricSet]:
        yield from self.base_sets
        if names.uses_tensor_cores(values) and not names.tensor_operations(values):
            yield from self._for_tensor_operations(kernel)
        idle = values.get(names.ISSUE_ACTIVE, 100) < names.IDLE_ISSUE_PCT
        if max(names.unit_utilization(values).values(), default=0) < names.BOUND_PCT and not idle:
            yield from self._pipes

    def next_set(
        self, kernel: str, done: Collection[Sequence[str]], launches: Iterable[Mapping[str, float]]
    ) -> MetricSet | None:
        values = {name: value for launch in launches for name, value in launch.items()}
        self._operations_met.update(names.tensor_operations(values))
        return next((each for each in self._needs(kernel, values) if each not in done), None)
