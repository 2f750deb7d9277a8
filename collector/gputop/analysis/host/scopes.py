"""Time by operator and by annotation, and the kernel sequences that operators launch."""

import re
from dataclasses import dataclass

import numpy as np

from gputop.analysis.core.index import TraceIndex, to_us
from gputop.analysis.core.intervals import merge_intervals
from gputop.analysis.core.nesting import (
    group_by_thread,
    innermost_scopes,
    nesting_depths,
    thread_keys,
)
from gputop.analysis.gpu.launches import launch_delays
from gputop.kernels.names import short_name
from gputop.model.report import KernelSequence, ScopeTotal
from gputop.model.trace import Array, EventKind, Trace, group_by, hash64

_STEP_NUMBER_RE = re.compile(r"(?<=ProfilerStep)#\d+$")
_AUTOGRAD_RE = re.compile(r"^autograd::engine|Backward\d*$")
_MIN_SEQUENCE_KERNELS = 3
_MAX_SEQUENCES = 20


def _prefix_sums(values: Array) -> Array:
    return np.concatenate((np.zeros(1, values.dtype), np.cumsum(values)))


@dataclass
class _LaunchedEvents:
    """GPU events in order of launch, with running totals."""

    events: Array
    times: Array
    ns_before: Array
    delay_before: Array

    @classmethod
    def among(cls, study: TraceIndex, host: Trace, events: Array) -> "_LaunchedEvents":
        events = events[np.argsort(study.call_row[events], kind="stable")]
        sums = _prefix_sums(study.length[events]), _prefix_sums(launch_delays(study, host, events))
        return cls(events, host.start[study.call_row[events]], *sums)

    def inside(self, start: Array, end: Array) -> tuple[Array, Array]:
        return np.searchsorted(self.times, start), np.searchsorted(self.times, end)


class _WorkByThread:
    """The GPU work of each thread."""

    def __init__(self, study: TraceIndex, host: Trace) -> None:
        self.study, self.host = study, host
        self.events = np.flatnonzero(study.call_row >= 0)
        self._thread = thread_keys(host, study.call_row[self.events])

    def of(self, *threads: int) -> _LaunchedEvents:
        return _LaunchedEvents.among(
            self.study, self.host, self.events[np.isin(self._thread, threads)]
        )

    def deputies(self) -> list[int]:
        """Threads that work for another's annotations: autograd's, and those with none."""
        host = self.host
        annotated = thread_keys(host, np.flatnonzero(host.kind == EventKind.RANGE))
        autograd = thread_keys(host, np.flatnonzero(self.study.name_matches(_AUTOGRAD_RE, host)))
        return list(np.union1d(np.setdiff1d(self._thread, annotated), autograd).tolist())


def _self_gpu_times(work: _WorkByThread, rows: Array, names: Array) -> dict[int, tuple[int, str]]:
    """For each name, the time of the work launched directly in it, and that work's top kernel."""
    study, trace = work.study, work.study.trace
    scope = innermost_scopes(work.host, rows, study.call_row[work.events])
    events, found = work.events[scope >= 0], {}
    for name, own in group_by(names[work.host.name[scope[scope >= 0]]], np.arange(len(events))):
        times = np.bincount(trace.name[events[own]], study.length[events[own]] + 1e-3)
        found[name] = int(study.length[events[own]].sum()), short_name(trace.names[times.argmax()])
    return found


def scope_totals(study: TraceIndex, kind: int) -> list[ScopeTotal]:
    """One that lies inside another of its name adds no time. By GPU time, then by host time."""
    host = study.trace.host
    if not host or not len(rows := np.flatnonzero(host.kind == kind)):
        return []
    work = _WorkByThread(study, host)
    known: dict[str, int] = {}
    names = np.array([known.setdefault(_STEP_NUMBER_RE.sub("", n), len(known)) for n in host.names])
    deputies = work.deputies() if kind == EventKind.RANGE else []
    sums = np.zeros((len(known), 5), np.int64)
    examples: dict[int, int] = {}
    for thread, own in group_by_thread(host, rows):
        launched = work.of(thread, *(other for other in deputies if other >> 32 == thread >> 32))
        for name, places in group_by(names[host.name[own]], np.arange(len(own))):
            start, end = merge_intervals(host.start[own[places]], host.end[own[places]])
            first, last = launched.inside(start, end)
            ns, delay = (
                (before[last] - before[first]).sum()
                for before in (launched.ns_before, launched.delay_before)
            )
            sums[name] += len(places), (end - start).sum(), ns, (last - first).sum(), delay
            examples.setdefault(name, host.start[own[places[len(places) // 2]]])
    texts, direct, found = list(known), _self_gpu_times(work, rows, names), []
    for name, example in examples.items():
        calls, host_ns, ns, count, delay = sums[name].tolist()
        own_ns, top = direct.get(name, (0, None))
        linked = bool(len(work.events))
        found.append(
            ScopeTotal(
                texts[name],
                calls,
                to_us(host_ns),
                gpu_us=to_us(ns) if linked else None,
                self_gpu_us=to_us(own_ns) if linked else None,
                launch_count=count if linked else None,
                delay_us=to_us(delay / count) if count else None,
                top_kernel=top,
                at_us=study.at_us(example),
            )
        )
    key = "self_gpu_us" if kind == EventKind.OPERATOR else "gpu_us"
    return sorted(found, key=lambda scope: (-(getattr(scope, key) or 0), -scope.host_us))


def kernel_sequences(study: TraceIndex) -> list[KernelSequence]:
    """Outermost operators that launch the same kernels in the same order, by GPU time."""
    trace, host = study.trace, study.trace.host
    if not host:
        return []
    work = _WorkByThread(study, host)
    sums: dict[int, Array] = {}
    examples: dict[int, tuple[int, Array]] = {}
    for thread, own in group_by_thread(host, np.flatnonzero(host.kind == EventKind.OPERATOR)):
        launched, own = work.of(thread), own[nesting_depths(host.start[own], host.end[own]) == 0]
        first, last = launched.inside(host.start[own], host.end[own])
        own, first, last = (
            part[last - first >= _MIN_SEQUENCE_KERNELS] for part in (own, first, last)
        )
        # Each name's hash times its place in the operator, from two running sums.
        hashes = hash64(trace.name[launched.events])
        plain, placed = (
            _prefix_sums(hashes),
            _prefix_sums(hashes * np.arange(1, len(hashes) + 1, dtype="u8")),
        )
        inner = placed[last] - placed[first] - first.astype("u8") * (plain[last] - plain[first])
        for key, alike in group_by(hash64(inner + host.name[own]), np.arange(len(own))):
            ns = (launched.ns_before[last[alike]] - launched.ns_before[first[alike]]).sum()
            host_ns = (host.end[own[alike]] - host.start[own[alike]]).sum()
            sums[key] = sums.get(key, 0) + np.array((len(alike), ns, host_ns))
            examples.setdefault(
                key, (own[alike[0]], launched.events[first[alike[0]] : last[alike[0]]])
            )
    repeated = sorted((key for key in sums if sums[key][0] > 1), key=lambda key: -sums[key][1])
    return [
        KernelSequence(
            host.names[host.name[examples[key][0]]],
            int(sums[key][0]),
            to_us(sums[key][1]),
            to_us(sums[key][2]),
            [short_name(trace.names[name]) for name in trace.name[examples[key][1]].tolist()],
            study.at_us(host.start[examples[key][0]]),
        )
        for key in repeated[:_MAX_SEQUENCES]
    ]
