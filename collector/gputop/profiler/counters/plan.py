"""Spreads metrics over sets of one pass each, and says which a kernel needs next."""

import difflib
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Protocol

from gputop.errors.failure import GputopError
from gputop.kernels import counters as names
from gputop.kernels.kinds import TENSOR_DTYPES, suggests_dtype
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


class PassCounter(Protocol):
    """Says which metrics a GPU has, and how many passes they need together."""

    def metric_names(self) -> list[str]: ...

    def count_passes(self, metrics: Sequence[str]) -> int | None: ...


def needs_instrumentation(metrics: Iterable[str]) -> bool:
    """Return whether CUPTI must patch the kernel for these, which then runs many times as long."""
    return any("_sass_" in name for name in metrics)


class MetricPlan:
    """The sets for one GPU. Raises GputopError for a named metric that cannot be measured.

    A "bundle" is metrics that are of use only if they come from the same launch.
    `push_ranges` says that each measured range lasts longer than its kernel.
    """

    def __init__(self, gpu: PassCounter, counting: Counting, push_ranges: bool = False) -> None:
        self._gpu = gpu
        self._known = dict.fromkeys(gpu.metric_names())
        self._tensor_sets: dict[str, list[MetricSet]] = {}
        self._tensor_ops_seen: set[str] = set()
        # These go in every set that has room for them, so that each launch has rates of its own.
        timing = [names.DURATION, names.SM_CLOCK]
        if push_ranges:
            timing.append(names.MAX_SM_CYCLES)
        traffic = *names.DRAM_READ, *names.DRAM_WRITE, names.DRAM_PEAK
        self._common_metrics = self._add_if_fits((), (*timing, *traffic))
        basic: list[MetricSet] = [(name,) for name in (*traffic, names.TENSOR_INSTRUCTIONS)]
        basic.append((names.TENSOR_ACTIVE, names.TENSOR_CYCLES))
        first = self._pack(basic, [self._common_metrics])
        first[0] = self._add_if_fits(first[0], (names.ISSUE_ACTIVE, *names.MEMORY_UNITS))
        for name in counting.raw_metrics:
            self._check_metric(name)
        bundles = [bundle for name in counting.metrics for bundle in _PRESET_METRICS.get(name, ())]
        bundles = [*((name,) for name in counting.raw_metrics), *bundles]
        # An instruction count of 0 shows that CUPTI did not instrument the kernel.
        checked = (
            (*b, names.SASS_INSTRUCTIONS) if needs_instrumentation(b) else b for b in bundles
        )
        self.base_sets = self._pack(checked, first)

    def _supported(self, metrics: Iterable[str]) -> MetricSet:
        return tuple(name for name in metrics if name.partition(".")[0] in self._known)

    def _fits_one_pass(self, metrics: MetricSet) -> bool:
        return bool(metrics) and self._gpu.count_passes(metrics) == 1

    def _add_if_fits(self, metrics: MetricSet, extras: Iterable[str]) -> MetricSet:
        """Return the set with each of the extras that still fits one pass."""
        for extra in self._supported(extras):
            if self._fits_one_pass((*metrics, extra)):
                metrics += (extra,)
        return metrics

    def _pack(
        self, bundles: Iterable[MetricSet], sets: Sequence[MetricSet] = ()
    ) -> list[MetricSet]:
        """Put each bundle whole in the first set with room. Drop one that needs several passes."""
        packed = list(sets)
        for bundle in map(self._supported, bundles):
            if any(set(bundle) <= set(each) for each in packed):
                continue
            for index, base in enumerate((*packed, self._common_metrics, ())):
                if self._fits_one_pass(joined := tuple(dict.fromkeys(base + bundle))):
                    packed[index : index + 1] = [joined]
                    break
        return packed

    def _suggestion(self, name: str) -> str:
        base = name.partition(".")[0]
        bases = [base] if base in self._known else difflib.get_close_matches(base, self._known)
        near = []
        for each in bases:
            wholes = (each + end for end in (name[len(base) :], *_ROLLUP_SUFFIXES))
            near.append(next((w for w in wholes if self._gpu.count_passes([w]) is not None), each))
        if near:
            return f"Did you mean {' or '.join(near)}?"
        presets = ", ".join(METRIC_PRESETS)
        return f"The presets are {presets}. ncu --query-metrics lists all the others."

    def _check_metric(self, name: str) -> None:
        if (passes := self._gpu.count_passes([name])) is None:
            raise GputopError("unknown_metric", metric=name, fix=self._suggestion(name))
        if passes > 1:
            raise GputopError("metric_needs_passes", metric=name, passes=passes)

    @cached_property
    def _pipe_sets(self) -> list[MetricSet]:
        return self._pack((name,) for name in names.SLOW_PIPES)

    def _operation_counters(self, dtype: str) -> Iterator[MetricSet]:
        """Yield a type's tensor operation counters, each bundled with its dense peak.

        A total that needs two passes is replaced by its parts, one for each instruction.
        """
        found = (names.TENSOR_OPS_PATTERN.match(f"{name}.sum") for name in self._known)
        plain = [m for m in found if m and not re.search("_sparsity_|_realtime", m[2])]
        for whole in plain:
            instruction, operands = whole[1], whole[2]
            dtypes = (name for name in TENSOR_DTYPES if name in operands.split("_"))
            if instruction or dtype != next(dtypes, None):
                continue
            parts = [m[0] for m in plain if m[1] and m[2] == operands]
            dense = (n.removesuffix(".sum") + "_sparsity_off" for n in (whole[0], *parts))
            peaks = self._supported(dense) or (whole[0].removesuffix(".sum"),)
            per_cycle = tuple(name + names.PEAK_PER_CYCLE for name in peaks)
            for name in [whole[0]] if self._fits_one_pass((whole[0],)) else parts:
                yield name, *per_cycle

    def _tensor_operation_sets(self, kernel: str) -> Iterator[MetricSet]:
        """Yield the sets that count tensor operations, of which each type takes a pass.

        First comes the type that the name suggests, then those that other kernels had, then the
        commonest.
        """

        def rank(dtype: str) -> tuple[bool, bool]:
            seen = any(dtype in name.replace(".", "_").split("_") for name in self._tensor_ops_seen)
            return not suggests_dtype(kernel, dtype), not seen

        for dtype in sorted(TENSOR_DTYPES, key=rank):
            if dtype not in self._tensor_sets:
                self._tensor_sets[dtype] = self._pack(self._operation_counters(dtype))
            yield from self._tensor_sets[dtype]

    def _needed_sets(self, kernel: str, values: Mapping[str, float]) -> Iterator[MetricSet]:
        yield from self.base_sets
        if names.uses_tensor_cores(values) and not names.tensor_operations(values):
            yield from self._tensor_operation_sets(kernel)
        idle = values.get(names.ISSUE_ACTIVE, 100) < names.IDLE_ISSUE_PCT
        if max(names.unit_utilization(values).values(), default=0) < names.BOUND_PCT and not idle:
            yield from self._pipe_sets

    def next_set(
        self, kernel: str, done: Collection[Sequence[str]], samples: Iterable[Mapping[str, float]]
    ) -> MetricSet | None:
        """Return the next set that a kernel needs, given its sets and samples so far, or None."""
        values = {name: value for sample in samples for name, value in sample.items()}
        self._tensor_ops_seen.update(names.tensor_operations(values))
        return next((each for each in self._needed_sets(kernel, values) if each not in done), None)
