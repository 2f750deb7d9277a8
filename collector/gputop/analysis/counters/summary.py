"""Hardware counters: those that the agent read, and those of Kineto's counter mode."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from statistics import fmean

import numpy as np

from gputop.analysis.core.index import TraceIndex, pct, to_us
from gputop.analysis.core.nesting import innermost_scopes
from gputop.analysis.counters.roofline import CounterValues, derive_metrics
from gputop.kernels.names import short_name
from gputop.kernels.sizes import durations_vary
from gputop.model.combined import process_labels
from gputop.model.counter_names import DURATION, tensor_operations
from gputop.model.counters import MeasuredKernel
from gputop.model.report import CounterSummary, KernelCounters
from gputop.model.trace import PROCESS_STRIDE, Array, EventKind

_LAUNCH_CALL_RE = re.compile(r"^cu(da)?Launch(Cooperative)?Kernel")


def _launching_operators(study: TraceIndex, count: int) -> list[str | None]:
    """Ranges have no id, so the nth belongs to the nth launch, if there are as many of each."""
    host = study.trace.host
    calls = (
        np.flatnonzero(study.name_matches(_LAUNCH_CALL_RE, host) & (host.kind == EventKind.CALL))
        if host
        else ()
    )
    if not host or len(calls) != count:
        return [None] * count
    rows = innermost_scopes(
        host, np.flatnonzero(host.kind == EventKind.OPERATOR), np.asarray(calls)
    )
    return [host.names[host.name[row]] if row >= 0 else None for row in rows.tolist()]


def _kineto_counters(study: TraceIndex) -> list[KernelCounters]:
    ranges = [each for _, origin in study.trace.processes if origin for each in origin.counters]
    if not ranges:
        return []
    calls: Counter[tuple[str, str | None]] = Counter()
    sums: dict[tuple[str, str | None], dict[str, float]] = {}
    for (name, values), operator in zip(
        ranges, _launching_operators(study, len(ranges)), strict=True
    ):
        calls[name, operator] += 1
        totals = sums.setdefault((name, operator), {})
        totals |= {key: totals.get(key, 0) + value for key, value in values.items()}
    found = []
    for (name, operator), values in sums.items():
        count = calls[name, operator]
        derived = derive_metrics({key: total / count for key, total in values.items()})
        derived |= {
            "flops": derive_metrics(values)["flops"],
            "raw_name": name,
            "launch_count": count,
        }
        found.append(KernelCounters(short_name(name), operator, count, values=values, **derived))
    return sorted(found, key=lambda each: -(each.flops or 0))


def _mean_values(launches: Sequence[CounterValues]) -> dict[str, float]:
    names = dict.fromkeys(name for launch in launches for name in launch)
    return {name: fmean(each[name] for each in launches if name in each) for name in names}


def _representative_values(kernel: MeasuredKernel) -> dict[str, float]:
    """One shape can serve several sizes of matrix, so time and bytes come from the launch whose
    operations were counted."""
    counted = [launch for launch in kernel.launches if tensor_operations(launch)]
    return _mean_values(kernel.launches) | _mean_values(counted)


def _closest_launch_us(study: TraceIndex, rows: Array, length_ns: float) -> float | None:
    """The traced launch that is most like the measured one."""
    if not len(rows):
        return None
    return study.at_us(study.trace.start[rows[np.abs(study.length[rows] - length_ns).argmin()]])


def _agent_counters(study: TraceIndex) -> Iterator[KernelCounters]:
    trace = study.trace
    for place, (info, _) in enumerate(trace.processes):
        if not (info.counters and info.counters.kernels):
            continue
        own = (trace.kind == EventKind.KERNEL) & (trace.device // PROCESS_STRIDE == place)
        label = process_labels(trace)[place] if trace.members else None
        all_ns = study.length[own].sum()
        for kernel in info.counters.kernels:
            rows = trace.find_launches(kernel.name, kernel.grid, kernel.block)
            lengths = study.length[rows := rows[own[rows]]]
            values = _representative_values(kernel)
            yield KernelCounters(
                short_name(kernel.name),
                None,
                1,
                values=values,
                raw_name=kernel.name,
                label=label,
                grid=kernel.grid,
                block=kernel.block,
                launch_count=len(kernel.launches),
                share_pct=pct(lengths.sum(), all_ns) if len(rows) else None,
                sizes_vary=durations_vary(lengths),
                at_us=_closest_launch_us(study, rows, values.get(DURATION, 0)),
                **derive_metrics(values),
            )


def kernel_counters(study: TraceIndex) -> list[KernelCounters]:
    return sorted(
        _agent_counters(study), key=lambda each: -(each.share_pct or 0)
    ) + _kineto_counters(study)


def counter_summary(study: TraceIndex) -> CounterSummary | None:
    """Of the runs in which gputop was asked for counters."""
    runs = [info.counters for info, _ in study.trace.processes if info.counters]
    if not runs:
        return None
    return CounterSummary(
        held_us=to_us(max(run.held_ns for run in runs)),
        launch_count=sum(len(kernel.launches) for run in runs for kernel in run.kernels),
        metrics=list(dict.fromkeys(name for run in runs for name in run.asked.metrics)),
        notes=list(dict.fromkeys(note for run in runs for note in run.notes)),
        errors=[run.error for run in runs if run.error],
    )
