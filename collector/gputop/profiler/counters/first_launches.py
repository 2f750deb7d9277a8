"""Measures a script's kernels as it first launches them."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gputop.model.counter_names import DURATION
from gputop.profiler.counters.control_block import SkipReason
from gputop.profiler.counters.selection import should_measure
from gputop.profiler.counters.session import CUT_SHORT_NOTE, POLL_INTERVAL_S, CounterSession

_FAST_POLL_INTERVAL_S = 0.0001
_NEW_KERNELS_HOLD_RATIO = 0.7  # of the hold; the rest is for further sets


class FirstLaunchSampler(CounterSession):
    def _questions(self) -> Iterator[int]:
        """Each kernel whose launch waits for its order, until the next is asked for."""
        raw, last = self._desk.raw, 0.0
        while True:
            question = raw.question
            self._look()
            if 0 < question <= len(self._desk.launches):
                yield question - 1
                raw.question, last = 0, time.monotonic()
            time.sleep(_FAST_POLL_INTERVAL_S if time.monotonic() < last + 0.1 else POLL_INTERVAL_S)

    def _as_launched(self) -> None:
        """A kernel may never come again, so its first launch is measured.

        Sets change only once a kernel has come round with nothing measured in between.
        """
        plan, device, current, orders = None, None, None, 0
        orders_when_asked: dict[int, int] = {}
        with self._explained():
            for kernel in self._questions():
                launch, metrics = self._desk.launches[kernel], None
                new = launch not in self._progress
                late = self._desk.raw.held_ns > _NEW_KERNELS_HOLD_RATIO * self._counting.hold_ns
                if should_measure(self._counting, launch.name) and device in (None, launch.device):
                    plan, device = plan or self._plan(launch.device), launch.device
                    metrics = None if new and late and orders else self._next_set(plan, launch)
                    self._notes += [CUT_SHORT_NOTE] * (new and not metrics)
                if not metrics:
                    self._desk.skip(kernel)
                elif new or metrics == current or orders_when_asked.get(kernel) == orders:
                    earlier = [] if new else self._progress[launch].launches
                    self._order(kernel, metrics, earlier[0].get(DURATION, 0) if earlier else 0)
                    current, orders = metrics, orders + 1
                orders_when_asked[kernel] = orders
                if self._desk.raw.hitches & SkipReason.SPENT:
                    return

    @contextmanager
    def alongside(self) -> Iterator[None]:
        """Measures on a thread of its own, for as long as the block runs."""
        over, called_off = threading.Event(), self._called_off
        self._called_off = lambda: over.is_set() or called_off()
        thread = threading.Thread(target=self._as_launched, name="gputop-counters", daemon=True)
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
