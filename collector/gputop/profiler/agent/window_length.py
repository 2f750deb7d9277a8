"""Decides how long a window stays open past its duration: for whole steps, or for iterations."""

import math
import time
from collections.abc import Callable

from gputop.base.units import SECOND, format_count
from gputop.errors.failure import GputopError
from gputop.model.capture import DEFAULT_WINDOW_NS, MAX_STEPS_WINDOW_NS, MAX_WINDOW_NS, Chunk
from gputop.profiler.agent.shared_memory import ChannelHeader, TrainingSign

StepFinder = Callable[[list[Chunk]], bool]  # whether these events hold three steps

_STEPS = 3.2  # a little over three, as the GPU lags its host
_PASSES_WITHOUT_OPTIMIZER = 8
_QUIET_TIMEOUT_S = 3.0
_MAX_EVENTS = 200_000
_LATE_START_S = 0.1  # a job whose first work comes later than this was in a stall
_MIN_LOOK_S = 0.2  # in less, a model's layers pass for steps


def _mean_step_ns(header: ChannelHeader) -> float:
    return float((header.last_step_end - header.first_step_end) / (header.steps - 1))


class WholeSteps:
    """Asks for about three steps: an optimizer's if PyTorch shows them, else the kernels' own."""

    def __init__(self, has_steps: StepFinder) -> None:
        self._has_steps = has_steps
        self._found = False
        self._events = self._events_searched = 0
        self._last_event_s = self._next_search_s = 0.0
        self._first_event_ns = math.inf

    def _opening_stall_s(self, header: ChannelHeader) -> float:
        """Return for how long the job was stalled as the window opened, or 0.

        Events arrive late, so the first step may show that work has begun before they do.
        """
        began_ns = self._first_event_ns
        if header.steps > 1:
            began_ns = min(began_ns, header.first_step_end - _mean_step_ns(header))
        stall_s = float(began_ns - header.window_start) / SECOND
        return stall_s if _LATE_START_S < stall_s < math.inf else 0

    def _kernels_show_steps(self, chunks: list[Chunk], open_s: float) -> bool:
        if self._events > self._events_searched and open_s >= max(_MIN_LOOK_S, self._next_search_s):
            began = time.monotonic()
            self._found, self._events_searched = self._has_steps(chunks), self._events
            self._next_search_s = open_s + 5 * (time.monotonic() - began)
        return self._found

    def needs_more(self, header: ChannelHeader, chunks: list[Chunk], open_s: float) -> bool:
        """Return whether to go on, given what has arrived and how long the window has been open."""
        if (events := sum(len(chunk.columns["kind"]) for chunk in chunks)) > self._events:
            if not self._events:
                starts = b"".join(chunk.columns["start"] for chunk in chunks)
                self._first_event_ns = min(memoryview(starts).cast("q"))
            self._events, self._last_event_s = events, open_s
        if open_s * SECOND >= MAX_STEPS_WINDOW_NS:
            return False
        # A gap before the first work proves nothing, so wait for the stall to come again.
        stall_s = self._opening_stall_s(header)
        working_ns = (open_s - stall_s) * SECOND
        if stall_s and working_ns < DEFAULT_WINDOW_NS:
            return True
        if header.steps > 1:
            return working_ns < _STEPS * _mean_step_ns(header)
        if header.steps or header.training_signs & TrainingSign.BACKWARD:
            return bool(header.backward_passes < _PASSES_WITHOUT_OPTIMIZER)
        if header.training_signs & TrainingSign.FORWARD and open_s < _QUIET_TIMEOUT_S:
            return True  # a backward pass is likely to follow
        if events >= _MAX_EVENTS or open_s - self._last_event_s >= _QUIET_TIMEOUT_S:
            return False
        return not self._kernels_show_steps(chunks, open_s)


class Iterations:
    """Waits for a number of optimizer steps, which the agent counts and ends the window after."""

    def __init__(self, count: int, wait_s: float) -> None:
        self.count = count
        self._wait_s = min(wait_s, MAX_WINDOW_NS / SECOND)
        self._steps, self._last_step_s = 0, 0.0

    def needs_more(self, header: ChannelHeader, chunks: list[Chunk], open_s: float) -> bool:
        if header.steps > self._steps:
            self._steps, self._last_step_s = header.steps, open_s
        is_hooked = header.training_signs & TrainingSign.HOOKED
        return bool(is_hooked and open_s - self._last_step_s < self._wait_s)

    def check(self, header: ChannelHeader, pid: int) -> list[str]:
        """Return a warning if too few iterations ended. Raises GputopError if none did."""
        if not header.training_signs & TrainingSign.HOOKED:
            raise GputopError("no_iterations", pid=pid, cause="it has no PyTorch that gputop knows")
        if header.steps < 2:
            cause = f"it took {format_count(header.steps, 'step')} in {self._wait_s:g} s"
            raise GputopError("no_iterations", pid=pid, cause=cause)
        if header.steps > self.count:
            return []
        return [f"Only {header.steps - 1} of {self.count} iterations ended in time."]
