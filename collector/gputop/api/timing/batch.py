"""Times a list of candidates by one method, on each of their GPUs."""

import threading
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import TypeVar

from gputop.api.timing import driver, frameworks
from gputop.api.timing.attribution import Attribution, TimedRun
from gputop.api.timing.device_timer import (
    BenchCandidate,
    BenchOptions,
    DeviceTimer,
    open_device_timer,
)
from gputop.api.timing.graph import time_with_graph
from gputop.api.timing.recorder import record_this_process
from gputop.api.timing.result import Timing
from gputop.errors.failure import GputopError

_EVENTS_FALLBACK_NOTE = "CUDA events were used, which count launch overhead too."
Outcome = TypeVar("Outcome")


class BenchBatch:
    """Candidates by their places in the caller's list, each on one GPU."""

    def __init__(self, rules: BenchOptions, forgiving: bool, switch: bool) -> None:
        self._rules, self._forgiving, self._switch = rules, forgiving, switch
        self._candidates: dict[int, dict[int, BenchCandidate]] = {}
        self._interrupted = threading.Event()
        self.errors: dict[int, Exception] = {}

    def _attempt(self, deed: Callable[[], Outcome], forgiving: bool) -> Outcome | Exception:
        try:
            return deed()
        except Exception as error:
            if not forgiving:
                raise
            return error

    def add(self, place: int, call: Callable[[], object], device: int | None) -> None:
        """Its first call compiles it, and shows which GPU and framework it uses."""

        def first() -> BenchCandidate:
            if wait := frameworks.find_result_waiter(result := call()):
                wait(result)
            return BenchCandidate(call, wait)

        candidate = self._attempt(first, self._forgiving)
        if isinstance(candidate, Exception):
            self.errors[place] = candidate
            return
        if device is None and (device := driver.current_device()) is None:
            device = next(iter(driver.devices_in_use()), 0)
        self._candidates.setdefault(device, {})[place] = candidate

    def _each(
        self,
        deed: Callable[[DeviceTimer, BenchCandidate], Outcome],
        forgiving: bool,
        together: bool = True,
    ) -> dict[int, Outcome | Exception]:
        def on(device: int) -> dict[int, Outcome | Exception]:
            with open_device_timer(device, self._rules, self._switch) as station:
                return {
                    place: self._attempt(partial(deed, station, candidate), forgiving)
                    for place, candidate in self._candidates[device].items()
                    if not self._interrupted.is_set()
                }

        if len(self._candidates) > 1 and together:
            with ThreadPoolExecutor(len(self._candidates), "gputop-bench") as threads:
                try:
                    parts = list(threads.map(on, self._candidates))
                except BaseException:
                    self._interrupted.set()
                    raise
        else:
            parts = list(map(on, self._candidates))
        return {place: outcome for part in parts for place, outcome in part.items()}

    def _by_cupti(self, forgiving: bool) -> dict[int, Timing | Exception] | str:
        """Or why CUPTI could not do it."""

        def timed(station: DeviceTimer, candidate: BenchCandidate) -> TimedRun:
            calls = station.run(candidate, station.warm(candidate))
            driver.synchronize()
            return TimedRun(calls, station.device, threading.get_native_id())

        driver.synchronize_all()
        with ExitStack() as stack:
            try:
                recorder = stack.enter_context(record_this_process())
            except GputopError as error:
                return error.failure.message
            runs = self._each(timed, forgiving)
            driver.synchronize_all()
            recorder.stop()
            trace = recorder.trace()
        if not recorder.whole:
            return " ".join(trace.info.warnings)
        threads = {run.thread: run.device for run in runs.values() if isinstance(run, TimedRun)}
        attribution = Attribution(trace, threads)
        if attribution.unlinked:
            return "CUPTI did not say which call launched some of the kernels."
        return {
            place: self._placed(attribution.timing(run), run) if isinstance(run, TimedRun) else run
            for place, run in runs.items()
        }

    def _placed(self, timing: Timing, run: TimedRun) -> Timing:
        if not self._switch or timing.device == run.device:
            return timing
        note = f"It ran on GPU {timing.device}, not {run.device}; setup= makes arrays on each GPU."
        return replace(timing, notes=(note,))

    def timed_by(self, method: str, aside: bool = False) -> dict[int, Timing]:
        """`aside` is for a method that is only compared with, and so may fail."""
        forgiving, notes = self._forgiving or aside, tuple[str, ...]()
        if not self._candidates:
            return {}
        found = self._by_cupti(forgiving) if method == "cupti" else None
        if isinstance(found, str) and aside:
            places = (place for each in self._candidates.values() for place in each)
            return {place: Timing(method, error=RuntimeError(found)) for place in places}
        if isinstance(found, str):
            method, notes, found = "events", (f"{found} {_EVENTS_FALLBACK_NOTE}",), None
            warnings.warn(f"gputop: {notes[0]}", RuntimeWarning, stacklevel=4)
        if found is None:
            deed = time_with_graph if method == "graph" else DeviceTimer.by_events
            found = self._each(deed, forgiving, together=method != "graph")
        return {
            place: replace(each, notes=notes + each.notes)
            if isinstance(each, Timing)
            else Timing(method, error=each)
            for place, each in found.items()
        }
