"""Calls a function over and over on one GPU, and times the calls."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from statistics import median

from gputop.api.timing import driver, frameworks
from gputop.api.timing.result import Timing

# These choose the numbers of calls where the user does not.
_WARMUP_BUDGET_S = 0.025
_MAX_WARMUP_CALLS = 10
_TIMING_BUDGET_S = 0.1
_MIN_REPEATS = 5
_MAX_REPEATS = 100
_JAX_NOTE = "JAX launches on its own streams, so these events time its dispatch and wait too."


@dataclass(frozen=True)
class BenchOptions:
    """The arguments of `bench` that hold for every candidate."""

    warmup: int | None
    repeats: int | None
    flush_l2: bool
    stream: int | None


@dataclass(frozen=True)
class BenchCandidate:
    call: Callable[[], object]
    wait: Callable[[object], object] | None = None  # for its result


@dataclass(frozen=True)
class CallTimes:
    """The Unix times at which each call began, returned, and had launched all its work."""

    start_ns: list[int]
    return_ns: list[int]
    end_ns: list[int]

    @property
    def launch_us(self) -> float:
        return median(b - a for a, b in zip(self.start_ns, self.return_ns, strict=True)) / 1000


class DeviceTimer:
    """The stream, the events and the buffer for flushing L2 with which one GPU is timed."""

    def __init__(self, device: int, options: BenchOptions, stack: ExitStack) -> None:
        self.device = device
        self.options = options
        self._stack = stack
        self.stream = frameworks.current_stream() if options.stream is None else options.stream
        self._events: list[int] = []
        self._flush_bytes = 2 * driver.l2_bytes(device) if options.flush_l2 else 0
        self._flush_buffer = 0
        if self._flush_bytes:
            self._flush_buffer = self._create("cuMemAlloc_v2", self._flush_bytes, "cuMemFree_v2")

    @staticmethod
    @contextmanager
    def open(
        device: int, options: BenchOptions, switch_frameworks: bool
    ) -> Iterator["DeviceTimer"]:
        """Make the GPU current for the driver and, if asked, for the frameworks too."""
        with (frameworks if switch_frameworks else driver).on_device(device), ExitStack() as stack:
            if options.stream:
                stack.enter_context(frameworks.on_stream(options.stream))
            yield DeviceTimer(device, options, stack)

    def _create(self, create: str, argument: int, release: str) -> int:
        """Create a handle with one driver call, and release it on exit with another."""
        handle = driver.create_handle(create, argument)
        self._stack.callback(driver.release, release, handle)
        return handle

    def time_one_call_s(self, candidate: BenchCandidate) -> float:
        began = time.perf_counter()
        self.run(candidate, 1, flush=False)
        driver.synchronize()
        return time.perf_counter() - began

    def warm_up(self, candidate: BenchCandidate) -> int:
        """Make the warm-up calls, and return the number of calls to time."""
        warmup, repeats = self.options.warmup, self.options.repeats
        each_s = self.time_one_call_s(candidate) if warmup is None or repeats is None else 1
        if warmup is None:
            warmup = min(int(_WARMUP_BUDGET_S / each_s), _MAX_WARMUP_CALLS)
        self.run(candidate, warmup, flush=False)
        return repeats or max(_MIN_REPEATS, min(int(_TIMING_BUDGET_S / each_s), _MAX_REPEATS))

    def run(
        self,
        candidate: BenchCandidate,
        count: int,
        flush: bool = True,
        event_stream: int | None = None,
    ) -> CallTimes:
        """Call the candidate `count` times. With `event_stream`, each is between two events."""
        calls = CallTimes([], [], [])
        now = time.time_ns
        stream = self.stream if event_stream is None else event_stream
        for number in range(count):
            if flush and self._flush_buffer:
                driver.call("cuMemsetD8Async", self._flush_buffer, 0, self._flush_bytes, stream)
                if candidate.wait:
                    driver.synchronize()
            if event_stream is not None:
                driver.call("cuEventRecord", self._events[2 * number], stream)
            calls.start_ns.append(now())
            result = candidate.call()
            calls.return_ns.append(now())
            if candidate.wait:
                candidate.wait(result)
            calls.end_ns.append(now())
            if event_stream is not None:
                driver.call("cuEventRecord", self._events[2 * number + 1], stream)
            del result  # or two would be alive at once
        return calls

    def measure_with_events(
        self, candidate: BenchCandidate, count: int, stream: int
    ) -> tuple[list[float], float]:
        """Return the microseconds of each call, and the median of their launches."""
        while len(self._events) < 2 * count:
            self._events.append(self._create("cuEventCreate", 0, "cuEventDestroy_v2"))
        calls = self.run(candidate, count, event_stream=stream)
        driver.synchronize()
        used = self._events[: 2 * count]
        return list(map(driver.elapsed_us, used[::2], used[1::2])), calls.launch_us

    def time_with_events(self, candidate: BenchCandidate) -> Timing:
        repeats = self.warm_up(candidate)
        samples, launch_us = self.measure_with_events(candidate, repeats, self.stream)
        notes = (_JAX_NOTE,) if candidate.wait else ()
        return Timing("events", tuple(samples), launch_us, device=self.device, notes=notes)
