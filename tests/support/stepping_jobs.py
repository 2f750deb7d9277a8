"""A stand-in training job in Python, which calls CUDA through a runtime as PyTorch does."""

from tests.support.python_jobs import start_job

SCRIPT = """
import threading, time
CALL_FREE = 245
delay_s, waits, is_idle_stream = [0.0], [True], [False]

def fetch_shard():
    time.sleep(delay_s[0])

def step():
    fetch_shard()
    for name in ("forward", "backward", "update"):
        kernel(name, 3_000_000)
        graphs.check_launch()
    if waits[0]:
        graphs.wait_for_stream(is_idle_stream[0])
    if is_idle_stream[0] or not waits[0]:
        time.sleep(0.01)

def launch():
    graphs.check_launch()
    time.sleep(0.005)

def free_memory():
    cuda.driver_call(CALL_FREE)
    time.sleep(0.07)

def repeat(function):
    def loop():
        while True:
            function()
    threading.Thread(target=loop, daemon=True).start()

def change(setting, value):
    setting[0] = value
"""
SLOW_LINE = "time.sleep(delay_s[0])"


def start_stepping_job(machine, *orders, **variables):
    job = start_job(machine, SCRIPT, FAKE_GRAPHS="1", **variables)
    for order in (*orders, "repeat(step)"):
        job.order(order)
    return job
