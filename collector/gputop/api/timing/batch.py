"""Times a list of candidates by one method, on each of their GPUs."""

import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from typing import TypeVar

from gputop.api.timing import driver, frameworks
from gputop.api.timing.attribution import Attribution, TimedRun
from gputop.api.timing.device_timer import BenchCandidate, BenchOptions, DeviceTimer
from gputop.api.timing.graph import time_with_graph
from gputop.api.timing.recorder import record_this_process
from gputop.api.timing.result import Timing
from gputop.errors.failure import GputopError

_EVENTS_FALLBACK_NOTE = "CUDA events were used, which count launch overhead too."
_UNLINKED_NOTE = "CUPTI did not say which call launched some of the kernels."
T = TypeVar("T")


class _CuptiUnavailableError(Exception):
    """CUPTI could not time the batch. The message says why."""


class BenchBatch:
    """The candidates to time, by their index in the caller's list, each on one GPU."""

    def __init__(self, options: BenchOptions, keep_going: bool, switch_frameworks: bool) -> None:
        self._options = options
        self._keep_going = keep_going  # past a candidate that raises
        self._switch_frameworks = switch_frameworks
        self._candidates: dict[int, dict[int, BenchCandidate]] = {}  # by GPU, then by index
        self._interrupted = threading.Event()
        self.errors: dict[int, Exception] = {}  # of first calls

    def add(self, index: int, call: Callable[[], object], device: int | None) -> None:
        """Add a candidate, and call it once to compile it and to learn its GPU and framework."""
        try:
            if wait := frameworks.find_result_waiter(result := call()):
                wait(result)
        except Exception as error:
            if not self._keep_going:
                raise
            self.errors[index] = error
            return
        if device is None and (device := driver.current_device()) is None:
            device = next(iter(driver.devices_in_use()), 0)
        self._candidates.setdefault(device, {})[index] = BenchCandidate(call, wait)

    def _run_all(
        self, method: str, action: Callable[[DeviceTimer, BenchCandidate], T], keep_going: bool
    ) -> tuple[dict[int, T], dict[int, Timing]]:
        """Apply the action to each candidate. Return the results, and a Timing for each error."""
        results: dict[int, T] = {}
        failed: dict[int, Timing] = {}

        def run_on(device: int) -> None:
            with DeviceTimer.open(device, self._options, self._switch_frameworks) as timer:
                for index, candidate in self._candidates[device].items():
                    if self._interrupted.is_set():
                        return
                    try:
                        results[index] = action(timer, candidate)
                    except Exception as error:
                        if not keep_going:
                            raise
                        failed[index] = Timing(method, error=error)

        if len(self._candidates) > 1 and method != "graph":
            with ThreadPoolExecutor(len(self._candidates), "gputop-bench") as threads:
                try:
                    list(threads.map(run_on, self._candidates))
                except BaseException:
                    self._interrupted.set()
                    raise
        else:
            for device in self._candidates:
                run_on(device)
        return results, failed

    def _time_with_events(self, method: str, keep_going: bool) -> dict[int, Timing]:
        action = time_with_graph if method == "graph" else DeviceTimer.time_with_events
        timings, failed = self._run_all(method, action, keep_going)
        return timings | failed

    def _time_with_cupti(self, keep_going: bool) -> dict[int, Timing]:
        def time_calls(timer: DeviceTimer, candidate: BenchCandidate) -> TimedRun:
            calls = timer.run(candidate, timer.warm_up(candidate))
            driver.synchronize()
            return TimedRun(calls, timer.device, threading.get_native_id())

        driver.synchronize_all()
        with ExitStack() as stack:
            try:
                recorder = stack.enter_context(record_this_process())
            except GputopError as error:
                raise _CuptiUnavailableError(error.failure.message) from error
            runs, failed = self._run_all("cupti", time_calls, keep_going)
            driver.synchronize_all()
            recorder.stop()
            trace = recorder.trace()
        if not recorder.is_complete:
            raise _CuptiUnavailableError(" ".join(trace.info.warnings))
        attribution = Attribution(trace, {run.thread: run.device for run in runs.values()})
        if attribution.unlinked_count:
            raise _CuptiUnavailableError(_UNLINKED_NOTE)
        return failed | {
            index: self._note_wrong_device(attribution.timing(run), run)
            for index, run in runs.items()
        }

    def _note_wrong_device(self, timing: Timing, run: TimedRun) -> Timing:
        if not self._switch_frameworks or timing.device == run.device:
            return timing
        note = f"It ran on GPU {timing.device}, not {run.device}; setup= makes arrays on each GPU."
        return replace(timing, notes=(note,))

    def measure(self, method: str, comparison_only: bool = False) -> dict[int, Timing]:
        """Time every candidate. If CUPTI fails, use events, unless this is only for comparison."""
        keep_going = self._keep_going or comparison_only
        if not self._candidates:
            return {}
        if method != "cupti":
            return self._time_with_events(method, keep_going)
        try:
            return self._time_with_cupti(keep_going)
        except _CuptiUnavailableError as error:
            reason = str(error)
        if comparison_only:
            indexes = (index for on_device in self._candidates.values() for index in on_device)
            return {index: Timing(method, error=RuntimeError(reason)) for index in indexes}
        note = f"{reason} {_EVENTS_FALLBACK_NOTE}"
        warnings.warn(f"gputop: {note}", RuntimeWarning, stacklevel=4)
        return {
            index: timing if timing.error else replace(timing, notes=(note, *timing.notes))
            for index, timing in self._time_with_events("events", keep_going).items()
        }
