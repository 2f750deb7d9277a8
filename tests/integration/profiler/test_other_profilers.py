"""Profilers that record with no subscription, and borrowing CUPTI from one that is idle."""

import subprocess
import sys
import time

import pytest

from gputop.model.counters import Counting
from tests.fakes.machine import CC, FLAGS, ROOT
from tests.support.kineto_jobs import needs_pytorch
from tests.support.tracing import failure_of, trace_of

KINETO = "torch/lib/libtorch_cpu.so"
TOOLS = {
    "a tool": {"FAKE_PROFILER": "librecorder.so"},
    "Kineto": {"FAKE_PROFILER": KINETO},
    "Kineto, unsubscribed": {"FAKE_PROFILER": KINETO, "KINETO_USE_DAEMON": "1"},
}
each_tool = pytest.mark.parametrize("tool", TOOLS)


def job_with(machine, tool, cupti=".", **variables):
    libraries = f"{machine.built / cupti}:{machine.built}"
    return machine.job(LD_LIBRARY_PATH=libraries, **TOOLS[tool], **variables)


def run_own_profile(job):
    job.order("profiler_record")
    job.order("burst 4")
    assert job.order("profiler_count") == 4
    return job


@each_tool
@pytest.mark.parametrize("cupti", [".", "newer"])
def test_a_recording_profiler_is_left_alone_and_an_idle_one_gets_all_back(machine, tool, cupti):
    job = job_with(machine, tool, cupti)
    for _ in range(2):
        job.order("profiler_record")
        job.order("burst 5")
        assert failure_of(job).code == "profiler_busy"
        job.order("burst 5")
        assert job.order("profiler_count") == 10

        before = time.time_ns()
        trace = trace_of(job, "burst 3", "long 20", seconds=0.1)
        assert (len(trace), trace.info.warnings) == (4, ())
        assert trace.end[-1] - trace.start[-1] == pytest.approx(20e6, rel=1e-3)  # not in ticks
        assert before < trace.info.start_ns < trace.start[-1] < trace.info.end_ns < time.time_ns()
    run_own_profile(job).finish()


@each_tool
def test_a_profiler_that_starts_again_is_given_way_to(machine, tool):
    job = run_own_profile(job_with(machine, tool))
    trace = trace_of(job, "burst 7", "profiler_record", "burst 2", seconds=60)
    assert (len(trace), job.order("profiler_count")) == (7, 2)
    assert "gave way" in trace.info.warnings[0]
    job.finish()


def test_a_tool_that_starts_between_captures_is_found(machine):
    job = job_with(machine, "a tool")
    assert trace_of(job, "graph 1", seconds=0.05).info.cupti_attached
    job.order("profiler_record")
    assert failure_of(job).code == "profiler_busy"
    job.finish()


def test_a_profile_that_is_paused_or_ending_keeps_its_records(machine):
    job = job_with(machine, "Kineto")
    for order in ("profiler_record", "burst 5", "profiler_pause"):
        job.order(order)
    assert failure_of(job).code == "profiler_busy"
    assert job.order("profiler_count") == 5


def test_a_loan_has_no_calls_or_counters_and_says_so(machine):
    job = run_own_profile(job_with(machine, "Kineto"))
    info = trace_of(job, "burst 3", stop_after_orders=True, calls=True, counting=Counting()).info
    assert "No calls" in info.warnings[0]
    assert "torch.profiler" in info.lasting_cost
    assert info.counters.error.code == "counters_after_profiler"
    assert job.order("subscribed") == 1
    job.finish()


def test_a_counter_of_cuptis_is_not_taken_for_its_enabled_kinds(machine):
    job = machine.job(FAKE_DECOY="1")
    for _ in range(2):
        assert len(trace_of(job, "burst 3", stop_after_orders=True)) == 3
        assert job.order("cupti_kinds") == 0
    job.finish()


def profiled_job_with_cupti_12(machine, **variables):
    job = job_with(machine, "Kineto", FAKE_CUPTI_VERSION="28", FAKE_GRAPHS="1", **variables)
    return run_own_profile(job)


def test_cupti_12_is_borrowed_only_in_a_job_without_graphs(machine):
    job = profiled_job_with_cupti_12(machine)
    assert len(trace_of(job, "burst 3", seconds=0.05)) == 3
    for order in ("begin", "end"):
        job.order(order)
    assert failure_of(job).code == "graphs_old_cupti"
    run_own_profile(job).finish()


@pytest.mark.parametrize("binding", [{}, {"LD_BIND_NOW": "1"}], ids=["lazy", "now"])
@pytest.mark.parametrize("earlier_captures", [0, 1])
def test_a_loan_of_cupti_12_ends_before_pytorchs_first_graph(machine, binding, earlier_captures):
    job = profiled_job_with_cupti_12(machine, **binding)
    for _ in range(earlier_captures):
        trace_of(job, "burst 1", seconds=0.05)

    def make_graph():
        assert (job.order("capture_begin"), job.order("cupti_kinds")) == (0, 0)

    trace = trace_of(job, "burst 3", during=make_graph, seconds=30)
    assert (len(trace), "goes on tracing" in trace.info.lasting_cost) == (3, False)
    assert "began its first CUDA graph" in trace.info.warnings[0]
    run_own_profile(job).finish()


def test_cupti_12_is_not_borrowed_if_pytorchs_graphs_cannot_be_held(machine):
    job = run_own_profile(job_with(machine, "Kineto", FAKE_CUPTI_VERSION="28"))
    assert failure_of(job).code == "profiler_busy"
    run_own_profile(job).finish()


def test_another_librarys_first_graph_in_a_loan_of_cupti_12_leaves_it_tracing(machine):
    job = profiled_job_with_cupti_12(machine)
    trace = trace_of(job, "burst 3", "begin", "end", seconds=0.1)
    assert (len(trace), "goes on tracing" in trace.info.lasting_cost) == (3, True)
    assert failure_of(job).code == "graphs_old_cupti"
    run_own_profile(job).finish()


def test_a_cupti_12_that_is_left_tracing_does_not_leak(machine):
    job = profiled_job_with_cupti_12(machine)
    trace = trace_of(job, "burst 1300", "begin", "end", "long 60000", seconds=0.1)
    assert (len(trace) > 1000, "Left out" in trace.info.warnings[-1]) == (True, True)
    job.order("burst 100")
    assert (job.order("cupti_kinds") > 0, job.order("cupti_leaked")) == (True, 0)
    job.finish()


def test_a_kineto_that_will_finalize_cupti_is_not_borrowed_from(machine):
    job = run_own_profile(job_with(machine, "Kineto", TEARDOWN_CUPTI="1"))
    assert failure_of(job).code == "profiler_busy"


STATES = """
import ctypes, sys, torch
state = ctypes.CDLL(sys.argv[1]).kineto_state
print(state())
with torch.profiler.profile():
    print(state())
print(state())
"""


@needs_pytorch
def test_the_real_kineto_tells_whether_it_is_at_work(tmp_path):
    source, library = ROOT / "collector/agent/coexist/kineto_state.c", tmp_path / "kineto.so"
    plain = "-fno-sanitize=all", "-shared", "-fPIC"
    subprocess.run([*CC, *FLAGS, *plain, source, "-ldl", "-o", library], check=True)
    states = subprocess.check_output([sys.executable, "-c", STATES, library], text=True)
    assert states.split() == ["0", "2", "1"]  # absent, active, idle
