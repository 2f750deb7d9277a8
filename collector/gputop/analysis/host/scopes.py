"""Time by operator and by annotation, and the kernel sequences that operators launch."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from gputop.analysis.core import nesting
from gputop.analysis.core.index import TraceIndex, cached_on_index, rows_of_kind
from gputop.analysis.core.intervals import merge_intervals
from gputop.analysis.core.stats import to_us
from gputop.analysis.gpu.launches import launch_delays
from gputop.base.arrays import Array, group_by, hash64
from gputop.kernels.kinds import NameKind, name_pattern
from gputop.kernels.names import strip_step_number
from gputop.model.report import KernelSequence, ScopeTotal
from gputop.model.trace import PROCESS_STRIDE, EventKind, Trace

_MIN_SEQUENCE_KERNELS = 3
_MAX_SEQUENCES = 20


def _prefix_sums(values: Array) -> Array:
    return np.concatenate((np.zeros(1, values.dtype), np.cumsum(values)))


@dataclass
class _Totals:
    """Sums over the scopes of one name, or over the operators with one sequence."""

    calls: int = 0
    host_ns: int = 0
    gpu_ns: int = 0
    launches: int = 0
    delay_ns: int = 0


class _LaunchedEvents:
    """The GPU events that some threads launched, in order of launch."""

    def __init__(self, index: TraceIndex, host: Trace, events: Array) -> None:
        self.events = events = events[np.argsort(index.call_row[events], kind="stable")]
        self._call_ns = host.start[index.call_row[events]]
        self._gpu_ns_before = _prefix_sums(index.duration_ns[events])
        self._delay_ns_before = _prefix_sums(launch_delays(index, host, events))

    def between(self, start: Array, end: Array) -> tuple[Array, Array]:
        """Return the range of positions that was launched in each of these intervals."""
        return np.searchsorted(self._call_ns, start), np.searchsorted(self._call_ns, end)

    def add_to(self, totals: _Totals, start: Array, end: Array) -> None:
        """Add these intervals, and the work that was launched in them."""
        totals.host_ns += int((end - start).sum())
        self.add_work_to(totals, start, end)

    def add_work_to(self, totals: _Totals, start: Array, end: Array) -> None:
        first, last = self.between(start, end)
        totals.gpu_ns += int((self._gpu_ns_before[last] - self._gpu_ns_before[first]).sum())
        totals.launches += int((last - first).sum())
        totals.delay_ns += int((self._delay_ns_before[last] - self._delay_ns_before[first]).sum())


def _recorded_launches(index: TraceIndex, host: Trace) -> tuple[Array, Array]:
    """Return the GPU events whose launch was recorded, and the thread that launched each."""
    events = np.flatnonzero(index.call_row >= 0)
    return events, nesting.thread_keys(host, index.call_row[events])


def _helper_threads(host: Trace, launchers: Array) -> list[int]:
    """Return the threads that work for another's annotations: autograd's, and any with none."""
    annotated = nesting.thread_keys(host, rows_of_kind(host, EventKind.RANGE))
    is_autograd = host.name_matches(name_pattern(NameKind.AUTOGRAD))
    autograd = nesting.thread_keys(host, np.flatnonzero(is_autograd))
    return list(np.union1d(np.setdiff1d(launchers, annotated), autograd).tolist())


def _self_gpu_times(index: TraceIndex, events: Array, groups: Array) -> dict[int, tuple[int, str]]:
    """Return the time and the top kernel of each group of events. `groups` has each event's."""
    trace, result = index.trace, {}
    for group, positions in nesting.group_positions(groups):
        durations = index.duration_ns[events[positions]]
        top_kernel = np.bincount(trace.name[events[positions]], durations + 1e-3).argmax()
        result[group] = int(durations.sum()), index.short_name(trace.names[top_kernel])
    return result


