"""What counters add to a capture's window, and after it."""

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
    def __init__(
        self,
        session: "AgentSession",
        counting: Counting,
        cancelled: threading.Event,
        stopped: threading.Event,
    ) -> None:
        self._session, self._counting = session, counting
        self._cancelled, self._stopped = cancelled, stopped
        self._chunks: list[Chunk] = []
        self._alongside: FirstLaunchSampler | None = None

    def _called_off(self) -> bool:
        return self._cancelled.is_set() or self._stopped.is_set()

    def open(self, duration_ns: int, options: int) -> Generator[str | Chunk, None, CaptureWindow]:
        """As Session.open. A script may run each kernel once, so it is measured in the window."""
        if options & RequestFlag.FROM_START:
            job, link, options = self._session.job, self._session.link, options | RequestFlag.COUNT
            self._alongside = FirstLaunchSampler(job, link, self._counting, self._called_off)
        else:
            options |= RequestFlag.KEEP
        with self._alongside.alongside() if self._alongside else nullcontext():
            items = self._session.open(duration_ns, options, self._stopped)
            return (yield from flat_map_items(items, self._kept))

    def _kept(self, item: str | Chunk) -> list[str | Chunk]:
        if isinstance(item, Chunk):
            self._chunks.append(item)
        return [item]

    def _after(self, window: CaptureWindow, trace: Trace) -> Generator[str, None, CounterRun]:
        pid, info = self._session.job.pid, trace.info
        if self._session.link.header.borrowed:
            raise GputopError("counters_after_profiler", pid=pid)
        if window.preempted or window.job_ended:
            raise GputopError("counters_interrupted", pid=pid)
        choice = KernelSelection(trace, self._counting)
        run = RepeatSampler(self._session.job, self._session.link, self._counting, self._called_off)
        yield CaptureStage.COUNTING
        for _ in self._session.open(
            0, RequestFlag.KEEP | RequestFlag.JOIN_ONLY | RequestFlag.COUNT, self._stopped
        ):
            pass
        run.measure(choice, max(MIN_LAUNCH_TIMEOUT_S, 2 * (info.end_ns - info.start_ns) / SECOND))
        return run.result()

    def measure(self, window: CaptureWindow, info: CaptureInfo) -> Generator[str, None, CounterRun]:
        """A failure is part of the result, since the capture is still worth having."""
        trace = Trace.from_chunks(info, self._chunks)
        if self._alongside:
            return self._alongside.result(during=trace)
        try:
            return (yield from self._after(window, trace))
        except GputopError as error:
            return CounterRun(self._counting, error=error.failure)
