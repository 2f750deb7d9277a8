"""Captures that must leave no lasting cost. The stand-in aborts on a finalize that is not safe."""

import pytest

from gputop.model.capture import Recipe
from tests.support.stepping_jobs import start_stepping_job
from tests.support.tracing import failure_of, trace_of

MUST_DETACH = {"recipe": Recipe(must_detach=True), "seconds": 0.1}


def count_finalizes(job):
    return job.order("cupti.fake_cupti_finalizes()")


@pytest.mark.parametrize(
    "orders",
    [
        (),
        ("change(delay_s, 0.5)",),  # longer than any other capture waits to detach
        ("change(is_idle_stream, True)",),  # its work is still running as its wait returns
        ("repeat(free_memory)",),  # another thread calls now and then
    ],
)
def test_cupti_is_detached(machine, orders):
    job = start_stepping_job(machine, *orders)
    info = trace_of(job, **MUST_DETACH | {"seconds": 0.6 if "0.5" in str(orders) else 0.1}).info
    assert (info.cupti_attached, count_finalizes(job)) == (False, 1)
    assert job.order("check") == 1


@pytest.mark.parametrize(
    ("orders", "variables", "reason"),
    [
        (("cuda.cuStreamBeginCapture_v2()", "cuda.fake_join_capture()"), {}, "it uses CUDA graphs"),
        (("repeat(launch)",), {}, "several of its threads"),
        (("change(waits, False)",), {}, "seldom waits for its GPU"),
        ((), {"FAKE_OWN_CONTEXT": "1"}, "context of its own"),
        ((), {"FAKE_CUPTI_VERSION": "24"}, "older than 12.9"),
    ],
)
def test_a_job_in_which_it_could_stay_is_left_alone(machine, orders, variables, reason):
    job = start_stepping_job(machine, *orders, **variables)
    failure = failure_of(job, **MUST_DETACH)
    assert (failure.code, failure.lasting_cost) == ("would_stay_attached", None)
    assert reason in failure.message
    assert [name for name in job.threads().values() if "gputop" in name] == ["gputop-agent"]


def test_a_job_whose_calls_cannot_be_watched_is_left_alone(machine):
    job = machine.running("steps")
    assert "cannot be watched" in failure_of(job, **MUST_DETACH).message
    job.finish()


def test_a_job_that_has_cupti_for_good_has_nothing_to_lose(machine):
    job = machine.running()
    assert trace_of(job, seconds=0.1).info.cupti_attached
    assert len(trace_of(job, **MUST_DETACH))
    job.finish()
