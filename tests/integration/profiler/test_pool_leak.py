"""Before 13.2, CUPTI leaks with every record once a forced flush has taken an unfinished one."""

import threading

import pytest

from gputop.errors.failure import GputopError
from gputop.model.capture import CaptureStage, CaptureTarget, RawCapture, Recipe
from gputop.profiler.agent.live import capture_live
from tests.fakes.machine import wait_for
from tests.support.tracing import SHORT_WAITS, failure_of, header_of, trace_of


def live(job, order):
    """Yield the live windows of a job that is given the order in the first one."""
    for item in capture_live(CaptureTarget(job.pid), 10**8, threading.Event(), threading.Event()):
        if item == CaptureStage.RECORDING:
            job.order(order)
        elif isinstance(item, RawCapture):
            yield item


@pytest.mark.parametrize("version", ["28", "130001", "130101"])
def test_a_kernel_of_seconds_is_waited_for_so_that_no_leak_begins(machine, version):
    job = machine.job(FAKE_CUPTI_VERSION=version)
    trace = trace_of(job, "burst 1300", "long 2200", seconds=0.1)
    assert (len(trace), trace.info.unfinished) == (1301, 0)
    assert "leaks" not in trace.info.lasting_cost
    assert len(trace_of(job, "burst 5", seconds=0.1)) == 5
    assert job.order("cupti_leaked") == 0
    job.finish()


def test_live_kernels_wait_for_it_too(machine):
    job = machine.job()
    job.order("train")
    windows = live(job, "long 2200")
    assert [next(windows).info.unfinished for _ in range(2)] == [0, 0]
    assert job.order("cupti_leaked") == 0


def test_so_does_a_capture_that_was_given_up(machine):
    job = machine.job()
    with pytest.raises(ZeroDivisionError):
        trace_of(job, "long 2200", during=lambda: 1 / 0)
    assert len(trace_of(job, "burst 5", seconds=0.1)) == 5
    assert job.order("cupti_leaked") == 0


def test_a_leak_that_has_begun_is_told_of_and_limited(machine):
    job = machine.job()
    trace = trace_of(job, "burst 1300", "long 600000", seconds=0.1)
    assert (len(trace), trace.info.unfinished) == (1300, 1)
    assert "leaks a little GPU memory" in trace.info.lasting_cost
    assert "leaks" in failure_of(job, recipe=Recipe(must_detach=True)).message

    trace_of(job, "burst 499999", stop_after_orders=True)
    with pytest.raises(GputopError) as raised:
        list(live(job, "burst 1"))
    failure = raised.value.failure
    assert (failure.code, "up to 20M" in failure.message) == ("cupti_leaks", True)
    assert (job.order("cupti_leaked"), job.order("subscribed")) == (500_000, 0)

    for _ in range(3):
        trace_of(job, "burst 500000", stop_after_orders=True)
    failure = failure_of(job)
    assert (failure.code, "up to 80M" in failure.message) == ("cupti_leaks", True)
    assert job.order("cupti_leaked") == header_of(job).leaked_records == 2_000_000
    job.finish()


def test_a_cupti_without_the_leak_is_not_limited(machine):
    job = machine.job(**SHORT_WAITS)
    trace = trace_of(job, "burst 1300", "long 4000", seconds=0.1)
    assert (trace.info.unfinished, "leaks" in trace.info.lasting_cost) == (1, False)
    assert len(trace_of(job, "burst 5", seconds=0.1)) == 5
    assert header_of(job).leaked_records == 0


@pytest.mark.parametrize("order", ["begin", "profiler_start"])
def test_a_cupti_12_that_cannot_stop_is_capped_until_a_graph_or_profiler_comes(machine, order):
    job = machine.job(
        FAKE_CUPTI_VERSION="28", FAKE_CUPTI_QUEUES="1", FAKE_PROFILER="libprofiler-now.so"
    )
    trace_of(job, "long 600000", "burst 400000", stop_after_orders=True)
    job.order("burst 1500000")
    assert not job.order("cupti_capped")
    job.order("burst 600000")
    wait_for(lambda: job.order("cupti_capped"))
    leaked, counted = job.order("cupti_leaked"), header_of(job).leaked_records
    job.order("burst 100000")
    assert failure_of(job).code == "cupti_leaks"
    assert (job.order("cupti_leaked"), header_of(job).leaked_records) == (leaked, counted)
    job.order(order)
    wait_for(lambda: not job.order("cupti_capped"))
