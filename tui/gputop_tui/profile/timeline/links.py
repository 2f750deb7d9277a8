"""Which of a timeline's events belong together."""

import numpy as np

from gputop.model.trace import Array, EventKind, Trace
from gputop_tui.profile.timeline.lanes import TimelineLane
from gputop_tui.profile.timeline.timeline_trace import GRAPH_LAUNCH

_MAX_SAME_START_EVENTS = 100


class LaunchLinks:
    def __init__(self, trace: Trace, lanes: list[TimelineLane]) -> None:
        self._trace = trace
        self._scopes = [
            lane for lane in lanes if lane.kind in (EventKind.RANGE, EventKind.OPERATOR)
        ]
        self._calls = np.flatnonzero(trace.kind == EventKind.CALL)
        self._last = -1, self._calls[:0]

    def _launched_inside(self, scope: int) -> Array:
        trace = self._trace
        rows = np.searchsorted(trace.start, (trace.start[scope], trace.end[scope]))
        calls = self._calls[slice(*np.searchsorted(self._calls, rows))]
        calls = calls[trace.stream[calls] == trace.stream[scope]]
        ids = trace.correlation[calls[trace.device[calls] == trace.device[scope]]]
        if not ids.any():
            return np.arange(0)
        return np.flatnonzero(
            np.isin(trace.correlation, ids[ids != 0]) & (trace.kind < EventKind.CALL)
        )

    def _find(self, event: int) -> Array:
        trace = self._trace
        if EventKind.CALL < trace.kind[event] < GRAPH_LAUNCH:
            return self._launched_inside(event)
        if not len(self._calls) or not trace.correlation[event]:
            return np.arange(0)
        same = np.flatnonzero(trace.correlation == trace.correlation[event])
        calls = np.compress(trace.kind[same] == EventKind.CALL, same)
        # Calls that share an id lie one inside the other, unless CUPTI repeats it for ever.
        if not len(calls) or trace.end[calls].max() > trace.end[calls[0]]:
            return np.arange(0)
        work = np.compress(trace.kind[same] < EventKind.CALL, same)
        return work if trace.kind[event] == EventKind.CALL else calls[:1]

    def linked_events(self, event: int) -> Array:
        """The work that a call or an operator launched, or the call that launched some work."""
        if self._last[0] != event:
            self._last = event, self._find(event)
        return self._last[1]

    def enclosing_scopes(self, event: int) -> list[int]:
        """The annotations and operators that a host event lies in, from the outside in."""
        trace = self._trace
        start, end = trace.start[event], trace.end[event]
        track = trace.device[event], trace.stream[event]
        near = (
            lane.nearest(start - trace.start[0]) for lane in self._scopes if lane.track == track
        )
        return [e for e in near if e != event and trace.start[e] <= start <= end <= trace.end[e]]

    def starting_at(self, time: int) -> range:
        """Or else the next to start. `time` is from the first event."""
        start = self._trace.start
        first, last = np.searchsorted(start, start[0] + time + np.arange(2)).tolist()
        first = min(first, len(start) - 1)
        return range(first, max(last, first + 1))[:_MAX_SAME_START_EVENTS]
