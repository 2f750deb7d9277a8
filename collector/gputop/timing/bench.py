"""`gputop.bench` and `gputop.bench_many`."""

import operator
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from gputop.model.failure import GputopError
from gputop.timing import driver, frameworks
from gputop.timing.attribution import Attribution, Timed
from gputop.timing.graph import by_graph
from gputop.timing.recorder import recording
from gputop.timing.result import Timing
from gputop.timing.station import Candidate, Rules, Station, station_on

METHODS = "cupti", "events", "graph"
MOST_CALLS = 100_000
_INSTEAD = "CUDA events were used, which count launch overhead too."

_one_at_a_time = threading.RLock()  # or each would count the other's kernels

Function = Callable[..., object]
Outcome = TypeVar("Outcome")


class _Batch:
    """Candidates by their places in the caller's list, each on one GPU."""

    def __init__(self, rules: Rules, forgiving: bool, switch: bool) -> None:
        self._rules, self._forgiving, self._switch = rules, forgiving, switch
        self._candidates: dict[int, dict[int, Candidate]] = {}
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

        def first() -> Candidate:
            if wait := frameworks.waiter_for(result := call()):
                wait(result)
            return Candidate(call, wait)

        candidate = self._attempt(first, self._forgiving)
        if isinstance(candidate, Exception):
            self.errors[place] = candidate
            return
        if device is None and (device := driver.current_device()) is None:
            device = next(iter(driver.devices_in_use()), 0)
        self._candidates.setdefault(device, {})[place] = candidate

    def _each(
        self, deed: Callable[[Station, Candidate], Outcome], forgiving: bool, together: bool = True
    ) -> dict[int, Outcome | Exception]:
        def on(device: int) -> dict[int, Outcome | Exception]:
            with station_on(device, self._rules, self._switch) as station:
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

        def timed(station: Station, candidate: Candidate) -> Timed:
            calls = station.run(candidate, station.warm(candidate))
            driver.synchronize()
            return Timed(calls, station.device, threading.get_native_id())

        driver.synchronize_all()
        with ExitStack() as stack:
            try:
                recorder = stack.enter_context(recording())
            except GputopError as error:
                return error.failure.message
            runs = self._each(timed, forgiving)
            driver.synchronize_all()
            recorder.stop()
            trace = recorder.trace()
        if not recorder.whole:
            return " ".join(trace.info.warnings)
        threads = {run.thread: run.device for run in runs.values() if isinstance(run, Timed)}
        attribution = Attribution(trace, threads)
        if attribution.unlinked:
            return "CUPTI did not say which call launched some of the kernels."
        return {
            place: self._placed(attribution.timing(run), run) if isinstance(run, Timed) else run
            for place, run in runs.items()
        }

    def _placed(self, timing: Timing, run: Timed) -> Timing:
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
            method, notes, found = "events", (f"{found} {_INSTEAD}",), None
            warnings.warn(f"gputop: {notes[0]}", RuntimeWarning, stacklevel=4)
        if found is None:
            deed = by_graph if method == "graph" else Station.by_events
            found = self._each(deed, forgiving, together=method != "graph")
        return {
            place: replace(each, notes=notes + each.notes)
            if isinstance(each, Timing)
            else Timing(method, error=each)
            for place, each in found.items()
        }


def _count(name: str, value: int | None, least: int) -> int | None:
    if value is not None and not least <= operator.index(value) <= MOST_CALLS:
        raise ValueError(f"{name} is {value!r}, and must be from {least} to {MOST_CALLS:,}")
    return value


def _device_number(device: Any) -> int:
    """Of a number, "cuda:1", or PyTorch's, CuPy's or JAX's device."""
    if isinstance(device, str) or getattr(device, "type", None) == "cuda":
        kind, _, digits = str(device).partition(":")
        if kind != "cuda" or not (digits or "0").isdecimal():
            raise ValueError(f"device is {device!r}, which is not a CUDA GPU")
        device = int(digits) if digits else driver.current_device() or 0
    number = operator.index(getattr(device, "local_hardware_id", getattr(device, "id", device)))
    if number not in (known := range(driver.device_count())):
        choices = ", ".join(map(str, known))
        raise GputopError("no_such_gpu", index=number, choices=choices)
    return number


