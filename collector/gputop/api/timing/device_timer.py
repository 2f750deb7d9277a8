"""One GPU's place for timing: its stream, its events, and the loop that calls a function."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import median

from gputop.api.timing import driver, frameworks
from gputop.api.timing.result import Timing

_WARMUP_BUDGET_S, _TIMING_BUDGET_S = 0.025, 0.1
_JAX_EVENTS_NOTE = (
    "JAX launches on its own streams, so these events time its dispatch and wait too."
)


@dataclass(frozen=True)
class BenchOptions:
    warmup: int | None
    repeats: int | None
    flush_l2: bool
    stream: int | None


@dataclass(frozen=True)
class BenchCandidate:
    call: Callable[[], object]
    wait: Callable[[object], object] | None  # for its result


@dataclass(frozen=True)
class CallTimes:
    """Unix nanoseconds: when each began, returned, and had launched all its work."""

    began: list[int]
    returned: list[int]
    ended: list[int]

    @property
    def launch_us(self) -> float:
        return median(b - a for a, b in zip(self.began, self.returned, strict=True)) / 1000


class DeviceTimer:
    def __init__(self, device: int, rules: BenchOptions, stack: ExitStack) -> None:
        self.device, self.rules, self._stack = device, rules, stack
        self.stream = frameworks.current_stream() if rules.stream is None else rules.stream
        self._events: list[int] = []
        self._flushed_bytes = 2 * driver.l2_bytes(device) if rules.flush_l2 else 0
        self._flushed = self._flushed_bytes and self._owned(
            driver.create_handle("cuMemAlloc_v2", self._flushed_bytes), "cuMemFree_v2"
        )

    def _owned(self, handle: int, release: str) -> int:
        self._stack.callback(driver.release, release, handle)
        return handle

    def call_s(self, candidate: BenchCandidate) -> float:
        began = time.perf_counter()
        self.run(candidate, 1, flush=False)
        driver.synchronize()
        return time.perf_counter() - began

    def warm(self, candidate: BenchCandidate) -> int:
        """Gives the number of calls to time."""
        warmup, repeats = self.rules.warmup, self.rules.repeats
        each_s = self.call_s(candidate) if warmup is None or repeats is None else 1
        warmup = min(int(_WARMUP_BUDGET_S / each_s), 10) if warmup is None else warmup
        self.run(candidate, warmup, flush=False)
        return repeats or max(5, min(int(_TIMING_BUDGET_S / each_s), 100))

    def run(
        self,
        candidate: BenchCandidate,
        count: int,
        flush: bool = True,
        events_on: int | None = None,
    ) -> CallTimes:
        """With `events_on`, a stream, each call is between two of this station's events."""
        calls, now = CallTimes([], [], []), time.time_ns
        stream = self.stream if events_on is None else events_on
        for number in range(count):
            if flush and self._flushed:
                driver.call("cuMemsetD8Async", self._flushed, 0, self._flushed_bytes, stream)
                if candidate.wait:
                    driver.synchronize()
            if events_on is not None:
                driver.call("cuEventRecord", self._events[2 * number], stream)
            calls.began.append(now())
            result = candidate.call()
            calls.returned.append(now())
            if candidate.wait:
                candidate.wait(result)
            calls.ended.append(now())
            if events_on is not None:
                driver.call("cuEventRecord", self._events[2 * number + 1], stream)
            del result  # or two would be alive at once
        return calls

    def between_events(
        self, candidate: BenchCandidate, count: int, stream: int
    ) -> tuple[list[float], float]:
        """The microseconds of each call, and the usual launch's."""
        while len(self._events) < 2 * count:
            self._events.append(
                self._owned(driver.create_handle("cuEventCreate", 0), "cuEventDestroy_v2")
            )
        calls = self.run(candidate, count, events_on=stream)
        driver.synchronize()
        used = self._events[: 2 * count]
        return list(map(driver.elapsed_us, used[::2], used[1::2])), calls.launch_us

    def by_events(self, candidate: BenchCandidate) -> Timing:
        samples, launch_us = self.between_events(candidate, self.warm(candidate), self.stream)
        notes = (_JAX_EVENTS_NOTE,) * bool(candidate.wait)
        return Timing("events", tuple(samples), launch_us, device=self.device, notes=notes)


@contextmanager
def open_device_timer(device: int, rules: BenchOptions, switch: bool) -> Iterator[DeviceTimer]:
    """With `switch`, the frameworks are told to use this GPU too."""
    with (frameworks if switch else driver).on_device(device), ExitStack() as stack:
        if rules.stream:
            stack.enter_context(frameworks.on_stream(rules.stream))
        yield DeviceTimer(device, rules, stack)
