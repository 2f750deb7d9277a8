"""Finds when the host did something that explains a gap: loading, saving, compiling and so on."""

import re
from dataclasses import dataclass

import numpy as np

from gputop.analysis.core.index import TraceIndex, cached_on_index
from gputop.analysis.core.intervals import IntervalSet
from gputop.base.arrays import Array
from gputop.base.units import MILLISECOND
from gputop.model.capture import HostSample
from gputop.model.report import Cause
from gputop.model.trace import EventKind, Trace
from gputop.stacks.activities import combine_causes, describe_frame, event_cause, frame_cause

# Where two overlap the first has the time, since its cure would remove the other's too.
KNOWN_CAUSES = (
    Cause.CPU_THROTTLING,
    Cause.COMPILATION,
    Cause.CHECKPOINT,
    Cause.GARBAGE_COLLECTION,
    Cause.DATA_LOADING,
    Cause.ALLOCATOR,
)
_CAUSES_WITH_GPU_WORK = Cause.COMPILATION, Cause.CHECKPOINT  # trial runs, and copies to the host
_CODES: dict[Cause | None, int] = {None: 0} | {cause: n for n, cause in enumerate(KNOWN_CAUSES, 1)}
_MAX_SAMPLE_REACH_NS = 4 * MILLISECOND  # towards a sample that shows something else
_MAX_SAMPLE_PERIOD_NS = 50 * MILLISECOND  # the agent slows to this for deep stacks
_MAX_TORN_FRAMES = 8
_CGROUP_PERIOD_NS = 100 * MILLISECOND  # the usual one


@dataclass(frozen=True)
class Episodes:
    """Stretches of time in which the host did one thing. They may overlap, and are not sorted."""

    start: Array
    end: Array
    name: Array  # of a range, a call or a launch; -1 for none
    site: Array

    @classmethod
    def join(cls, *parts: "Episodes") -> "Episodes":
        columns = zip(
            *((part.start, part.end, part.name, part.site) for part in parts), strict=True
        )
        return cls(*(np.concatenate(column, dtype=np.int64) for column in columns))

    def take(self, positions: Array) -> "Episodes":
        return Episodes(*(each[positions] for each in (self.start, self.end, self.name, self.site)))

    def union(self) -> IntervalSet:
        order = np.argsort(self.start, kind="stable")
        return IntervalSet(self.start[order], self.end[order])

    def mentioning(self, trace: Trace, pattern: str) -> "Episodes":
        """Return those with the pattern in their name, or in a frame's "file:function"."""
        search = re.compile(pattern).search
        names = [n for n in np.unique(self.name).tolist() if n >= 0 and search(trace.names[n])]
        sites = [
            site
            for site in np.unique(self.site).tolist()
            if any(search(describe_frame(frame)) for frame in trace.stacks[site].frames)
        ]
        return self.take(np.isin(self.name, names) | np.isin(self.site, sites))


def _episodes_of(part: Trace, rows: Array) -> Episodes:
    sites = np.zeros(len(rows), int) if part.stack is None else part.stack[rows]
    return Episodes(part.start[rows], part.end[rows], part.name[rows], sites)


@cached_on_index
def _site_codes(index: TraceIndex) -> Array:
    table = index.trace.stacks
    causes = list(map(frame_cause, table.frames))
    if not any(causes):
        return np.zeros(len(table.sites) + 1, np.uint8)
    found = (combine_causes(map(causes.__getitem__, site.frames)) for site in table.sites)
    return np.array([0, *map(_CODES.__getitem__, found)], np.uint8)


@cached_on_index
def _host_codes(index: TraceIndex) -> Array:
    """Return the cause of each range, operator, call or frame of the host, or 0."""
    if not (host := index.trace.host):
        return np.zeros(0, np.uint8)
    is_frame = host.kind == EventKind.FRAME.value
    by_name = np.zeros(len(host.names), np.uint8)
    used = np.flatnonzero(np.bincount(host.name[~is_frame])).tolist()
    by_name[used] = [_CODES[event_cause(host.names[name])] for name in used]
    by_site = 0 if host.stack is None else _site_codes(index)[host.stack]
    return np.where(is_frame, by_site, by_name[host.name]).astype(np.uint8)


def _is_torn(host: Trace, rows: Array) -> Array:
    """Return which samples were read as their stack changed, and so lack its outer frames."""
    if host.stack is None or not len(rows):
        return np.zeros(len(rows), bool)
    sites, which = np.unique(host.stack[rows], return_inverse=True)
    stacks = [host.stacks.sites[site - 1].frames if site else () for site in sites.tolist()]
    roots = np.array([frames[-1] if frames else -1 for frames in stacks])[which]
    is_short = np.array([0 < len(frames) <= _MAX_TORN_FRAMES for frames in stacks])[which]
    is_lone = np.zeros(len(rows), bool)
    is_lone[1:-1] = (roots[:-2] == roots[2:]) & (roots[1:-1] != roots[2:])
    is_same_thread = host.thread[rows] == np.roll(host.thread[rows], 1)
    return np.asarray(is_short & is_lone & is_same_thread)


@cached_on_index
def sample_rows(index: TraceIndex, device: int) -> Array:
    """Return the agent's samples of the thread that feeds this GPU. Other traces have none."""
    host, rows = index.trace.host, index.host_rows(device, EventKind.FRAME)
    if not host or not index.trace.process_of(device).cupti_version:
        return np.arange(0)
    return np.compress(~_is_torn(host, rows), rows)


