"""Measures a script's kernels as it first launches them."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from msgspec.structs import replace

from gputop.kernels.counters import DURATION
from gputop.model.counters import CounterRun
from gputop.model.trace import EventKind, Trace
from gputop.profiler.counters.control_block import SkipReason
from gputop.profiler.counters.selection import explain_no_candidates, should_measure
from gputop.profiler.counters.session import CUT_SHORT_NOTE, POLL_INTERVAL_S, CounterSession

_FAST_POLL_INTERVAL_S = 0.0001
_NEW_KERNELS_HOLD_RATIO = 0.7  # of the hold; the rest is for further sets


class FirstLaunchSampler(CounterSession):
    """Measures during the window, while the agent holds each launch for our decision."""

    def _waiting_kernels(self) -> Iterator[int]:
        """Yield each kernel whose launch waits for a request. Resuming lets that launch go."""
        raw = self._control.raw
        answered_s = 0.0
        while True:
            waiting = raw.waiting_kernel
            self._poll()
            if 0 < waiting <= len(self._control.launches):
                yield waiting - 1
                raw.waiting_kernel = 0
                answered_s = time.monotonic()
            recently = time.monotonic() < answered_s + 0.1
            time.sleep(_FAST_POLL_INTERVAL_S if recently else POLL_INTERVAL_S)

    def _measure(self) -> None:
        """Measure each kernel's first launch, since there may be no other, and then later ones.

        Changing sets is slow. So a known kernel that needs another set than the current one gets
        it only if nothing has been requested since that kernel's previous launch.
        """
        plan = device = current_set = None
        requests = 0
        requests_when_seen: dict[int, int] = {}
        with self._end_afterwards():
            for kernel in self._waiting_kernels():
                launch = self._control.launches[kernel]
                metrics = None
                new = launch not in self._progress
                late = self._control.raw.held_ns > _NEW_KERNELS_HOLD_RATIO * self._counting.hold_ns
                if should_measure(self._counting, launch.name) and device in (None, launch.device):
                    device = launch.device
                    plan = plan or self._create_plan(device)
                    metrics = None if new and late and requests else self._next_set(plan, launch)
                    if new and not metrics:
                        self._notes.append(CUT_SHORT_NOTE)
                if not metrics:
                    self._control.skip(kernel)
                elif new or metrics == current_set or requests_when_seen.get(kernel) == requests:
                    samples = [] if new else self._progress[launch].samples
                    self._request(kernel, metrics, samples[0].get(DURATION, 0) if samples else 0)
                    current_set = metrics
                    requests += 1
                requests_when_seen[kernel] = requests
                if self._control.raw.skip_reasons & SkipReason.BUDGET_SPENT:
                    return

    @contextmanager
    def run_in_background(self) -> Iterator[None]:
        """Measure on another thread for as long as the block runs."""
        done = threading.Event()
        is_cancelled = self._is_cancelled
        self._is_cancelled = lambda: done.is_set() or is_cancelled()
        thread = threading.Thread(target=self._measure, name="gputop-counters", daemon=True)
        thread.start()
        try:
            yield
        finally:
            done.set()
            thread.join()

    def result_during(self, trace: Trace) -> CounterRun:
        """Return the result. `trace` is the same window's, and explains why no kernel matched."""
        eager = [launch.name for launch in self._control.launches]
        if not self._error and not any(should_measure(self._counting, name) for name in eager):
            nodes = trace.name[(trace.kind == EventKind.KERNEL) & (trace.graph != 0)].tolist()
            in_graphs = [trace.names[name] for name in dict.fromkeys(nodes)]
            self._error = explain_no_candidates(self._job.pid, self._counting, eager, in_graphs)
        return replace(self.result(), during_window=True)
