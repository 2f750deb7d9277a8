"""Telling a job that waits on its GPU from one that works."""

import pytest

from gputop.diagnose.hang import classify_activity
from gputop.model.diagnosis import GpuActivity
from gputop.model.snapshot import Gpu, Process, Snapshot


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
