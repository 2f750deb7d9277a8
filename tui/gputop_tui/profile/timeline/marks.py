"""The GPU events that a line, a module, an operator or a bar of the flame graph launched."""

from collections.abc import Sequence

import numpy as np

from gputop.analysis.source.origins import Origin
from gputop.base.arrays import Array
from gputop.model.trace import Trace
from gputop_tui.profile.timeline.lanes import TimelineLane


class Marks:
    """Those of the `among` events that have one of these origins, the costliest of which is first.

    `lanes` holds each GPU lane's marked events as a lane of their own, if it has any.
    """

    def __init__(
        self,
        label: str,
        origins: Sequence[Origin],
        trace: Trace,
        among: Array,
        lanes: Sequence[TimelineLane],
    ) -> None:
        assert trace.stack is not None
        self.label = label
        keys = trace.stack[among].astype(np.int64) << 32 | trace.name[among]
        wanted = [origin.site_id << 32 | origin.name_id for origin in origins]
        self.events = np.compress(np.isin(keys, wanted), among)
        self.costliest = np.compress(keys == wanted[0], among)
        self.is_marked = np.zeros(len(trace), bool)
        self.is_marked[self.events] = True
        self.lanes = {
            lane: TimelineLane(lane.label, events, trace)
            for lane in lanes
            if lane.on_gpu and len(events := lane.events[self.is_marked[lane.events]])
        }
