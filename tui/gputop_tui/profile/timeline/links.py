"""Finds what an event launched or was launched by, and the scopes that it lies in."""

import numpy as np

from gputop.base.arrays import Array
from gputop.model.trace import EventKind, Trace
from gputop_tui.profile.timeline.lanes import TimelineLane
from gputop_tui.profile.timeline.timeline_trace import GRAPH_LAUNCH


class LaunchLinks:
    def __init__(self, trace: Trace, lanes: list[TimelineLane]) -> None:
        self._trace = trace
        scope_kinds = EventKind.RANGE, EventKind.OPERATOR
        self._scope_lanes = [lane for lane in lanes if lane.kind in scope_kinds]
        self._calls = np.flatnonzero(trace.kind == EventKind.CALL)
        self._cached = -1, self._calls[:0]  # the last event asked about, and its links

    def _launched_inside(self, scope: int) -> Array:
        trace = self._trace
        rows = np.searchsorted(trace.start, (trace.start[scope], trace.end[scope]))
        calls = self._calls[slice(*np.searchsorted(self._calls, rows))]
        calls = calls[trace.thread[calls] == trace.thread[scope]]
        ids = trace.correlation[calls[trace.device[calls] == trace.device[scope]]]
        if not ids.any():
            return np.arange(0)
        is_launched = np.isin(trace.correlation, ids[ids != 0])
        return np.flatnonzero(is_launched & (trace.kind < EventKind.CALL))

    def _find(self, event: int) -> Array:
        trace = self._trace
        if EventKind.CALL < trace.kind[event] < GRAPH_LAUNCH:
            return self._launched_inside(event)
        if not len(self._calls) or not trace.correlation[event]:
            return np.arange(0)
        same = np.flatnonzero(trace.correlation == trace.correlation[event])
        calls = np.compress(trace.kind[same] == EventKind.CALL, same)
        # Calls that share an id lie one inside the other, unless CUPTI repeats the id for ever.
        if not len(calls) or trace.end[calls].max() > trace.end[calls[0]]:
            return np.arange(0)
        work = np.compress(trace.kind[same] < EventKind.CALL, same)
        return work if trace.kind[event] == EventKind.CALL else calls[:1]

    def linked_events(self, event: int) -> Array:
        """Return the work that a call or an operator launched, or the call that launched work."""
        if self._cached[0] != event:
            self._cached = event, self._find(event)
        return self._cached[1]

    def first_linked(self, event: int) -> int | None:
        return next(map(int, self.linked_events(event)), None)

    def enclosing_scopes(self, event: int) -> list[int]:
        """Return the annotations and operators that a host event lies in, from the outside in."""
        trace = self._trace
        start, end = trace.start[event], trace.end[event]
        thread = trace.device[event], trace.thread[event]
        lanes = (lane for lane in self._scope_lanes if lane.device_and_stream == thread)
        near = (lane.nearest(start - trace.start[0]) for lane in lanes)
        return [e for e in near if e != event and trace.start[e] <= start <= end <= trace.end[e]]
