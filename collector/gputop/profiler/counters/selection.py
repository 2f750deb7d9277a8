"""Which kernels of a capture to measure."""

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

# What the job is held for (docs/performance.md): to take the counters, and for each launch.
_SET_COST_NS, _LAUNCH_COST_NS = 200 * MILLISECOND, 30 * MILLISECOND
_MAX_NAMES_LISTED = 5


class KernelCandidate(NamedTuple):
    launch: LaunchKey
    total_ns: int
    mean_ns: float
    cycle: int = 1


def estimate_hold_ns(sets: int, launches: int) -> int:
    return sets * _SET_COST_NS + launches * _LAUNCH_COST_NS


def matches_kernel_filter(counting: Counting, name: str) -> bool:
    """The full name, or the short one that tables show."""
    pattern = counting.kernel
    return not pattern or bool(re.search(pattern, name) or re.search(pattern, short_name(name)))


def should_measure(counting: Counting, name: str) -> bool:
    return matches_kernel_filter(counting, name) and not may_wait_for_peers(name)


def _sum_kernel_times(trace: Trace) -> tuple[list[KernelCandidate], Counter[str]]:
    """Kernels launched singly, and each name's time inside graphs."""
    kernels = trace.take(trace.kind == EventKind.KERNEL)
    keys = np.column_stack((kernels.graph != 0, kernels.name, kernels.device))
    keys = np.column_stack((keys, kernels.grid, kernels.block))
    distinct, which, calls = np.unique(keys, axis=0, return_inverse=True, return_counts=True)
    totals = np.bincount(which.ravel(), kernels.end - kernels.start, len(distinct)).tolist()
    single, in_graphs = [], Counter[str]()
    for key, total, count in zip(distinct.tolist(), totals, calls.tolist(), strict=True):
        graph, name, device, x, y, z, a, b, c = key
        if graph:
            in_graphs[trace.names[name]] += int(total)
        else:
            launch = LaunchKey(trace.names[name], device, (x, y, z), (a, b, c))
            single.append(KernelCandidate(launch, int(total), total / count))
    return sorted(single, key=lambda each: -each.total_ns), in_graphs


def explain_no_candidates(
    pid: int, counting: Counting, single: Iterable[str], in_graphs: Collection[str]
) -> Failure:
    """For when no kernel that was launched singly is wanted."""
    ran = list(dict.fromkeys((*single, *in_graphs)))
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
    """The wanted kernels of the busiest GPU, by time. Raises GputopError if there are none."""

    def __init__(self, trace: Trace, counting: Counting) -> None:
        single, in_graphs = _sum_kernel_times(trace)
        wanted = [each for each in single if should_measure(counting, each.launch.name)]
        if not wanted:
            names = (each.launch.name for each in single)
            ranked = [name for name, _ in in_graphs.most_common()]
            raise GputopError(explain_no_candidates(trace.info.pid, counting, names, ranked))
        by_device = Counter[int]()
        for each in wanted:
            by_device[each.launch.device] += each.total_ns
        ((self.device, _),) = by_device.most_common(1)
        self.candidates = [each for each in wanted if each.launch.device == self.device]
        self._trace, self._hold_ns, self.notes = trace, counting.hold_ns, []
        if len(by_device) > 1:
            self.notes.append("Of the job's GPUs, only the busiest was measured.")
        if in_graphs:
            part = format_pct_of(
                in_graphs.total(), in_graphs.total() + sum(c.total_ns for c in single)
            )
            self.notes.append(
                f"{part} of kernel time is inside CUDA graphs, where CUPTI reads no counters."
            )
        if any(may_wait_for_peers(each.launch.name) for each in single):
            self.notes.append("Communication kernels are never measured, since they could hang.")

    def affordable(self, sets: int) -> list[KernelCandidate]:
        """Those that the hold buys these sets for, and the two more that a kernel may need."""
        left = max(self._hold_ns - estimate_hold_ns(sets + 2, 3), 0.4 * self._hold_ns)
        chosen: list[KernelCandidate] = []
        for each in self.candidates:
            cost = (sets + 2) * (_LAUNCH_COST_NS + each.mean_ns)
            if cost <= left or not chosen:
                rows = self._trace.find_launches(each.launch.name, *each.launch[2:])
                rows = rows[self._trace.device[rows] == self.device]
                lengths = self._trace.end[rows] - self._trace.start[rows]
                chosen.append(each._replace(cycle=find_size_period(lengths)))
                left -= cost
        return chosen
