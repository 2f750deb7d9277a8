"""Shares one recording out among the calls that were made in it."""

from dataclasses import dataclass

import numpy as np

from gputop.analysis.core.index import TraceIndex
from gputop.api.timing.device_timer import CallTimes
from gputop.api.timing.result import TimedKernel, Timing
from gputop.errors.failure import GputopError
from gputop.kernels.names import short_name
from gputop.model.trace import Array, Trace, group_by


@dataclass(frozen=True)
class TimedRun:
    calls: CallTimes
    device: int
    thread: int


class Attribution:
    """GPU work belongs to the call during which it was launched, by any thread.

    `threads` has the GPU of each thread that was timing, if there were several at once.
    """

    def __init__(self, trace: Trace, threads: dict[int, int]) -> None:
        call = TraceIndex(trace).call_row
        self.unlinked = int((call < 0).sum())
        host, events = trace.host or trace, np.flatnonzero(call >= 0)
        events = events[np.argsort(host.start[call[events]], kind="stable")]
        self._trace, self._events, self._launched = trace, events, host.start[call[events]]
        self._shared = len(threads) > 1
        self._owner = trace.device[events].astype(np.int64)
        for thread, device in threads.items():
            self._owner[host.stream[call[events]] == thread] = device

    def _busy_us(self, events: Array, which: Array, count: int) -> Array:
        """For each call, the time in which any of its work ran."""
        order = np.lexsort((self._trace.start[events], which))
        which, start, end = (
            which[order],
            self._trace.start[events[order]],
            self._trace.end[events[order]],
        )
        # Moved apart, so that one running maximum serves every call.
        apart = which * (int(end.max()) - int(start.min()) + 1) - int(start.min())
        start, end = start + apart, end + apart
        covered = np.concatenate((start[:1], np.maximum.accumulate(end)[:-1]))
        return np.bincount(which, np.maximum(end - np.maximum(start, covered), 0), count) / 1000

    def timing(self, timed: TimedRun) -> Timing:
        trace, began, ended = self._trace, np.array(timed.calls.began), np.array(timed.calls.ended)
        rows = slice(*np.searchsorted(self._launched, (began[0], ended[-1] + 1)))
        which = np.searchsorted(began, self._launched[rows], "right") - 1
        inside = self._launched[rows] <= ended[which]
        if self._shared:
            inside &= self._owner[rows] == timed.device
        events, which = self._events[rows][inside], which[inside]
        if not len(events):
            return Timing("cupti", device=timed.device, error=GputopError("nothing_launched"))
        kernels = [
            TimedKernel(
                short_name(trace.names[name]),
                trace.names[name],
                len(runs) / len(began),
                float(np.median(trace.end[runs] - trace.start[runs])) / 1000,
            )
            for name, runs in group_by(trace.name, events)
        ]
        devices = set(trace.device[events].tolist())
        ran_on = timed.device if timed.device in devices else min(devices)
        return Timing(
            "cupti",
            tuple(self._busy_us(events, which, len(began)).tolist()),
            timed.calls.launch_us,
            tuple(sorted(kernels, key=lambda kernel: -kernel.calls * kernel.median_us)),
            ran_on,
        )
