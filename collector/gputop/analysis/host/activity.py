"""What the host was doing while its GPU was idle."""

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.core.intervals import IntervalSet
from gputop.analysis.core.nesting import thread_keys
from gputop.base.units import format_count, format_pct, format_pct_of
from gputop.model.capture import HostSample
from gputop.model.report import HostActivity
from gputop.model.trace import Array, EventKind

_MIN_OVERLAP_FRACTION = 0.5


def host_activity_during(samples: tuple[HostSample, ...], gaps: IntervalSet) -> HostActivity | None:
    """Each stretch between two samples counts by how much of it was gap."""
    if len(samples) < 2:
        return None
    times = np.array([sample.time_ns for sample in samples])
    lengths = np.maximum(np.diff(times), 1)
    # Squared, so that stretches which a gap fills outweigh those that it only touches.
    weights = (np.diff(gaps.covered_before(times)) / lengths) ** 2 * lengths
    if not weights.any():
        return None

    def mean(shares: Array) -> float:
        return round(100 * float(np.average(shares, weights=weights)), 1)

    def rate(totals: list[int]) -> float:
        return mean(np.maximum(np.diff(np.array(totals, float)), 0) / lengths)

    in_io = np.array([float(sample.in_io > 0) for sample in samples])
    throttled = [sample.throttled_ns for sample in samples if sample.throttled_ns is not None]
    return HostActivity(
        job_cpu_pct=rate([sample.job_cpu_ns for sample in samples]),
        workers=samples[0].workers,
        workers_cpu_pct=rate([sample.workers_cpu_ns for sample in samples]),
        io_wait_pct=mean((in_io[1:] + in_io[:-1]) / 2),
        # The kernel adds up the throttled time of every CPU.
        throttled_pct=min(rate(throttled), 100.0) if len(throttled) == len(samples) else None,
    )


def describe_host_activity(activity: HostActivity) -> str:
    workers = (
        f"its {format_count(activity.workers, 'worker')} {format_pct(activity.workers_cpu_pct)}"
    )
    throttled = activity.throttled_pct
    return (
        f"In those gaps the job used {format_pct(activity.job_cpu_pct)} of a core, and "
        f"{workers if activity.workers else 'it has no workers'}; "
        f"I/O wait {format_pct(activity.io_wait_pct)}; "
        f"cgroup throttling {'unknown' if throttled is None else format_pct(throttled)}."
    )


def find_host_event(study: TraceIndex, device: int, gaps: IntervalSet) -> tuple[str, int] | None:
    """The narrowest thing that a thread which feeds this GPU was in for most of the gaps."""
    host, calls = study.trace.host, study.call_row[study.devices[device]]
    if not host or not (calls >= 0).any():
        return None
    rows = np.flatnonzero(host.end - host.start >= 100_000)
    rows = rows[np.isin(thread_keys(host, rows), np.unique(thread_keys(host, calls[calls >= 0])))]
    for part in (
        rows[host.kind[rows] != EventKind.FRAME],
        rows[host.kind[rows] == EventKind.FRAME],
    ):
        inside = np.bincount(host.name[part], gaps.within(host.start[part], host.end[part]))
        whole = np.bincount(host.name[part], host.end[part] - host.start[part])
        names = np.flatnonzero(
            (inside >= _MIN_OVERLAP_FRACTION * gaps.total)
            & (inside >= _MIN_OVERLAP_FRACTION * whole)
        )
        names = np.compress([not host.names[n].startswith("ProfilerStep") for n in names], names)
        if len(names):
            name = names[whole[names].argmin()]
            return host.names[name], min(int(inside[name]), gaps.total)
    return None


def describe_host_event(study: TraceIndex, device: int, gaps: IntervalSet) -> list[str]:
    """`find_host_event` as a line of evidence, if there is one."""
    if not (inside := find_host_event(study, device, gaps)):
        return []
    name, ns = inside
    return [f"For {format_pct_of(ns, gaps.total)} of that the host was in {name}."]
