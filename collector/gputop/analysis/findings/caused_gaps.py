"""What the rules for host gaps share: a GPU's gaps of one cause, and how a rule is made."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gputop.analysis.core.index import TraceIndex, cached_on_index
from gputop.analysis.core.intervals import IntervalSet
from gputop.analysis.core.stats import weighted_median
from gputop.analysis.findings.rule import Fault, Rule, rule, share_of_time
from gputop.analysis.host import activity
from gputop.analysis.host.causes import Episodes, find_episodes
from gputop.analysis.host.idle import break_down_idle, throttled_copy_ns
from gputop.analysis.host.unexplained import infer_cause
from gputop.analysis.source.where import locate_gaps, locate_sites
from gputop.base.arrays import Array
from gputop.base.units import format_ns
from gputop.model.report import Cause, HostActivity, Location

_MIN_IDLE_PCT = 1  # below the bar for a mention, since a checkpoint's copies add to it
_MIN_SIGN_FRACTION = 0.25  # of the gaps, for something in them to choose the remedy


@dataclass(frozen=True)
class CausedGaps:
    """A GPU's gaps of one cause."""

    index: TraceIndex
    device: int
    cause: Cause
    positions: Array  # among the GPU's host gaps
    start: Array
    end: Array
    lost_ns: Array  # the part of each that has this cause
    times: IntervalSet
    host: HostActivity | None

    @property
    def episodes(self) -> Episodes | None:
        return find_episodes(self.index, self.device).get(self.cause)

    def spent_in(self, pattern: str, min_fraction: float = _MIN_SIGN_FRACTION) -> bool:
        """Return whether the host spent much of them in a range, call or frame of this name."""
        if not self.episodes:
            return False
        found = self.episodes.mentioning(self.index.trace, pattern).union()
        return found.overlap(self.times) > min_fraction * int(self.lost_ns.sum())

    def locate(self, pattern: str | None = None) -> Location | None:
        """Return the line of the cause, or of the part of it that has this pattern."""
        if not (episodes := self.episodes) or not episodes.site.any():
            return locate_gaps(self.index, self.device, self.times)
        episodes = episodes.mentioning(self.index.trace, pattern) if pattern else episodes
        weights = self.times.covered_between(episodes.start, episodes.end) * (episodes.site != 0)
        return locate_sites(self.index, episodes.site, weights)

    def fault(
        self, doing: str, remedy: str, *evidence: str, where: Location | None = None
    ) -> Fault:
        """Return the fault. `doing` ends the sentence "The GPU is idle ... while"."""
        longest, lengths = int(self.lost_ns.argmax()), self.end - self.start
        typical_ns, longest_ns = weighted_median(lengths, self.lost_ns), int(lengths.max())
        if 2 * self.lost_ns[longest] > self.lost_ns.sum():
            sizes = f"Most of that is in one gap of {format_ns(int(lengths[longest]))}."
        else:
            sizes = (
                f"Half of that is in gaps of {format_ns(typical_ns)} or more; the longest is "
                f"{format_ns(longest_ns)}."
            )
        return Fault(
            stake_ns=int(self.lost_ns.sum()),
            example_ns=(int(self.start[longest]), int(self.end[longest])),
            summary=f"The GPU is idle {{share}} of the time, while {doing}",
            remedy=remedy,
            evidence=[sizes, *evidence],
            where=where or self.locate(),
            host_activity=self.host,
        )


@cached_on_index
def _cause_of_unexplained(index: TraceIndex, device: int) -> Cause:
    return infer_cause(index, device, break_down_idle(index, device).host_gaps)


def _find_gaps(index: TraceIndex, device: int, cause: Cause) -> CausedGaps | None:
    """Return the gaps of this cause, or None if they are negligible."""
    gaps = break_down_idle(index, device).host_gaps
    lost_ns = gaps.known_ns.get(cause, np.zeros_like(gaps.unexplained_ns))
    if gaps.unexplained_ns.any() and cause == _cause_of_unexplained(index, device):
        lost_ns = lost_ns + gaps.unexplained_ns
    end = gaps.end
    if cause == Cause.CPU_THROTTLING:  # a copy that it holds up prolongs the gap before that copy
        held_ns = np.append(throttled_copy_ns(index, device), 0)
        copy_end = np.append(index.trace.end[index.events_by_device[device]], 0)
        lost_ns, end = lost_ns + held_ns, np.where(held_ns, copy_end, end)
    positions = np.flatnonzero(lost_ns)
    if not len(positions) or share_of_time(index, device, lost_ns.sum()) < _MIN_IDLE_PCT:
        return None
    start, end = gaps.start[positions], end[positions]
    times = IntervalSet(start, end)
    host = activity.host_activity_during(index.trace.process_of(device).host_samples, times)
    return CausedGaps(index, device, cause, positions, start, end, lost_ns[positions], times, host)


def gap_rule(cause: Cause, title: str) -> Callable[[Callable[[CausedGaps], Fault]], Rule]:
    """Return a decorator that makes a `host_gap` rule of a function that explains such gaps."""

    def decorate(explain: Callable[[CausedGaps], Fault]) -> Rule:
        @rule("host_gap", title, cause=cause, is_limit=cause == Cause.UNKNOWN)
        def find(index: TraceIndex, device: int) -> Fault | None:
            gaps = _find_gaps(index, device, cause)
            return explain(gaps) if gaps else None

        return find

    return decorate
