"""Chooses the event that shows a finding best."""

import numpy as np

from gputop.base.arrays import Array
from gputop.kernels.kinds import NameKind, has_kind
from gputop.model.report import Finding, Location
from gputop.model.trace import PROCESS_STRIDE, EventKind, Trace
from gputop.stacks.frames import find_line
from gputop_tui.profile.timeline.timeline_trace import GRAPH_LAUNCH

_MIN_COVERED_SHARE = 0.5  # of a gap, for one event to stand for it


def _select_at_line(trace: Trace, events: Array, where: Location | None) -> Array:
    if not where or trace.stack is None:
        return events[:0]

    def is_at_line(site_id: int) -> bool:
        frames = trace.stacks[site_id].frames
        line = find_line(frames)[0] if frames else None
        return line is not None and (line.file, line.line) == (where.file, where.line)

    site_ids = trace.stack[events]
    matching = list(filter(is_at_line, np.unique(site_ids).tolist()))
    return np.compress(np.isin(site_ids, matching), events)


def _find_host_work(
    trace: Trace, events: Array, where: Location | None, start: int, end: int
) -> int | None:
    """Return the innermost event that fills most of a gap, if possible at the finding's line."""
    at_line = _select_at_line(trace, events, where)
    events = at_line if len(at_line) else events
    covered = np.minimum(trace.end[events], end) - np.maximum(trace.start[events], start)
    if len(filling := events[covered >= _MIN_COVERED_SHARE * (end - start)]):
        return int(filling[np.argmin(trace.end[filling] - trace.start[filling])])
    return int(events[covered.argmax()]) if len(at_line) else None


def _find_wait(trace: Trace, events: Array, device: int, start: int) -> int | None:
    """Return the call that waited as the GPU fell idle, or else the copy that it waited for."""
    calls = events[(trace.kind[events] == EventKind.CALL) & (trace.start[events] <= start)]
    for call in calls.tolist():
        if has_kind(trace.names[trace.name[call]], NameKind.SYNC_CALL):
            return int(call)
    is_copy = (trace.kind[events] == EventKind.COPY) & (trace.device[events] == device)
    return next(map(int, events[is_copy & (trace.end[events] == start)]), None)


def find_evidence(trace: Trace, finding: Finding, on_gpu: int, start: int, end: int) -> int:
    """Return the event to select for a finding's example, which lasts from `start` to `end`.

    `on_gpu` is the GPU's event at either end. Of a gap, that is the work that was kept waiting,
    while the evidence is what the host did meanwhile.
    """
    if finding.kind not in ("host_gap", "host_sync"):
        return on_gpu
    device = int(trace.device[on_gpu])
    is_ours = trace.device // PROCESS_STRIDE == device // PROCESS_STRIDE
    events = np.flatnonzero(is_ours & (trace.end >= start) & (trace.start < end))
    if finding.kind == "host_sync":
        found = _find_wait(trace, events, device, start)
    else:
        on_host = (trace.kind[events] >= EventKind.CALL) & (trace.kind[events] != GRAPH_LAUNCH)
        found = _find_host_work(trace, events[on_host], finding.where, start, end)
    return on_gpu if found is None else found