def _stretch_samples(host: Trace, rows: Array, codes: Array) -> Episodes:
    """Return each sample as the time that is nearer to it than to another, within limits."""
    samples = _episodes_of(host, rows)
    limits = np.where(codes[1:] == codes[:-1], _MAX_SAMPLE_PERIOD_NS // 2, _MAX_SAMPLE_REACH_NS)
    reach = np.minimum(np.diff(samples.start) // 2 + 1, limits)
    edge = np.full(min(len(rows), 1), _MAX_SAMPLE_REACH_NS // 2)
    start, end = samples.start - np.append(edge, reach), samples.start + np.append(reach, edge)
    return Episodes(start, end, samples.name, samples.site)


def _host_episodes(index: TraceIndex, device: int, host: Trace) -> dict[Cause, Episodes]:
    """Return what the threads that feed a GPU did. Any thread's driver call holds them up."""
    codes, samples = _host_codes(index), sample_rows(index, device)
    rows = index.host_rows(device)
    rows = np.setdiff1d(rows[codes[rows] != 0], samples, assume_unique=True)
    calls = index.call_row[index.events_by_device[device]]
    if len(rows) and len(feeders := np.unique(host.thread[np.append(calls[calls >= 0], samples)])):
        rows = rows[np.isin(host.thread[rows], feeders) | (host.kind[rows] == EventKind.CALL.value)]
    episodes = Episodes.join(
        _episodes_of(host, rows), _stretch_samples(host, samples, codes[samples])
    )
    codes = codes[np.append(rows, samples)]
    return {cause: episodes.take(codes == _CODES[cause]) for cause in KNOWN_CAUSES}


def _throttled_episodes(samples: tuple[HostSample, ...]) -> Episodes:
    """Return when the job's cgroup held it still.

    The kernel counts that time only as it ends, and once for each CPU. So it is taken to reach
    back no further than a period, nor past the job's last use of a CPU.

    Samples do not say when, between two of them, the job ran. If a sample falls within a hold,
    the job must have run first in the interval that begins the hold, and last in the one that
    ends it.
    """
    rows = [(each.job_cpu_ns + each.workers_cpu_ns, each.throttled_ns or 0) for each in samples]
    used, throttled = np.array(rows, float).reshape(-1, 2).T
    times_ns = np.array([sample.time_ns for sample in samples], np.int64)
    interval = np.maximum(np.diff(times_ns, prepend=times_ns[:1]), 0)  # the clock may be set back
    ran = np.minimum(np.abs(np.diff(used, prepend=used[:1])), interval).astype(np.int64)
    idle = interval - ran
    ran_until = np.maximum.accumulate(np.where(ran > 0, times_ns - idle, times_ns[:1]))
    ends = np.flatnonzero(np.diff(throttled) > 0) + 1
    length = np.minimum(throttled[ends] - throttled[ends - 1], _CGROUP_PERIOD_NS).astype(np.int64)
    released = times_ns[ends] - ran[ends] * (length > idle[ends])
    start = np.minimum(np.maximum(released - length, ran_until[ends - 1]), released)
    end = np.minimum(start + length, times_ns[ends])
    return Episodes(start, end, np.full(len(ends), -1), np.zeros(len(ends), int))


def launched_for_cause(index: TraceIndex, device: int, *causes: Cause) -> Array:
    """Return which of a GPU's events were launched for these causes; by default, for any."""
    events, stack = index.events_by_device[device], index.trace.stack
    wanted = [_CODES[cause] for cause in causes or _CAUSES_WITH_GPU_WORK]
    if stack is None or not _site_codes(index).any():
        return np.zeros(len(events), bool)
    return np.isin(_site_codes(index)[stack[events]], wanted)


@cached_on_index
def find_episodes(index: TraceIndex, device: int) -> dict[Cause, Episodes]:
    """Return, for each cause that has any, the times at which it held up this GPU's host."""
    trace, events = index.trace, index.events_by_device[device]
    parts: dict[Cause, list[Episodes]] = {cause: [] for cause in KNOWN_CAUSES}
    parts[Cause.CPU_THROTTLING].append(_throttled_episodes(trace.process_of(device).host_samples))
    for cause in _CAUSES_WITH_GPU_WORK:  # the gaps between such launches are its own too
        is_launched = launched_for_cause(index, device, cause)
        inner = events[is_launched & np.append(False, is_launched[:-1])]
        work = _episodes_of(trace, inner)
        parts[cause].append(
            Episodes(work.start - index.gap_ns[inner], work.end, work.name, work.site)
        )
    if trace.host:
        for cause, episodes in _host_episodes(index, device, trace.host).items():
            parts[cause].append(episodes)
    joined = {cause: Episodes.join(*each) for cause, each in parts.items() if each}
    return {cause: episodes for cause, episodes in joined.items() if len(episodes.start)}


def throttled_times(index: TraceIndex, device: int) -> IntervalSet:
    """Return when the cgroup held this GPU's process still."""
    episodes = find_episodes(index, device).get(Cause.CPU_THROTTLING)
    return episodes.union() if episodes else IntervalSet(np.arange(0), np.arange(0))


def split_by_cause(index: TraceIndex, device: int, start: Array, end: Array) -> dict[Cause, Array]:
    """Return how much of each of these gaps each known cause explains. No time counts twice."""
    earlier: list[Episodes] = []
    explained_ns, shares = np.zeros(len(start), np.int64), {}
    for cause, episodes in find_episodes(index, device).items():
        earlier.append(episodes)
        covered_ns = Episodes.join(*earlier).union().covered_between(start, end)
        shares[cause], explained_ns = covered_ns - explained_ns, covered_ns
    if Cause.CPU_THROTTLING in shares:  # its times are rough, so it takes what is left of its gaps
        is_mostly_held = 2 * shares[Cause.CPU_THROTTLING] > end - start
        shares[Cause.CPU_THROTTLING] += (end - start - explained_ns) * is_mostly_held
    return shares
