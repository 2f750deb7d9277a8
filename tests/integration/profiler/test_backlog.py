"""Records wait in the job behind a kernel that has not ended, and must not pile up there."""

import threading

import pytest

from gputop.model.capture import CaptureStage
from tests.fakes.machine import wait_for
from tests.support.tracing import events, header_of, trace_of

BACKLOG = 300_000  # a little under what the agent lets CUPTI hold
CUDA_12_8 = "26"  # which crashes the job if it is refused a buffer


def job_with(machine, version):
    return machine.job(FAKE_CUPTI_VERSION=version, FAKE_CUPTI_QUEUES="1")


@pytest.mark.parametrize("version", [CUDA_12_8, "130200"])
def test_a_backlog_ends_the_window_and_drops_nothing(machine, version):
    job, kept = job_with(machine, version), 0
    for item in events(job.pid, 60):
        if item == CaptureStage.RECORDING:
            job.send("long 600000")
            job.send("burst 400000")
        elif hasattr(item, "columns"):
            kept += len(item.columns["kind"])
    assert (kept > BACKLOG, item.dropped, item.unfinished) == (True, 0, 1)
    assert "spare the job's memory" in item.warnings[0]
    assert item.end_ns - item.start_ns < 60e9
    job.answer(), job.answer()
    job.finish()


def test_a_backlog_ends_the_wait_of_cupti_12_for_its_kernel(machine):
    job = job_with(machine, CUDA_12_8)
    later = threading.Timer(0.8, job.order, ["burst 400000"])
    trace = trace_of(job, "burst 1300", "long 600000", during=later.start, seconds=0.1)
    later.join()
    assert (trace.info.dropped, "leaks" in trace.info.lasting_cost) == (0, True)
    job.finish()


def test_a_backlog_after_the_window_is_cleared_and_counted(machine):
    job = job_with(machine, CUDA_12_8)
    trace = trace_of(job, "burst 1300", "long 600000", seconds=0.1)
    assert "leaks" in trace.info.lasting_cost
    job.order("long 600000")
    job.order("burst 400000")
    assert wait_for(lambda: header_of(job).leaked_records > BACKLOG)
    job.finish()
