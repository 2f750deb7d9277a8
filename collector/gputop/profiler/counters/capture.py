"""Adds counters to a capture, during its window or after it."""

import threading
from collections.abc import Generator
from contextlib import nullcontext
from typing import TYPE_CHECKING

from gputop.base.units import SECOND
from gputop.errors.failure import GputopError
from gputop.model.capture import CaptureInfo, CaptureStage, Chunk
from gputop.model.counters import CounterRun, Counting
from gputop.model.trace import Trace
from gputop.profiler.agent.shared_memory import RequestFlag
from gputop.profiler.agent.window import CaptureWindow, flat_map_items
from gputop.profiler.counters.first_launches import FirstLaunchSampler
from gputop.profiler.counters.repeat_launches import RepeatSampler
from gputop.profiler.counters.selection import KernelSelection

if TYPE_CHECKING:
    from gputop.profiler.agent.session import AgentSession

MIN_LAUNCH_TIMEOUT_S = 2.0


class CounterCapture:
    """A capture with counters: call `open` for its window, and then `measure`."""

    def __init__(
        self,
        session: "AgentSession",
        counting: Counting,
        cancelled: threading.Event,
        stopped: threading.Event,
    ) -> None:
        self._session = session
        self._counting = counting
        self._stopped = stopped
        self._is_cancelled = lambda: cancelled.is_set() or stopped.is_set()
        self._chunks: list[Chunk] = []
        self._first_launches: FirstLaunchSampler | None = None

    def open(
        self, duration_ns: int, options: int
    ) -> Generator[CaptureStage | Chunk, None, CaptureWindow]:
        """Record the window. A script may run each kernel only once, so it is measured there."""
        if options & RequestFlag.FROM_START:
            options |= RequestFlag.COUNTERS
            self._first_launches = FirstLaunchSampler(
                self._session.process, self._session.channel, self._counting, self._is_cancelled
            )
        else:
            options |= RequestFlag.KEEP_SUBSCRIBED
        with self._first_launches.run_in_background() if self._first_launches else nullcontext():
            items = self._session.record_window(duration_ns, options, self._stopped)
            return (yield from flat_map_items(items, self._collect_chunk))

    def _collect_chunk(self, item: CaptureStage | Chunk) -> list[CaptureStage | Chunk]:
        if isinstance(item, Chunk):
            self._chunks.append(item)
        return [item]

    def _measure_after_window(
        self, window: CaptureWindow, trace: Trace
    ) -> Generator[CaptureStage, None, CounterRun]:
        session = self._session
        if session.channel.header.borrowed:
            raise GputopError("counters_after_profiler", pid=session.process.pid)
        if window.preempted or window.job_ended:
            raise GputopError("counters_interrupted", pid=session.process.pid)
        selection = KernelSelection(trace, self._counting)
        sampler = RepeatSampler(
            session.process, session.channel, self._counting, self._is_cancelled
        )
        yield CaptureStage.COUNTING
        flags = RequestFlag.KEEP_SUBSCRIBED | RequestFlag.SUBSCRIBE_ONLY | RequestFlag.COUNTERS
        for _ in session.record_window(0, flags, self._stopped):
            pass
        window_s = (trace.info.end_ns - trace.info.start_ns) / SECOND
        sampler.measure(selection, max(MIN_LAUNCH_TIMEOUT_S, 2 * window_s))
        return sampler.result()

    def measure(
        self, window: CaptureWindow, info: CaptureInfo
    ) -> Generator[CaptureStage, None, CounterRun]:
        """Return the counters. A failure is part of the result, since the trace is still useful."""
        trace = Trace.from_chunks(info, self._chunks)
        if self._first_launches:
            return self._first_launches.result_during(trace)
        try:
            return (yield from self._measure_after_window(window, trace))
        except GputopError as error:
            return CounterRun(self._counting, error=error.failure)
