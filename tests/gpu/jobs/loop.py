"""Runs a job's step until stdin closes. Each line on stdin is an order, answered by a line."""

import queue
import statistics
import sys
import tempfile
import threading
import time


def profile(step, seconds):
    """Seconds that torch.profiler takes to a saved trace, and the kernels that it saw."""
    import torch

    began = time.perf_counter()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            step()
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profiler.export_chrome_trace(file.name)
        took = time.perf_counter() - began
        with open(file.name, "rb") as saved:
            return f"{took} {saved.read().count(b'registers per thread')}"


def run(step, check):
    """`check` is given the number of steps, and asserts that the result is right."""
    orders = queue.SimpleQueue()
    times = []
    count, paused = 0, False

    def timed_step():
        nonlocal count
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
            case ["profile", seconds]:
                answer = profile(timed_step, float(seconds))
        print(answer, flush=True)
    check(count)
    print("correct", flush=True)
