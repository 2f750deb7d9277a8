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


def _validate_count(name: str, value: int | None, least: int) -> int | None:
    if value is not None and not least <= operator.index(value) <= MAX_CALLS:
        raise ValueError(f"{name} is {value!r}, and must be from {least} to {MAX_CALLS:,}")
    return value


def _resolve_device(device: Any) -> int:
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


def _time_functions(
    functions: Sequence[Function],
    method: str,
    compare: bool,
    rules: BenchOptions,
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
    devices = list(dict.fromkeys(map(_resolve_device, given)))
    if (several and not devices) or (len(devices) > 1 and rules.stream):
        raise ValueError("device must name a GPU, and only one if a stream is given")
    driver.device_count()  # without CUDA, say so before anything runs
    batch = BenchBatch(rules, forgiving, switch=bool(devices))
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


def _make_options(
    warmup: int | None, repeats: int | None, flush_l2: bool, stream: Any
) -> BenchOptions:
    handle = None if stream is None else frameworks.stream_handle(stream)
    return BenchOptions(
        _validate_count("warmup", warmup, 0),
        _validate_count("repeats", repeats, 1),
        flush_l2,
        handle,
    )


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
    rules = _make_options(warmup, repeats, flush_l2, stream)
    with _bench_lock:
        (timing,) = _time_functions([fn], method, compare, rules, device, None, forgiving=False)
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
    rules = _make_options(warmup, repeats, flush_l2, stream)
    with _bench_lock:
        return _time_functions(
            list(candidates), method, compare, rules, device, setup, forgiving=True
        )
