"""The step time of a job that has the agent from its start, in real PyTorch on the CPU."""

from gputop.linux.agent_memory import StepTimeReader
from gputop.profiler.inject import attach, preload
from tests.fakes.machine import wait_for
from tests.support.kineto_jobs import needs_pytorch
from tests.support.python_jobs import start_job

TRAINING = """
import threading, time, torch
weight, times = torch.ones(4, requires_grad=True), []

def train():
    while True:
        weight.sum().backward()
        for name in ("Optimizer.step#Muon.step", "Optimizer.step#AdamW.step", "logging"):
            with torch.profiler.record_function(name):  # torch.optim takes seconds to import
                time.sleep(0.03)
        times.append(time.monotonic())

threading.Thread(target=train, daemon=True).start()
"""


@needs_pytorch
def test_two_optimizers_make_one_step(machine):
    variables = {preload.CUDA_INJECTION_ENV: str(attach.AGENT_PATH), "PYTHONWARNINGS": "ignore"}
    job = start_job(machine, TRAINING, FAKE_OPERATORS="1", **variables)
    wait_for(StepTimeReader(job.pid).read_ms, 40)
    (row,) = (each for each in machine.json("--once")["processes"] if each["pid"] == job.pid)
    longest_ms = job.order("1000 * max(b - a for a, b in zip(times, times[1:]))")
    assert 90 <= row["step_ms"] <= longest_ms + 30
    assert "STEP" in machine.run("--once").stdout
