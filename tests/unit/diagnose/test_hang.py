"""Telling a job that waits on its GPU from one that works."""

import pytest

from gputop.diagnose.hang import classify_activity, explain_failure
from gputop.errors.failure import Failure
from gputop.model.diagnosis import Diagnosis, GpuActivity
from gputop.model.gpu import Gpu
from gputop.model.snapshot import Process, Snapshot


@pytest.mark.parametrize(
    ("metrics", "activity"),
    [
        ({"dram_active_pct": 0.0, "memory_busy_pct": 0}, GpuActivity.SPINNING),
        ({"dram_active_pct": 35.0}, GpuActivity.WORKING),
        ({"memory_busy_pct": 80}, GpuActivity.WORKING),
        ({"memory_busy_pct": 0}, GpuActivity.SPINNING),
        ({}, GpuActivity.BUSY),
    ],
)
def test_unknown_memory_traffic_is_not_taken_for_none(metrics, activity):
    gpus = (Gpu(0, utilization_pct=100, **metrics),)
    assert (
        classify_activity(Snapshot(time=0.0, host="n1", gpus=gpus, processes=(Process(7, 0),)), 7)
        is activity
    )


@pytest.mark.parametrize(
    ("code", "activity", "starved", "explained"),
    [
        ("no_kernels", GpuActivity.SPINNING, None, "gpu_stuck"),
        ("no_kernels", GpuActivity.BUSY, None, "no_kernels"),
        ("agent_silent", GpuActivity.SPINNING, True, "driver_crowded"),
        ("agent_silent", GpuActivity.WORKING, False, "gpu_stuck"),
        ("agent_silent", GpuActivity.NOT_BUSY, False, "agent_silent"),
    ],
)
def test_a_failure_gets_the_cause_that_the_diagnosis_shows(code, activity, starved, explained):
    diagnosis = Diagnosis(pid=7, activity=activity, attach_starved=starved)
    failure = explain_failure(Failure(code, "", ""), diagnosis)
    assert failure.code == explained
    # Only an attach that is still pending leaves CUPTI in the job.
    assert bool(failure.lasting_cost) == (code == "agent_silent" != explained)
