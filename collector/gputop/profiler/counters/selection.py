"""Selects the kernels of a capture whose counters are to be read."""

import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from gputop.base.units import MILLISECOND, format_pct_of
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.kernels.kinds import may_wait_for_peers
from gputop.kernels.names import short_name
from gputop.kernels.sizes import find_size_period
from gputop.model.counters import Counting
from gputop.model.trace import EventKind, Trace
from gputop.profiler.counters.control_block import LaunchKey

# How long the job is held for each set and for each launch (docs/performance.md).
_SET_COST_NS, _LAUNCH_COST_NS = 200 * MILLISECOND, 30 * MILLISECOND
_EXTRA_SETS = 2  # beyond the base sets, a kernel may need one for tensor cores and one for pipes
_MAX_NAMES_LISTED = 5


class KernelCandidate(NamedTuple):
    """A kernel and shape that could be measured, with its time in the capture."""

    launch: LaunchKey
    total_ns: int
    mean_ns: float
    period: int = 1  # its durations repeat after this many launches


def estimate_hold_ns(sets: int, launches: int) -> int:
    return sets * _SET_COST_NS + launches * _LAUNCH_COST_NS


def matches_kernel_filter(counting: Counting, name: str) -> bool:
    """Return whether --kernel matches the full name, or the short one that tables show."""
    pattern = counting.kernel
    return not pattern or bool(re.search(pattern, name) or re.search(pattern, short_name(name)))


def should_measure(counting: Counting, name: str) -> bool:
    return matches_kernel_filter(counting, name) and not may_wait_for_peers(name)


def _sum_kernel_times(trace: Trace) -> tuple[list[KernelCandidate], Counter[str]]:
    """Return the kernels launched outside graphs, longest first, and each name's time in graphs."""
    kernels = trace.take(trace.kind == EventKind.KERNEL)
    keys = np.column_stack((kernels.graph != 0, kernels.name, kernels.device))
    keys = np.column_stack((keys, kernels.grid, kernels.block))
    distinct, which, calls = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    totals = np.bincount(which.ravel(), kernels.end - kernels.start, len(distinct)).tolist()
    eager = []
    in_graphs = Counter[str]()
    for key, total, count in zip(distinct.tolist(), totals, calls.tolist(), strict=True):
        graph, name, device, x, y, z, a, b, c = key
        if graph:
            in_graphs[trace.names[name]] += int(total)
        else:
            launch = LaunchKey(trace.names[name], device, (x, y, z), (a, b, c))
            eager.append(KernelCandidate(launch, int(total), total / count))
    return sorted(eager, key=lambda kernel: -kernel.total_ns), in_graphs


def explain_no_candidates(
    pid: int, counting: Counting, eager: Iterable[str], in_graphs: Collection[str]
) -> Failure:
    """Explain why none of the kernels launched outside graphs is to be measured."""
    ran = list(dict.fromkeys((*eager, *in_graphs)))
    which = f"The kernels that match {counting.kernel}" if counting.kernel else "The kernels"
    if any(should_measure(counting, name) for name in in_graphs):
        return make_failure("counters_only_graphs", pid=pid, which=which)
    if any(matches_kernel_filter(counting, name) for name in ran):
        return make_failure("counters_only_communication", pid=pid, which=which)
    if not ran:
        return make_failure("kernels_not_launched", pid=pid)
    names = ", ".join(dict.fromkeys(short_name(name)[:100] for name in ran[:_MAX_NAMES_LISTED]))
    return make_failure("no_such_kernel", pid=pid, pattern=counting.kernel, names=names)


class KernelSelection:
    """The busiest GPU's measurable kernels, longest first. Raises GputopError if there are none."""

    def __init__(self, trace: Trace, counting: Counting) -> None:
        eager, in_graphs = _sum_kernel_times(trace)
        wanted = [kernel for kernel in eager if should_measure(counting, kernel.launch.name)]
        if not wanted:
            names = (kernel.launch.name for kernel in eager)
            ranked = [name for name, _ in in_graphs.most_common()]
            raise GputopError(explain_no_candidates(trace.info.pid, counting, names, ranked))
        by_device = Counter[int]()
        for kernel in wanted:
            by_device[kernel.launch.device] += kernel.total_ns
        ((self.device, _),) = by_device.most_common(1)
        self.candidates = [kernel for kernel in wanted if kernel.launch.device == self.device]
        self._trace = trace
        self._hold_ns = counting.hold_ns
        self.notes = []
        if len(by_device) > 1:
            self.notes.append("Of the job's GPUs, only the busiest was measured.")
        if in_graphs:
            total_ns = in_graphs.total() + sum(kernel.total_ns for kernel in eager)
            part = format_pct_of(in_graphs.total(), total_ns)
            self.notes.append(
                f"{part} of kernel time is inside CUDA graphs, where CUPTI reads no counters."
            )
        if any(may_wait_for_peers(kernel.launch.name) for kernel in eager):
            self.notes.append("Communication kernels are never measured, since they could hang.")

    def within_budget(self, sets: int) -> list[KernelCandidate]:
        """Return the candidates that the hold pays for, given the number of base sets."""
        left = max(self._hold_ns - estimate_hold_ns(sets + _EXTRA_SETS, 3), 0.4 * self._hold_ns)
        chosen: list[KernelCandidate] = []
        for kernel in self.candidates:
            cost = (sets + _EXTRA_SETS) * (_LAUNCH_COST_NS + kernel.mean_ns)
            if cost <= left or not chosen:
                rows = self._trace.find_launches(kernel.launch.name, *kernel.launch[2:])
                rows = rows[self._trace.device[rows] == self.device]
                lengths = self._trace.end[rows] - self._trace.start[rows]
                chosen.append(kernel._replace(period=find_size_period(lengths)))
                left -= cost
        return chosen
