"""`gputop.bench` and `gputop.bench_many`."""

import operator
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

from gputop.api.timing import driver, frameworks
from gputop.api.timing.batch import BenchBatch
from gputop.api.timing.device_timer import BenchOptions
from gputop.api.timing.result import Timing
from gputop.errors.failure import GputopError

METHODS = "cupti", "events", "graph"
MAX_CALLS = 100_000

_bench_lock = threading.RLock()  # or each would count the other's kernels

Function = Callable[..., object]
Setup = Callable[[int], Any]


def _make_options(
    warmup: int | None, repeats: int | None, flush_l2: bool, stream: Any
) -> BenchOptions:
    handle = None if stream is None else frameworks.stream_handle(stream)
    for name, count, minimum in ("warmup", warmup, 0), ("repeats", repeats, 1):
        if count is not None and not minimum <= operator.index(count) <= MAX_CALLS:
            raise ValueError(f"{name} is {count!r}, and must be from {minimum} to {MAX_CALLS:,}")
    return BenchOptions(warmup, repeats, flush_l2, handle)


def _resolve_device(device: Any) -> int:
    """Return the GPU's number, given that, "cuda:1", or PyTorch's, CuPy's or JAX's device."""
    if isinstance(device, str) or getattr(device, "type", None) == "cuda":
        kind, _, digits = str(device).partition(":")
        if kind != "cuda" or not (digits or "0").isdecimal():
            raise ValueError(f"device is {device!r}, which is not a CUDA GPU")
        device = int(digits) if digits else driver.current_device() or 0
    number = operator.index(getattr(device, "local_hardware_id", getattr(device, "id", device)))
    if number not in (known := range(driver.device_count())):
        raise GputopError("no_such_gpu", index=number, choices=", ".join(map(str, known)))
    return number


def _resolve_devices(device: Any, options: BenchOptions) -> list[int]:
    """Return the GPUs that the `device` argument names, each once."""
    if device is None:
        return []
    given = device if isinstance(device, Iterable) and not isinstance(device, str) else [device]
    devices = list(dict.fromkeys(map(_resolve_device, list(given))))
    if not devices or (len(devices) > 1 and options.stream):
        raise ValueError("device must name a GPU, and only one if a stream is given")
    return devices


def _add_candidates(
    batch: BenchBatch, functions: Sequence[Function], devices: list[int], setup: Setup | None
) -> None:
    """Add the functions to the batch, on each GPU in turn, with the arguments from `setup`."""
    turns: Sequence[int | None] = devices or [None]
    for turn, device in enumerate(turns[: len(functions)]):
        with nullcontext() if device is None else frameworks.on_device(device):
            arguments: Any = ()
            if setup:
                arguments = setup((driver.current_device() or 0) if device is None else device)
            if not isinstance(arguments, tuple):
                arguments = (arguments,)
            for index in range(turn, len(functions), len(turns)):
                function = functions[index]
                batch.add(index, partial(function, *arguments) if arguments else function, device)


def _time_functions(
    functions: Sequence[Function],
    method: str,
    compare: bool,
    options: BenchOptions,
    device: Any,
    setup: Setup | None,
    keep_going: bool,
) -> list[Timing]:
    if method not in METHODS:
        raise ValueError(f"method is {method!r}, and must be one of {', '.join(METHODS)}")
    for function in functions:
        if not callable(function):
            raise TypeError(
                f"a {type(function).__name__} cannot be timed; pass a function, as in lambda: a @ b"
            )
    devices = _resolve_devices(device, options)
    driver.device_count()  # without CUDA, say so before anything runs
    batch = BenchBatch(options, keep_going, switch_frameworks=bool(devices))
    _add_candidates(batch, functions, devices, setup)
    # CUPTI comes last, since once attached it slows the launches that the others time.
    by_method = {}
    for each in METHODS[::-1] if compare else (method,):
        by_method[each] = batch.measure(each, comparison_only=each != method)
    timings = {index: Timing(method, error=error) for index, error in batch.errors.items()}
    for index, timing in by_method[method].items():
        compared = {each: by_method[each][index] for each in METHODS} if compare else {}
        timings[index] = replace(timing, compared=compared)
    return [timings[index] for index in range(len(functions))]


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
    """Measure the GPU time of one call of `fn`, over many calls. Its exceptions pass through."""
    if isinstance(device, list | tuple | range):
        raise TypeError("bench takes one device; bench_many spreads candidates over several")
    options = _make_options(warmup, repeats, flush_l2, stream)
    with _bench_lock:
        (timing,) = _time_functions([fn], method, compare, options, device, None, keep_going=False)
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
    setup: Setup | None = None,
) -> list[Timing]:
    """Time each candidate as `bench` does, in one recording. One that raises gets an `error`.

    `device` may list several GPUs, which then share the candidates. `setup` is called once with
    each GPU's number, and gives the arguments of the candidates that run there.
    """
    options = _make_options(warmup, repeats, flush_l2, stream)
    with _bench_lock:
        functions = list(candidates)
        return _time_functions(functions, method, compare, options, device, setup, keep_going=True)
