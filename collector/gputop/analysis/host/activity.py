"""What the host was doing while its GPU was idle."""

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.core.intervals import IntervalSet
from gputop.analysis.core.nesting import thread_keys
from gputop.analysis.host.causes import sample_rows
from gputop.base.arrays import Array
from gputop.base.units import MICROSECOND, format_count, format_pct, format_pct_of
from gputop.kernels.kinds import NameKind, has_kind
from gputop.model.capture import HostSample
from gputop.model.report import HostActivity
from gputop.model.trace import EventKind

CPU_BUSY_PCT = 70

_MIN_CROWDED_PCT = 15
_MIN_OVERLAP_FRACTION = 0.5
_MIN_HOST_EVENT_NS = 100 * MICROSECOND


def host_activity_during(samples: tuple[HostSample, ...], gaps: IntervalSet) -> HostActivity | None:
    """Average the intervals between samples, each weighted by how much of it was gap."""
    if len(samples) < 2:
        return None
    times = np.array([sample.time_ns for sample in samples])
    durations = np.maximum(np.diff(times), 1)
    # Squared, so that intervals which a gap fills outweigh those that it only touches.
    weights = (np.diff(gaps.covered_before(times)) / durations) ** 2 * durations
    if not weights.any():
        return None

    def mean_pct(shares: Array) -> float:
        return round(100 * float(np.average(shares, weights=weights)), 1)

    def rate_pct(totals: list[int]) -> float:
        return mean_pct(np.maximum(np.diff(np.array(totals, float)), 0) / durations)

    def share_pct(totals: list[int | None]) -> float | None:
        known = [total for total in totals if total is not None]
        return min(rate_pct(known), 100.0) if len(known) == len(totals) else None

    in_io = np.array([float(sample.in_io > 0) for sample in samples])
    return HostActivity(
        job_cpu_pct=rate_pct([sample.job_cpu_ns for sample in samples]),
        workers=max(sample.workers for sample in samples),
        workers_cpu_pct=rate_pct([sample.workers_cpu_ns for sample in samples]),
        io_wait_pct=mean_pct((in_io[1:] + in_io[:-1]) / 2),
        # The kernel adds up the throttled time of every CPU.
        throttled_pct=share_pct([sample.throttled_ns for sample in samples]),
        main_thread_cpu_pct=share_pct([sample.main_cpu_ns for sample in samples]),
        main_thread_queued_pct=share_pct([sample.main_queued_ns for sample in samples]),
    )


def describe_host_activity(activity: HostActivity | None) -> list[str]:
    """Return the activity as a line of evidence, if it is known."""
    if not activity:
        return []
    workers = f"{format_count(activity.workers, 'worker')} {format_pct(activity.workers_cpu_pct)}"
    throttled, queued = activity.throttled_pct, activity.main_thread_queued_pct or 0
    is_crowded = queued - (throttled or 0) >= _MIN_CROWDED_PCT
    crowded = f"It waited {format_pct(queued)} of that time for a free core: the host is busy."
    return [
        f"In those gaps the job used {format_pct(activity.job_cpu_pct)} of a core, and "
        f"{f'its {workers}' if activity.workers else 'it has no worker processes'}; "
        f"I/O wait {format_pct(activity.io_wait_pct)}; "
        f"cgroup throttling {'unknown' if throttled is None else format_pct(throttled)}.",
        *([crowded] if is_crowded else []),
    ]


def describe_host_event(index: TraceIndex, device: int, gaps: IntervalSet) -> list[str]:
    """Return a line of evidence that names the narrowest host event covering most of the gaps.

    Only threads that feed this GPU count, and Python frames only if nothing else fits.
    """
    host, calls = index.trace.host, index.call_row[index.events_by_device[device]]
    if not host:
        return []
    feeders = calls[calls >= 0]
    rows = index.host_rows(device)
    rows = rows[host.end[rows] - host.start[rows] >= _MIN_HOST_EVENT_NS]
    if len(samples := sample_rows(index, device)):
        feeders, rows = np.append(feeders, samples), np.setdiff1d(rows, samples)
    rows = rows[np.isin(thread_keys(host, rows), np.unique(thread_keys(host, feeders)))]
    is_frame = host.kind[rows] == EventKind.FRAME
    for part in rows[~is_frame], rows[is_frame]:
        names, start, end = host.name[part], host.start[part], host.end[part]
        in_gaps_ns = np.bincount(names, gaps.covered_between(start, end))
        total_ns = np.bincount(names, end - start)
        required_ns = _MIN_OVERLAP_FRACTION * np.maximum(total_ns, gaps.total)
        fits = np.flatnonzero(in_gaps_ns >= required_ns)
        if named := [n for n in fits if not has_kind(host.names[n], NameKind.PROFILER_STEP)]:
            name = min(named, key=lambda n: total_ns[n])
            share = format_pct_of(min(int(in_gaps_ns[name]), gaps.total), gaps.total)
            return [f"For {share} of that the host was in {host.names[name]}."]
    return []
