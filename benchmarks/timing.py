"""gputop.bench beside torch.profiler and CUDA events: what each reads, and what each costs.

Needs an NVIDIA GPU and PyTorch. Each way runs in a process of its own, since a profiler that
has been used slows what follows.

    python -m benchmarks.timing
"""

import importlib
import json
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

import gputop
from tests.gpu.rig import PYTHON, gpu_and_driver, with_gputop

WARMUP, REPEATS, CANDIDATES, ROUNDS = 10, 100, 100, 3
Function = Callable[[], object]


def kernels(torch: Any) -> dict[str, Function]:
    x, y = torch.ones(2, 360 << 20, device="cuda")
    found: dict[str, Function] = {}
    for size in (1 << 19, 1 << 21, 1 << 23, 1 << 25, 1 << 27, 360 << 20):
        found[f"add, {size >> 18:,} MiB"] = partial(torch.add, x[:size], 1, out=y[:size])
    for side in (512, 2048):
        a, b = torch.ones(2, side, side, device="cuda", dtype=torch.bfloat16)
        found[f"matmul, {side}"] = partial(torch.mm, a, a, out=b)
    return found


def candidates(torch: Any, largest: int) -> list[Function]:
    x, y = torch.ones(2, largest, device="cuda")
    sizes = (largest * (n + 1) // CANDIDATES // 4 * 4 for n in range(CANDIDATES))
    return [partial(torch.add, x[:size], 1, out=y[:size]) for size in sizes]


def by_profiler(torch: Any, functions: list[Function]) -> list[float]:
    """One profile for all. Each function has one kernel."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        for function in functions:
            for _ in range(WARMUP + REPEATS):
                function()
            torch.cuda.synchronize()
    ran = (e for e in profiler.events() if e.device_type.name == "CUDA" and "Memset" not in e.name)
    times = [e.device_time for e in sorted(ran, key=lambda event: event.time_range.start)]
    each = WARMUP + REPEATS
    assert len(times) == each * len(functions), len(times)
    return [median(times[first + WARMUP : first + each]) for first in range(0, len(times), each)]


def by_torch_events(torch: Any, functions: list[Function]) -> list[float]:
    pairs = [[torch.cuda.Event(enable_timing=True) for _ in "ab"] for _ in range(REPEATS)]
    found = []
    for function in functions:
        for _ in range(WARMUP):
            function()
        for start, end in pairs:
            start.record()
            function()
            end.record()
        torch.cuda.synchronize()
        found.append(1000 * median(start.elapsed_time(end) for start, end in pairs))
    return found


def by_gputop(method: str, _: Any, functions: list[Function]) -> list[float]:
    timings = gputop.bench_many(functions, method=method, warmup=WARMUP, repeats=REPEATS)
    assert all(timing.method == method for timing in timings)
    return [timing.median_us or 0 for timing in timings]


WAYS: dict[str, Callable[[Any, list[Function]], list[float]]] = {
    "cupti": partial(by_gputop, "cupti"),
    "torch.profiler": by_profiler,
    "torch events": by_torch_events,
    "events": partial(by_gputop, "events"),
    "graph": partial(by_gputop, "graph"),
}
LOADS = {"1 to 5 µs": 1 << 21, "2 to 95 µs": 1 << 25}


def measure(way: str) -> None:
    torch, seconds = importlib.import_module("torch"), {}
    importlib.import_module("gputop.api.timing.bench")
    for load, largest in LOADS.items() if way != "graph" else ():
        functions = candidates(torch, largest)
        by_torch_events(torch, functions[:5])
        for turn in range(1 if way == "torch.profiler" else ROUNDS):
            began = time.perf_counter()
            WAYS[way](torch, functions)
            seconds[f"{load} {turn}"] = time.perf_counter() - began
    functions = list(kernels(torch).values())
    for function in functions:
        function()
    times = dict(zip(kernels(torch), WAYS[way](torch, functions), strict=True))
    print(json.dumps({"seconds": seconds, "times": times}))


def main() -> None:
    found = {}
    for way in WAYS:
        command = [PYTHON, "-m", "benchmarks.timing", way]
        found[way] = json.loads(subprocess.check_output(command, env=with_gputop()))
    print(gpu_and_driver())
    print("Median µs, and the difference from torch.profiler")
    for kernel, truth in found["torch.profiler"]["times"].items():
        times = {way: found[way]["times"][kernel] for way in WAYS if way != "torch.profiler"}
        cells = (f"{way} {us:.2f} ({us / truth - 1:+.1%})" for way, us in times.items())
        print(f"  {kernel}: torch.profiler {truth:.2f}", *cells, sep=", ")
    print(f"Seconds for {CANDIDATES} candidates of {REPEATS} repeats, and the ratio to events")
    for key, peer in found["torch events"]["seconds"].items():
        spent = {way: found[way]["seconds"][key] for way in WAYS if key in found[way]["seconds"]}
        print(f"  {key}:", ", ".join(f"{way} {s:.3f} ({s / peer:.2f})" for way, s in spent.items()))


if __name__ == "__main__":
    measure(sys.argv[1]) if sys.argv[1:] else main()
