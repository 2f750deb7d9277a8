"""An index of some of one GPU's events, for analyses that should see nothing else."""

from gputop.analysis.core.index import TraceIndex, cached_on_index
from gputop.analysis.core.intervals import IntervalSet
from gputop.base.arrays import Array


class PartIndex(TraceIndex):
    """Some of a GPU's events, each with the gap that it has in the whole trace.

    The time of the events that are left out is thus neither busy nor idle.
    """

    def __init__(self, whole: TraceIndex, events: Array) -> None:
        super().__init__(whole.trace.take(events), whole.start_ns)
        self.whole, self.events_in_whole = whole, events
        self.labels = {device: whole.labels[device] for device in self.events_by_device}

    @property
    @cached_on_index
    def call_row(self) -> Array:
        return self.whole.call_row.take(self.events_in_whole)

    @property
    @cached_on_index
    def gap_ns(self) -> Array:
        return self.whole.gap_ns.take(self.events_in_whole)

    def short_name(self, name: str) -> str:
        return self.whole.short_name(name)

    def span_ns(self, device: int) -> int:
        return IntervalSet(self.trace.start, self.trace.end).total + int(self.gap_ns.sum())