def _timings(
    functions: Sequence[Function],
    method: str,
    compare: bool,
    rules: Rules,
    device: Any,
    setup: Callable[[int], Any] | None,
    forgiving: bool,
) -> list[Timing]:
    if method not in METHODS:
        raise ValueError(f"method is {method!r}, and must be one of {', '.join(METHODS)}")
    for function in functions:
        if not callable(function):
            raise TypeError(
                f"a {type(function).__name__} cannot be timed; pass a function, as in lambda: a @ b"
            )
    several = isinstance(device, Iterable) and not isinstance(device, str)
    given = list(device) if several else [device] * (device is not None)
    devices = list(dict.fromkeys(map(_device_number, given)))
    if (several and not devices) or (len(devices) > 1 and rules.stream):
        raise ValueError("device must name a GPU, and only one if a stream is given")
    driver.device_count()  # without CUDA, say so before anything runs
    batch = _Batch(rules, forgiving, switch=bool(devices))
    places: Sequence[int | None] = devices or [None]
    for turn, number in enumerate(places[: len(functions)]):
        with nullcontext() if number is None else frameworks.on_device(number):
            made = (
                setup((driver.current_device() or 0) if number is None else number) if setup else ()
            )
            arguments = made if isinstance(made, tuple) else (made,)
            for place in range(turn, len(functions), len(places)):
                function = functions[place]
                batch.add(place, partial(function, *arguments) if arguments else function, number)
    # CUPTI comes last, since once attached it slows the launches that the others time.
    found = {}
    for each in METHODS[::-1] if compare else (method,):
        found[each] = batch.timed_by(each, aside=each != method)
    return [
        Timing(method, error=batch.errors[place])
        if place in batch.errors
        else replace(
            found[method][place], compared={m: found[m][place] for m in METHODS if compare}
        )
        for place in range(len(functions))
    ]


def _rules(warmup: int | None, repeats: int | None, flush_l2: bool, stream: Any) -> Rules:
    handle = None if stream is None else frameworks.stream_handle(stream)
    return Rules(_count("warmup", warmup, 0), _count("repeats", repeats, 1), flush_l2, handle)


def bench(
    fn: Callable[[], object],
    *,
    method: str = "cupti",
    compare: bool = False,
    warmup: int | None = None,
    repeats: int | None = None,
    flush_l2: bool = False,
    device: Any = None,
    stream: Any = None,
) -> Timing:
    """The GPU time of one call of `fn`, which is called many times. Its exceptions pass through."""
    if isinstance(device, list | tuple | range):
        raise TypeError("bench takes one device; bench_many spreads candidates over several")
    rules = _rules(warmup, repeats, flush_l2, stream)
    with _one_at_a_time:
        (timing,) = _timings([fn], method, compare, rules, device, None, forgiving=False)
    if timing.error:
        raise timing.error
    return timing


def bench_many(
    candidates: Iterable[Function],
    *,
    method: str = "cupti",
    compare: bool = False,
    warmup: int | None = None,
    repeats: int | None = None,
    flush_l2: bool = False,
    device: Any = None,
    stream: Any = None,
    setup: Callable[[int], Any] | None = None,
) -> list[Timing]:
    """As `bench` for each, in one recording. One that raises gets a Timing with its `error`.

    `device` may list several GPUs, which then share the candidates. `setup` is called once with
    each GPU's number, and gives the arguments of the candidates that run there.
    """
    rules = _rules(warmup, repeats, flush_l2, stream)
    with _one_at_a_time:
        return _timings(list(candidates), method, compare, rules, device, setup, forgiving=True)
