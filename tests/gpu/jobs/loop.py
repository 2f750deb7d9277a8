"""Runs a job's step until stdin closes. Each line on stdin is an order, answered by a line."""

import collections
import ctypes
import queue
import statistics
import sys
import tempfile
import threading
import time


def kernels_in(profiler):
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profiler.export_chrome_trace(file.name)
        with open(file.name, "rb") as saved:
            return saved.read().count(b"registers per thread")


def new_profiler(with_stacks=False):
    import torch

    if with_stacks:
        return torch.profiler.profile(with_stack=True)
    return torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])


def stall(seconds, in_copy=False):
    """One kernel of about that length, at 2 GHz."""
    import torch

    value = torch.ones((), device="cuda") if in_copy else None
    torch.cuda._sleep(int(seconds * 2e9))
    if in_copy:
        value.item()
    torch.cuda.synchronize()


def switch_callback(handle, on):
    """Turns one of PyTorch's RecordFunction callbacks on or off."""
    name = "_ZN2at16reenableCallbackEm" if on else "_ZN2at15disableCallbackEm"
    getattr(ctypes.CDLL("libtorch_cpu.so"), name)(ctypes.c_uint64(handle))


def profile(step, seconds):
    """Seconds that torch.profiler takes to a saved trace, and the kernels that it saw."""
    began = time.perf_counter()
    with new_profiler() as profiler:
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            step()
    kernels = kernels_in(profiler)
    return f"{time.perf_counter() - began} {kernels}"


def export(step, steps, path, with_stacks):
    """torch.profiler's own trace, with operators."""
    import torch

    with torch.profiler.profile(with_stack=with_stacks, record_shapes=with_stacks) as profiler:
        for _ in range(steps):
            step()
    profiler.export_chrome_trace(path)


def run(step, check):
    """`check` is given the number of steps, and asserts that the result is right."""
    orders = queue.SimpleQueue()
    times, starts = [], collections.deque(maxlen=2000)  # short, as the soak weighs the job
    count, paused = 0, False

    def timed_step():
        nonlocal count
        starts.append(time.time_ns())
        began = time.perf_counter()
        step()
        times.append(time.perf_counter() - began)
        count += 1

    def listen():
        for line in sys.stdin:
            orders.put(line.split())
        orders.put(None)

    for _ in range(5):
        timed_step()
    threading.Thread(target=listen, daemon=True).start()
    print("ready", flush=True)
    while True:
        if orders.empty() and not paused:
            timed_step()
            continue
        answer = "done"
        match orders.get():
            case None:
                break
            case ["pause" | "resume" as order]:
                paused = order == "pause"
            case ["steps", number]:
                for _ in range(int(number)):
                    timed_step()
            case ["time"]:
                answer = statistics.median(times or [0])
                times.clear()
            case ["measure", seconds, average]:
                timed_step()
                times.clear()
                end = time.perf_counter() + float(seconds)
                while time.perf_counter() < end:
                    timed_step()
                answer = getattr(statistics, average)(times)
            case ["period", first, last]:
                inside = [start for start in starts if int(first) <= start <= int(last)]
                answer = (inside[-1] - inside[0]) / (len(inside) - 1)
            case ["callback", handle, state]:
                switch_callback(int(handle), state == "on")
            case ["sms"]:
                answer = sys.modules["torch"].cuda.get_device_properties(0).multi_processor_count
            case ["kineto" | "stacks" as order, steps, path]:
                export(timed_step, int(steps), path, order == "stacks")
            case ["call", library, function]:
                answer = getattr(ctypes.CDLL(library), function)()
            case ["stall" | "blocked" as order, seconds]:
                stall(float(seconds), order == "blocked")
            case ["profiler", "on", *stacks]:
                profiler = new_profiler(bool(stacks))
                profiler.start()
            case ["profiler", "off" | "count" as order]:
                profiler.stop()
                answer = kernels_in(profiler) if order == "count" else answer
            case ["profile", seconds]:
                answer = profile(timed_step, float(seconds))
        print(answer, flush=True)
    check(count)
    print("correct", flush=True)
