"""When CUPTI is finalized. The stand-in aborts the job on any finalize that is not safe."""

import threading

import pytest

from gputop.errors.failure import GputopError
from gputop.model.capture import CaptureTarget, RawCapture
from gputop.profiler.agent.live import capture_live
from tests.fakes.machine import wait_for
from tests.support.tracing import SHORT_WAITS, failure_of, trace_of


def start_stepping_job(machine, *orders, **variables):
    job = machine.job(**variables)
    for order in orders or ["steps"]:
        job.order(order)
    return job


@pytest.mark.parametrize("orders", [["steps"], ["stream-steps"], ["streams 3", "steps"]])
def test_a_job_without_graphs_is_left_as_it_was(machine, orders):
    job = start_stepping_job(machine, *orders)
    for count in (1, 2, 3):
        info = trace_of(job, seconds=0.1).info
        assert (info.cupti_attached, info.lasting_cost) == (False, None)
        assert (job.order("finalizes"), job.order("subscribed")) == (count, 0)
    assert wait_for(lambda: list(job.threads().values()).count("gputop-agent") == 1)
    job.finish()


def test_a_cupti_that_refuses_calls_which_the_driver_lacks_traces_and_leaves(machine):
    job = start_stepping_job(machine, FAKE_CUPTI_VERSION="130200")
    trace = trace_of(job, seconds=0.1)
    assert (len(trace) > 0, trace.info.cupti_attached) == (True, False)
    job.finish()


@pytest.mark.parametrize(
    ("before", "during", "reason"),
    [
        (["steps"], ["graph 1"], "CUDA graphs"),
        (["steps"], ["instantiate"], "CUDA graphs"),
        (["steps"], ["node"], "CUDA graphs"),
        (["train"], [], "did not wait for its GPU"),
        (["streams 2", "stream-steps"], [], "did not wait for its GPU"),
        (["await 9", "stream-steps"], [], "did not wait for its GPU"),
        (["steps"] * 4, [], "several threads"),
        (["steps", "train"], [], "several threads"),
        (["devices 2", "steps"], [], "several GPUs"),
        ([], ["burst 1300", "long 2000"], "still running"),
    ],
)
def test_otherwise_cupti_stays_and_the_reason_is_given(machine, before, during, reason):
    job = start_stepping_job(machine, "check", *before, **SHORT_WAITS)
    info = trace_of(job, *during).info
    assert info.cupti_attached
    assert reason in info.lasting_cost
    assert "%" in info.lasting_cost
    assert "gputop-attached" in job.threads().values()

    job.order("steps")  # a later chance is not taken
    job.order("sync")
    assert reason in trace_of(job, seconds=0.1).info.lasting_cost
    assert (job.order("finalizes"), job.order("subscribed")) == (0, 0)
    job.finish()


def test_a_failed_capture_says_that_cupti_stays(machine):
    assert "launching kernels" in failure_of(machine.job()).lasting_cost


def test_a_cupti_that_another_profiler_attached_is_never_finalized(machine):
    job = start_stepping_job(machine, FAKE_PROFILER="libprofiler-now.so")
    assert (job.order("profiler_start"), job.order("profiler_stop")) == (0, 0)
    assert "another profiler" in trace_of(job).info.lasting_cost
    job.finish()


def test_an_old_cupti_is_never_finalized(machine):
    assert (
        "12.9" in trace_of(start_stepping_job(machine, FAKE_CUPTI_VERSION="24")).info.lasting_cost
    )


def test_detaching_ends_before_cuptis_leak_can_add_up(machine):
    job = start_stepping_job(machine)
    costs = [trace_of(job, "burst 1", seconds=0.1).info.lasting_cost for _ in range(10)]
    assert costs[:8] == [None] * 8
    assert "8 times" in costs[8] == costs[9]
    job.finish()


@pytest.mark.parametrize(("between", "finalizes"), [("check", 1), ("graph 1", 0)])
def test_live_windows_share_one_subscription(machine, between, finalizes):
    job, stopped, windows = start_stepping_job(machine), threading.Event(), 0
    for item in capture_live(CaptureTarget(job.pid), 50_000_000, threading.Event(), stopped):
        if isinstance(item, RawCapture):
            assert item.chunks
            assert (job.order("subscribed"), job.order("finalizes")) == (1, 0)
            job.order(between)
            if (windows := windows + 1) == 2:
                stopped.set()
    assert (item.cupti_attached, job.order("finalizes")) == (not finalizes, finalizes)
    job.finish()


def live_windows(job, order, count):
    """Gives the job the order again and again, until so many windows have held its kernels."""
    stopped = threading.Event()

    def repeat():
        while not stopped.wait(0.02):
            job.order(order)

    giver = threading.Thread(target=repeat)
    giver.start()
    try:
        for item in capture_live(CaptureTarget(job.pid), 300_000_000, threading.Event(), stopped):
            count -= isinstance(item, RawCapture) and bool(item.chunks)
            if not count:
                stopped.set()
    finally:
        stopped.set()
        giver.join()
    return item


def test_live_kernels_stop_before_new_graphs_leak_much(machine, monkeypatch):
    monkeypatch.setattr("gputop.profiler.agent.live.MAX_NEW_GRAPH_NODES", 4)
    job = machine.job()
    assert live_windows(job, "graph 2", 3).cupti_attached  # the same three nodes count once
    with pytest.raises(GputopError) as raised:
        live_windows(job, "new-graph 3", 3)
    assert raised.value.failure.code == "graphs_rebuilt"
    assert "graph" in raised.value.failure.lasting_cost
    assert job.order("subscribed") == 0
    job.finish()


def test_cupti_is_detached_after_a_killed_collector_too(machine):
    job = start_stepping_job(machine)
    gputop = machine.start("capture", job.pid, "--live")
    gputop.stdout.readline()
    gputop.kill()
    assert wait_for(lambda: job.order("finalizes") == 1)
    job.finish()
