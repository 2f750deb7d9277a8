"""Things that happen to a job, and in it, during a capture."""

import os
import resource
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest

from gputop.analysis.report import analyse
from gputop.errors.failure import GputopError
from gputop.linux.process import ProcessHandle, find_memfds
from gputop.model.capture import CaptureTarget, RawCapture
from gputop.model.trace import EventKind, unique_call_ids
from gputop.profiler.agent import shared_memory
from gputop.profiler.agent.live import capture_live
from gputop.profiler.inject import attach
from tests.fakes.machine import wait_for
from tests.support.tracing import SHORT_WAITS, failure_of, header_of, names, trace_of

BINDINGS = pytest.mark.parametrize("library", ["libprofiler-lazy.so", "libprofiler-now.so"])


def protections(job, library):
    lines = Path(f"/proc/{job.pid}/maps").read_text().splitlines()
    return [line.split()[:2] for line in lines if library in line]


@BINDINGS
def test_a_profiler_that_starts_in_the_window_is_given_way_to(machine, library):
    job, statuses = machine.job(FAKE_PROFILER=library), []
    before = protections(job, library)
    trace = trace_of(
        job, "burst 7", seconds=60, during=lambda: statuses.append(job.order("profiler_start"))
    )
    assert (len(trace), statuses) == (7, [0])
    assert "gave way" in trace.info.warnings[0]
    assert protections(job, library) == before

    assert failure_of(job).code == "profiler_busy"
    assert job.order("profiler_stop") == 0  # the stand-in aborts if its subscription was touched
    job.finish()


@BINDINGS
def test_live_kernels_end_for_a_profiler(machine, library):
    job, statuses = machine.job(FAKE_PROFILER=library), []
    job.order("steps")
    with pytest.raises(GputopError) as raised:
        for item in capture_live(
            CaptureTarget(job.pid), 50_000_000, threading.Event(), threading.Event()
        ):
            if isinstance(item, RawCapture):
                statuses.append(job.order("profiler_start"))
    assert (raised.value.failure.code, statuses) == ("profiler_busy", [0])
    job.finish()


def test_a_profiler_that_is_loaded_in_the_window_is_given_way_to(machine):
    job, statuses = machine.job(), []
    orders = "burst 7", "import", "sleep 800"
    trace_of(job, *orders, seconds=60, during=lambda: statuses.append(job.order("profiler_start")))
    assert statuses == [0]


def test_a_reader_that_wakes_as_the_agent_gives_up_gets_no_cut_window(machine):
    job = machine.job()
    job.order("train")

    def stall():
        wait_for(lambda: header_of(job).state != shared_memory.AgentState.RECORDING)

    assert failure_of(job, seconds=60, during=stall).code == "capture_interrupted"


def test_signals_in_the_window_reach_the_job(machine):
    job = machine.job(FAKE_SIGNALS="1")

    def signal_it():
        for count in range(1, 21):  # one at a time, as the thread sanitizer merges them
            os.kill(job.pid, signal.SIGRTMIN)
            wait_for(lambda count=count: job.order("check") and job.order("signals") == count)
        for number in (signal.SIGSTOP, signal.SIGCONT):
            os.kill(job.pid, number)
        job.order("burst 5")

    assert len(trace_of(job, "burst 5", seconds=2, during=signal_it)) == 10
    job.finish()


def test_two_first_captures_at_once_leave_one_agent(machine):
    def attempt(job, refused):
        """The winner keeps its window open for the other, however late that one comes."""
        try:
            hold = partial(wait_for, refused.is_set)
            return len(trace_of(job, "burst 5", during=hold, stop_after_orders=True))
        except GputopError as error:
            refused.set()
            return error.failure.code

    for _ in range(4):
        job, refused = machine.job(listed=False), threading.Event()
        with ThreadPoolExecutor(2) as both:
            assert set(both.map(attempt, [job, job], [refused, refused])) == {5, "capture_running"}
        assert len(find_memfds(ProcessHandle(job.pid).proc, "gputop-link")) == 1
        job.finish()


def test_a_second_copy_of_the_agent_stays_inert(machine, monkeypatch):
    job = machine.job()
    trace_of(job, "burst 1")
    with monkeypatch.context() as blind:
        blind.setattr(shared_memory.AgentChannel, "find", lambda job: None)
        blind.setattr(attach, "ATTACH_TIMEOUT_S", 0.5)
        assert failure_of(job).code == "agent_not_loaded"
    assert len(find_memfds(ProcessHandle(job.pid).proc, "gputop-link")) == 1
    assert len(trace_of(job, "burst 2")) == 2
    job.finish()


def test_calls_are_recorded_on_request_and_linked_to_their_kernels(machine):
    job = machine.job()
    assert trace_of(job, "burst 2", "sync").host is None
    trace = trace_of(job, "threads 500", "memory", "instantiate", "sync", seconds=1, calls=True)
    host = trace.host
    assert set(host.kind) == {EventKind.CALL}
    assert {call.name: call.calls for call in analyse(trace).api_calls} == {
        "cuLaunchKernel": 2000,
        "cuMemcpyHtoD_v2": 3,
        "cuCtxSynchronize_v2": 1,
    }
    assert sorted(trace.correlation) == sorted(host.correlation[:-1])
    assert (names(host)[-1], host.thread[-1], len(set(host.thread))) == (
        "cuCtxSynchronize_v2",
        job.pid,
        5,
    )
    assert trace.info.start_ns < host.start[0] <= host.end.max() < trace.info.end_ns
    job.finish()


def test_a_call_that_outlasts_the_window_does_not_spoil_later_correlation_ids(machine):
    job = machine.job()
    trace_of(job, "graph 1", "long 900", during=lambda: job.send("sync"), calls=True)
    job.answer()
    assert len(set(trace_of(job, "burst 5", calls=True).correlation)) == 5


def test_nor_does_one_that_outlasts_the_whole_capture(machine):
    job = machine.job(**SHORT_WAITS)
    failure_of(job, "long 4000", during=lambda: job.send("sync"), calls=True)
    job.answer()
    wait_for(lambda: job.order("subscribed") == 0)
    trace = trace_of(job, "burst 5", calls=True)
    assert (len(unique_call_ids(trace.host)), trace.info.warnings) == (5, ())


def test_spoilt_correlation_ids_are_reported_and_link_nothing(machine):
    trace = trace_of(machine.job(FAKE_ONE_ID="1"), "burst 5", calls=True)
    assert "cannot be linked" in trace.info.warnings[0]
    assert len(unique_call_ids(trace.host)) == 0
    assert "gave launches one id" in trace.info.notes[0]
    assert trace.stack.tolist() == [0] * 5


def test_the_job_exits_while_its_threads_launch_and_calls_are_recorded(machine):
    for _ in range(5):
        job = machine.job(listed=False)
        for _ in range(3):
            job.order("steps")
        assert len(trace_of(job, "sleep 20", seconds=30, during=job.finish, calls=True)) > 0


def test_a_job_that_runs_out_of_descriptors_in_the_window_is_not_left_tracing(machine):
    job = machine.job()
    limits = resource.prlimit(job.pid, resource.RLIMIT_NOFILE)

    def use_them_up():
        resource.prlimit(job.pid, resource.RLIMIT_NOFILE, (3, limits[1]))

    assert len(trace_of(job, "burst 3", during=use_them_up)) == 3
    resource.prlimit(job.pid, resource.RLIMIT_NOFILE, limits)
    assert (job.order("cupti_kinds"), len(trace_of(job, "burst 2"))) == (0, 2)
