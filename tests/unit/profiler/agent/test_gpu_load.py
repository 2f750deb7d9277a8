from types import SimpleNamespace

import pytest

from gputop.profiler.agent import gpu_load
from gputop.profiler.agent.shared_memory import LoadBits

FULL, STUCK, PAUSING = 100, 100 | LoadBits.LOW_ACTIVITY, 60


def fake_nvml(busy=100, memory=0, watts=120, shares=None, mps=()):
    shares = shares or {7: busy}
    processes = [SimpleNamespace(pid=p, smUtil=s, timeStamp=1) for p, s in shares.items()]
    return SimpleNamespace(
        NVMLError=OSError,
        nvmlDeviceGetUtilizationRates=lambda _: SimpleNamespace(gpu=busy, memory=memory),
        nvmlDeviceGetComputeRunningProcesses=lambda _: processes,
        nvmlDeviceGetMPSComputeRunningProcesses=lambda _: mps,
        nvmlDeviceGetProcessUtilization=lambda *_: [p for p in processes if p.smUtil],
        nvmlDeviceGetEnforcedPowerLimit=lambda _: 700_000,
        nvmlDeviceGetPowerUsage=lambda _: watts * 1000,
    )


@pytest.mark.parametrize(
    ("readings", "bits"),
    [
        ({}, STUCK | LoadBits.JOB_ONLY),
        ({"memory": 30}, FULL | LoadBits.JOB_ONLY),
        ({"watts": 500}, FULL | LoadBits.JOB_ONLY),
        ({"busy": 60, "memory": 9}, PAUSING | LoadBits.JOB_ONLY),
        ({"shares": {7: 100, 8: 0}}, STUCK | LoadBits.JOB_ONLY),
        ({"shares": {7: 0, 8: 0}}, STUCK),  # the shares lag
        ({"shares": {7: 48, 8: 52}}, STUCK | LoadBits.SHARED),
        ({"shares": {7: 3, 8: 97}}, 50 | LoadBits.LOW_ACTIVITY | LoadBits.SHARED),
        ({"shares": {7: 0, 8: 100}, "mps": [7]}, STUCK | LoadBits.SHARED),
    ],
)
def test_nvml_readings_become_a_load(readings, bits):
    assert gpu_load.read_load(fake_nvml(**readings), None, 7) == bits | LoadBits.HAS_JOB


def test_a_job_that_the_driver_knows_by_another_pid_is_not_taken_to_pause():
    assert gpu_load.read_load(fake_nvml(shares={7: 3, 8: 97}), None, 1) == STUCK | LoadBits.SHARED


def test_a_reading_that_keeps_failing_is_logged_once(caplog):
    def unsupported(_):
        raise OSError("not supported")

    nvml = fake_nvml()
    nvml.nvmlDeviceGetPowerUsage = unsupported
    with caplog.at_level("DEBUG", gpu_load.logger.name):
        loads = {gpu_load.read_load(nvml, None, 7) for _ in range(3)}
    assert loads == {STUCK | LoadBits.JOB_ONLY | LoadBits.HAS_JOB}
    assert caplog.messages.count("Cannot read a GPU's power: not supported") == 1
