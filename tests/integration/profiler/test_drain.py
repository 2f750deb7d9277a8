"""The check that running work ends by itself, before CUPTI waits for it with the job held."""

import platform
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from gputop.errors.failure import GputopError
from gputop.model.capture import CaptureStage, CaptureTarget, RawCapture
from gputop.profiler.agent import gpu_load
from gputop.profiler.agent.live import capture_live
from gputop.profiler.agent.shared_memory import LoadBits
from tests.fakes.machine import wait_for
from tests.support.tracing import failure_of, header_of, trace_of

FULL, STUCK, PAUSING = 100, 100 | LoadBits.LOW_ACTIVITY, 60
FOR_EVER = "long 600000"
needs_x86_64 = pytest.mark.skipif(platform.machine() != "x86_64", reason="x86-64 code")


@pytest.fixture
def set_load(monkeypatch):
    """Sets what NVML says of the job's GPU."""
    return lambda bits: monkeypatch.setattr(gpu_load, "_read_loads", lambda job, channel: [bits])


def with_library(machine, folder):
    return machine.job(LD_LIBRARY_PATH=f"{machine.built / folder}:{machine.built}")


def assert_untouched(job, failure, code):
    assert (failure.code, failure.lasting_cost) == (code, None)
    assert (job.order("cupti_attached"), job.order("cupti_held")) == (0, 0)
    job.finish()


@pytest.mark.parametrize(
    ("orders", "bits"),
    [
        ([], STUCK),
        ([], PAUSING | LoadBits.LOW_ACTIVITY),
        (["begin", "end"], STUCK),
        (["steps"], FULL),
    ],
    ids=["quiet", "before NVML shows it", "once made a graph", "beside real work"],
)
def test_a_kernel_that_never_ends_gets_the_job_refused(machine, set_load, orders, bits):
    job = machine.job()
    for order in (*orders, FOR_EVER):
        job.order(order)
    set_load(bits)
    assert_untouched(job, failure_of(job), "gpu_stuck")


@pytest.mark.parametrize("ms", [60, 300])
def test_kernels_that_may_each_be_waiting_get_it_refused(machine, set_load, ms):
    def refusal():  # a job that a busy host holds up leaves its GPU idle, and rightly passes
        job = machine.job()
        job.order(f"waits {ms}")
        try:
            trace_of(job)
        except GputopError as error:
            return job, error.failure
        return job.finish()

    set_load(STUCK)
    assert_untouched(*wait_for(refusal, 30), "kernels_may_wait")


@pytest.mark.parametrize("ms", [60, 1500])
def test_long_kernels_pass_if_they_load_the_gpu(machine, set_load, ms):
    job = machine.job()
    job.order(f"waits {ms}")
    set_load(FULL)
    assert len(trace_of(job, "burst 1300")) >= 1300


def test_a_kernel_that_ends_soon_is_waited_for_without_holding_the_job(machine, set_load):
    job = machine.job()
    job.order("long 500")
    set_load(STUCK)
    assert len(trace_of(job, "burst 3")) == 3
    assert job.order("cupti_held") < 100


@needs_x86_64
@pytest.mark.parametrize(
    ("order", "bits"), [("capturing 1", PAUSING), ("capturing 1", 99), ("begin", 0)]
)
def test_a_graph_that_is_being_built_is_not_spoilt(machine, set_load, order, bits):
    job = machine.job()  # it aborts if its context is marked during a capture
    job.order(order)
    set_load(bits)
    assert len(trace_of(job, "burst 3", seconds=0.05)) >= 3
    job.finish()


@pytest.mark.parametrize(
    ("ms", "bits"),
    [(1, STUCK | LoadBits.JOB_ONLY), (200, STUCK | LoadBits.JOB_ONLY), (200, LoadBits.UNKNOWN)],
)
def test_a_job_that_builds_graphs_on_a_full_gpu_is_refused(machine, set_load, ms, bits):
    job = machine.job()
    job.order(f"capturing {ms}")
    set_load(bits)
    failure = failure_of(job)
    assert "building CUDA graphs" in failure.message
    assert_untouched(job, failure, "drain_unknown")


def test_a_context_of_the_jobs_own_passes_only_if_its_gpu_pauses(machine, set_load):
    job = machine.job(FAKE_OWN_CONTEXT="1")
    set_load(STUCK)
    assert (failure_of(job).code, job.order("cupti_attached")) == ("drain_unknown", 0)
    set_load(99)
    assert len(trace_of(job, "burst 3")) == 3


def test_a_driver_without_context_events_is_checked_by_a_thread(machine, set_load):
    job = with_library(machine, "old-driver")
    job.order("long 1800")
    set_load(STUCK)
    assert failure_of(job).code == "gpu_stuck"
    assert "gputop-wait" not in job.threads().values()
    set_load(FULL)
    trace = trace_of(job, "burst 3", calls=True)
    assert (len(trace), len(trace.host), job.order("cupti_held") < 100) == (3, 3, True)
    job.finish()


def test_an_attached_cupti_that_waits_for_nothing_needs_no_check(machine):
    job = machine.job()
    assert trace_of(job, "graph 1", seconds=0.05).info.cupti_attached
    job.order(FOR_EVER)
    assert len(trace_of(job, "burst 3", seconds=0.05)) == 3


