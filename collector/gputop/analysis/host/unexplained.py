"""Infers a cause for the long gaps in which no frame, range or call names one."""

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.analysis.core.intervals import IntervalSet
from gputop.analysis.host.activity import CPU_BUSY_PCT, host_activity_during
from gputop.analysis.host.causes import sample_rows
from gputop.analysis.host.idle import HostGaps
from gputop.analysis.source.where import MIN_SAMPLES, scopes_in_gaps
from gputop.kernels.kinds import NameKind, has_kind
from gputop.model.report import Cause
from gputop.model.trace import PROCESS_STRIDE, EventKind, Trace
from gputop.stacks.activities import is_waiting


def _other_gpus_work(index: TraceIndex, device: int, gaps: IntervalSet) -> bool:
    """Return whether the process's other GPUs are busy in most of these gaps."""
    process = device // PROCESS_STRIDE
    siblings = (each for each in index.events_by_device if each // PROCESS_STRIDE == process)
    parts = [index.events_by_device[each] for each in siblings if each != device]
    events = np.sort(np.concatenate(parts)) if parts else np.arange(0)
    return 2 * IntervalSet.from_events(index.trace, events).overlap(gaps) > gaps.total


def _profiler_shows_python(index: TraceIndex, device: int, host: Trace, gaps: IntervalSet) -> bool:
    """Return whether another profiler's trace has Python code or CPU operators in most gaps."""
    rows = index.host_rows(device)
    rows = rows[host.kind[rows] != EventKind.RANGE.value]
    innermost = scopes_in_gaps(index, device, rows, gaps)
    names, counts = np.unique(host.name[innermost[innermost >= 0]], return_counts=True)
    works = [has_kind(host.names[name], NameKind.HOST_WORK) for name in names.tolist()]
    return bool(2 * counts[np.array(works, bool)].sum() > len(innermost))


def infer_cause(index: TraceIndex, device: int, host_gaps: HostGaps) -> Cause:
    """Return the unexplained gaps' cause: the job's own code, a loader's workers, or unknown."""
    positions = np.flatnonzero(host_gaps.unexplained_ns)
    lost_ns, end = host_gaps.unexplained_ns[positions], host_gaps.end[positions]
    # Only the length of each gap's unexplained part is known, so it is placed at the gap's end.
    gaps = IntervalSet(end - lost_ns, end)
    trace, info = index.trace, index.trace.process_of(device)
    if trace.gpu_of(device).shared or _other_gpus_work(index, device, gaps):
        return Cause.UNKNOWN
    activity, host = host_activity_during(info.host_samples, gaps), trace.host
    if host and host.stack is not None and len(rows := sample_rows(index, device)):
        rows = rows[gaps.contains(host.start[rows])]
        if len(rows) < MIN_SAMPLES or not activity:
            return Cause.UNKNOWN
        sites, counts = np.unique(host.stack[rows], return_counts=True)
        stacks = (trace.stacks[site].frames for site in sites.tolist())
        waits = np.array([not stack or is_waiting(stack[0]) for stack in stacks])
        cpu_pct = activity.main_thread_cpu_pct
        if cpu_pct is None or np.median(host.thread[rows]) != info.pid:
            cpu_pct = activity.job_cpu_pct
        else:  # on a busy host, a thread that computes must take turns
            cpu_pct += activity.main_thread_queued_pct or 0
        computes = cpu_pct >= CPU_BUSY_PCT and 2 * counts[waits].sum() < counts.sum()
        return Cause.PYTHON if computes else Cause.UNKNOWN
    if activity and activity.workers_cpu_pct >= CPU_BUSY_PCT > activity.job_cpu_pct:
        brings_input = np.append(
            index.has_name(NameKind.HTOD)[index.events_by_device[device]], False
        )
        if 2 * lost_ns[brings_input[positions]].sum() > gaps.total:
            return Cause.DATA_LOADING
    if host and not info.cupti_version and _profiler_shows_python(index, device, host, gaps):
        return Cause.PYTHON
    return Cause.UNKNOWN