@cached_on_index
def scope_totals(index: TraceIndex, kind: EventKind) -> list[ScopeTotal]:
    """Return the totals of operators or of annotations, by GPU time and then by host time.

    A scope inside another of the same name adds a call but no time.
    """
    host = index.trace.host
    if not host or not len(rows := rows_of_kind(host, kind)):
        return []
    events, launchers = _recorded_launches(index, host)
    ids: dict[str, int] = {}  # names that differ only in a step's number form one group
    groups = np.array([ids.setdefault(strip_step_number(name), len(ids)) for name in host.names])
    helpers = _helper_threads(host, launchers) if kind == EventKind.RANGE else []
    totals = defaultdict[int, _Totals](_Totals)
    example_ns: dict[int, int] = {}
    by_thread = nesting.scopes_by_thread(index, kind)
    for thread, (thread_rows, _) in by_thread.items():
        own = events[:0] if thread in helpers else events[launchers == thread]
        launched = _LaunchedEvents(index, host, own)
        for group, positions in nesting.group_positions(groups[host.name[thread_rows]]):
            start, end = host.start[thread_rows[positions]], host.end[thread_rows[positions]]
            totals[group].calls += len(positions)
            launched.add_to(totals[group], *merge_intervals(start, end))
            example_ns.setdefault(group, start[len(start) // 2])
    # A helper's work counts once for a name, however many threads have that name open.
    for process, process_rows in group_by(host.device // PROCESS_STRIDE, rows) if helpers else ():
        helping = np.isin(launchers, helpers) & (launchers >> 32 == process)
        launched = _LaunchedEvents(index, host, events[helping])
        for group, positions in nesting.group_positions(groups[host.name[process_rows]]):
            start, end = host.start[process_rows[positions]], host.end[process_rows[positions]]
            launched.add_work_to(totals[group], *merge_intervals(start, end))
    innermost = nesting.find_innermost(
        host, by_thread, launchers, host.start[index.call_row[events]]
    )
    inside = innermost >= 0
    self_times = _self_gpu_times(index, events[inside], groups[host.name[innermost[inside]]])
    names, has_launches, scopes = list(ids), len(events) > 0, []
    for group, total in totals.items():
        self_ns, top_kernel = self_times.get(group, (0, None))
        scopes.append(
            ScopeTotal(
                name=names[group],
                calls=total.calls,
                host_us=to_us(total.host_ns),
                gpu_us=to_us(total.gpu_ns) if has_launches else None,
                self_gpu_us=to_us(self_ns) if has_launches else None,
                launch_count=total.launches if has_launches else None,
                delay_us=to_us(total.delay_ns / total.launches) if total.launches else None,
                top_kernel=top_kernel,
                at_us=index.offset_us(example_ns[group]),
            )
        )
    if kind == EventKind.OPERATOR:
        return sorted(scopes, key=lambda scope: (-(scope.self_gpu_us or 0), -(scope.host_us or 0)))
    return sorted(scopes, key=lambda scope: (-(scope.gpu_us or 0), -(scope.host_us or 0)))


def _hash_ranges(names: Array, first: Array, last: Array) -> Array:
    """Hash each `names[first:last]` as the sum of each name's hash times its position in it."""
    hashes = hash64(names)
    plain = _prefix_sums(hashes)
    weighted = _prefix_sums(hashes * np.arange(1, len(hashes) + 1, dtype="u8"))
    offset = first.astype("u8") * (plain[last] - plain[first])
    return np.asarray(weighted[last] - weighted[first] - offset)


@cached_on_index
def kernel_sequences(index: TraceIndex) -> list[KernelSequence]:
    """Return outermost operators that launch the same kernels in the same order, by GPU time."""
    if not (host := index.trace.host):
        return []
    events, launchers = _recorded_launches(index, host)
    totals = defaultdict[int, _Totals](_Totals)
    example_rows: dict[int, int] = {}
    example_events: dict[int, Array] = {}
    for thread, (rows, depths) in nesting.scopes_by_thread(index, EventKind.OPERATOR).items():
        launched = _LaunchedEvents(index, host, events[launchers == thread])
        rows = rows[depths == 0]
        first, last = launched.between(host.start[rows], host.end[rows])
        is_long = last - first >= _MIN_SEQUENCE_KERNELS
        rows, first, last = rows[is_long], first[is_long], last[is_long]
        sequences = _hash_ranges(index.trace.name[launched.events], first, last)
        for key, alike in nesting.group_positions(hash64(sequences + host.name[rows])):
            totals[key].calls += len(alike)
            launched.add_to(totals[key], host.start[rows[alike]], host.end[rows[alike]])
            example_rows.setdefault(key, rows[alike[0]])
            example_events.setdefault(key, launched.events[first[alike[0]] : last[alike[0]]])
    repeated = [key for key, total in totals.items() if total.calls > 1]
    return [
        KernelSequence(
            operator=host.names[host.name[example_rows[key]]],
            calls=totals[key].calls,
            gpu_us=to_us(totals[key].gpu_ns),
            host_us=to_us(totals[key].host_ns),
            kernels=[index.short_name(index.name_of(event)) for event in example_events[key]],
            at_us=index.offset_us(host.start[example_rows[key]]),
        )
        for key in sorted(repeated, key=lambda key: -totals[key].gpu_ns)[:_MAX_SEQUENCES]
    ]