def test_cupti_12_traces_on_until_a_kernel_of_the_window_has_ended(machine, set_load):
    job = machine.job(FAKE_CUPTI_VERSION="28")
    set_load(PAUSING)
    trace = trace_of(job, "burst 1300", "long 7500", during=lambda: set_load(STUCK))
    assert (len(trace), "still running" in trace.info.lasting_cost) == (1300, True)
    job.order("burst 100")
    assert job.order("cupti_kinds") > 0
    wait_for(lambda: job.order("cupti_kinds") == job.order("subscribed") == 0)
    assert job.order("cupti_held") < 100
    assert header_of(job).leaked_records == job.order("cupti_leaked") == 100
    trace = trace_of(job, "burst 3", seconds=0.1)
    assert (len(trace), trace.info.dropped) == (3, 0)
    job.finish()


@pytest.mark.parametrize("version", ["18", "28", "130000"])
def test_an_old_cupti_is_not_attached_to_a_job_with_graphs(machine, version):
    job = machine.job(FAKE_CUPTI_VERSION=version)
    for order in ("begin", "end"):
        job.order(order)
    failure = failure_of(job)
    assert (failure.code, failure.lasting_cost) == ("graphs_old_cupti", None)
    assert list(job.threads().values()).count("gputop-agent") == 1  # CUPTI would start another
    assert "pip install nvidia-cuda-cupti" in failure.fix
    checks = machine.json("doctor", job.pid, status=1)["checks"]
    assert [check["error"]["code"] for check in checks if check["error"]] == ["graphs_old_cupti"]
    job.finish()


def test_cupti_12_stops_tracing_before_the_job_begins_its_first_graph(machine):
    job = machine.job(FAKE_CUPTI_VERSION="28")

    def make_graph():
        job.order("begin")
        assert job.order("cupti_kinds") == 0
        job.order("end"), job.order("graph")

    trace = trace_of(job, "burst 3", during=make_graph, seconds=30)
    assert (len(trace), "goes on tracing" in trace.info.lasting_cost) == (3, False)
    assert "began its first CUDA graph" in trace.info.warnings[0]
    assert failure_of(job).code == "graphs_old_cupti"
    job.finish()


def test_a_first_graph_before_any_kernel_is_the_reason_for_no_trace(machine):
    job = machine.job(FAKE_CUPTI_VERSION="28")
    with pytest.raises(GputopError, match="uses CUDA graphs"):
        trace_of(job, "begin", "end", seconds=30)
    assert job.order("cupti_kinds") == 0
    job.finish()


def test_a_request_that_is_too_late_for_the_jobs_start_gets_every_check(machine):
    job = machine.job()
    job.order(FOR_EVER)
    assert failure_of(job, from_start=True).code == "gpu_stuck"
    assert job.order("cupti_held") < 100


def test_cupti_12_does_not_begin_to_trace_after_a_graph_that_came_as_it_attached(machine):
    job = machine.job(FAKE_CUPTI_VERSION="28", FAKE_LATE_KERNEL="1000")
    with ThreadPoolExecutor(1) as pool:
        capturing = pool.submit(failure_of, job)
        wait_for(lambda: job.order("subscribed"))
        job.order("begin"), job.order("end")
        assert capturing.result().code == "graphs_old_cupti"
    assert job.order("cupti_kinds") == 0
    job.finish()


def test_cupti_12_stops_once_the_graphs_can_be_counted_again(machine):
    job = machine.job(FAKE_CUPTI_VERSION="28")
    limit = partial(resource.prlimit, job.pid, resource.RLIMIT_NOFILE)
    usual = limit()
    trace = trace_of(job, "burst 3", during=lambda: limit((3, usual[1])), stop_after_orders=True)
    assert "graph" not in trace.info.lasting_cost.partition(". That")[0]
    limit(usual)
    wait_for(lambda: job.order("cupti_kinds") == job.order("subscribed") == 0)
    job.finish()


def test_live_kernels_under_cupti_12_end_at_a_first_graph(machine):
    job = machine.job(FAKE_CUPTI_VERSION="28")
    job.order("train")
    with pytest.raises(GputopError, match="uses CUDA graphs"):
        for item in capture_live(
            CaptureTarget(job.pid), 10**8, threading.Event(), threading.Event()
        ):
            if isinstance(item, RawCapture):
                job.order("begin"), job.order("end")
    assert job.order("cupti_kinds") == 0
    job.finish()


def test_live_kernels_under_cupti_12_outlast_a_slow_kernel(machine):
    job, stopped, windows = machine.job(FAKE_CUPTI_VERSION="28"), threading.Event(), 0
    job.order("train")
    for item in capture_live(CaptureTarget(job.pid), 100_000_000, threading.Event(), stopped):
        if item == CaptureStage.RECORDING:
            job.order("long 2900")
        elif isinstance(item, RawCapture) and (windows := windows + 1) == 2:
            stopped.set()
    assert (windows, job.order("cupti_held") < 100) == (2, True)


def test_an_unknown_cupti_is_attached_only_to_a_job_without_graphs(machine):
    plain, with_graphs = with_library(machine, "newer"), with_library(machine, "newer")
    assert len(trace_of(plain, "burst 3", seconds=0.05)) == 3
    for order in ("begin", "end"):
        with_graphs.order(order)
    assert_untouched(with_graphs, failure_of(with_graphs), "unknown_cupti")
