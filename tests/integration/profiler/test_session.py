"""The real agent in a child process, with a stand-in CUPTI."""

import os
import select
import shutil
import signal
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from gputop.analysis.report import analyse
from gputop.base.units import SECOND
from gputop.linux.process import ProcessHandle, find_memfds
from gputop.model.capture import CaptureStage, CaptureTarget, Recipe
from gputop.model.trace import EventKind
from gputop.profiler.agent import session, shared_memory, window
from tests.fakes.machine import wait_for
from tests.support.tracing import SHORT_WAITS, events, failure_of, header_of, names, trace_of

GEMM = "void blas::gemm<float, 128>(float const*, float*, int)"


def test_the_count_is_exact_and_excludes_work_outside_the_window(machine):
    job = machine.job()
    for count in (5001, 1, 77):
        job.order("burst 100")
        trace = trace_of(job, f"burst {count}")
        assert len(trace) == count
        assert (trace.info.dropped, trace.info.unfinished, trace.info.warnings) == (0, 0, ())
        assert job.order("subscribed") == 0
    assert list(job.threads().values()).count("gputop-agent") == 1
    job.finish()


def test_a_kernel_carries_every_field(machine):
    job = machine.job()
    before = time.time_ns()
    trace = trace_of(job, "burst 2")
    assert names(trace) == [GEMM, "softmax(float*, int)"]
    assert trace.kind.tolist() == [EventKind.KERNEL, EventKind.KERNEL]
    assert (trace.grid[0].tolist(), trace.block[0].tolist()) == ([4, 16, 32], [256, 2, 1])
    assert (trace.device[0], trace.context[0], trace.stream[0]) == (0, 1, 7)
    assert (trace.registers[0], trace.shared[0], trace.correlation[1]) == (32, 1536, 2)
    assert (trace.end - trace.start).tolist() == [50, 50]
    assert before < trace.info.start_ns < trace.start[0] < trace.info.end_ns < time.time_ns()
    assert trace.info.devices[0].uuid == "GPU-00000000-0000-0000-0000-000000000001"
    assert (trace.info.pid, trace.info.command) == (job.pid, "./job")


def test_copies_and_memsets(machine):
    trace = trace_of(machine.job(), "memory")
    assert names(trace) == [
        "Memcpy HtoD (Pageable -> Device)",
        "Memset",
        "Memcpy PtoP (Device -> Device)",
    ]
    assert trace.kind.tolist() == [EventKind.COPY, EventKind.MEMSET, EventKind.COPY]
    assert trace.bytes.tolist() == [4096] * 3
    assert (trace.stream.tolist(), trace.correlation.tolist()) == ([7, 8, 9], [1, 2, 3])


def test_graph_nodes_have_names_and_ids(machine):
    trace = trace_of(machine.job(), "graph 20")
    assert set(trace.graph.tolist()) == {5}
    assert trace.node[:3].tolist() == [(4 << 32) + n for n in range(3)]
    (graph,) = analyse(trace).graphs
    assert graph.launches == 20
    assert [(n.name, n.mean_us) for n in graph.nodes] == [("softmax", 1), ("gemm", 2), ("gemm", 3)]


def test_threads_launching_at_once(machine):
    job = machine.job()
    assert len(trace_of(job, "threads 20000", stop_after_orders=True)) == 80000
    job.finish()


def test_odd_kernel_names_stay_text(machine):
    trace = trace_of(machine.job(), "named \x1b[31m[/x]\udcff", "named _Znot_mangled", "named ")
    assert names(trace) == ["\\x1b[31m[/x]\\xff", "_Znot_mangled", "(unnamed kernel)"]


def test_a_stalled_reader_costs_records_that_are_counted_and_the_ring_wraps(machine, monkeypatch):
    job = machine.job()
    total = shared_memory.RING_CAPACITY + 5000
    launched = total
    kept = 0
    take, stopped = shared_memory.AgentChannel.take_records, threading.Event()

    def take_after_the_burst(self, limit):
        """The reader stays in touch meanwhile: a sanitized burst can outlast the agent's wait."""
        answered = kept or select.select([job.process.stdout], [], [], 0)[0]
        return take(self, limit) if answered else b""

    monkeypatch.setattr(shared_memory.AgentChannel, "take_records", take_after_the_burst)
    for item in events(job.pid, 60, stopped=stopped):
        if item == CaptureStage.RECORDING:
            job.send(f"burst {total}")
        elif hasattr(item, "columns"):
            kept += len(item.columns["kind"])
            if kept >= 50000 and launched == total:
                job.answer()
                job.order("burst 10000")
                launched += 10000
                stopped.set()
    assert kept > shared_memory.RING_CAPACITY
    assert item.dropped == launched - kept > 0
    assert "too fast" in item.warnings[0]
    job.finish()


def test_records_that_cupti_dropped_are_counted(machine):
    assert trace_of(machine.job(FAKE_CUPTI_DROPPED="12"), "burst 3").info.dropped == 12


def test_the_event_limit_ends_the_window(machine, monkeypatch):
    monkeypatch.setattr(session, "MAX_TRACE_EVENTS", 2000)
    trace = trace_of(machine.job(), "burst 9000", seconds=60)
    assert len(trace) == 2000
    assert "cut short" in trace.info.warnings[0]


def test_the_agent_frees_its_memory_after_a_capture(machine):
    job = machine.job()
    trace_of(job, "burst 100000", stop_after_orders=True)
    (memfd,) = find_memfds(ProcessHandle(job.pid).proc, "gputop-link")
    assert wait_for(lambda: memfd.stat().st_blocks * 512 <= shared_memory.HEADER_BYTES)


def test_a_kernel_that_ends_soon_after_the_window_is_waited_for(machine):
    assert len(trace_of(machine.job(), "long 900", seconds=0.2)) == 1


def test_a_kernel_that_outlasts_the_wait_is_counted(machine):
    job = machine.job(**SHORT_WAITS)
    trace = trace_of(job, "burst 3000", "long 60000")
    assert (len(trace), trace.info.unfinished) == (3000, 1)
    assert failure_of(job, "long 60000").code == "kernels_unfinished"
    job.finish()


def test_a_start_time_is_kept(machine):
    job = machine.job()
    start_ns = time.time_ns() + 500_000_000
    assert trace_of(job, "burst 1", start_ns=start_ns).info.start_ns >= start_ns - 1_000_000


def test_an_idle_job_gets_a_reason(machine):
    assert failure_of(machine.job()).code == "no_kernels"


@pytest.mark.parametrize(
    ("variables", "code", "words"),
    [
        ({"FAKE_CUPTI_SUBSCRIBE": "39"}, "profiler_busy", "torch.profiler"),
        ({"FAKE_CUPTI_SUBSCRIBE": "15"}, "cupti_error", "does not fit the driver"),
        ({"FAKE_CUPTI_ENABLE": "35"}, "cupti_error", "cuptiActivityEnable"),
        ({"FAKE_CUPTI_VERSION": "14"}, "old_cupti", "11.8"),
    ],
)
def test_cupti_refusals_leave_the_job_alone(machine, variables, code, words):
    job = machine.job(**variables)
    failure = failure_of(job)
    assert failure.code == code
    assert words in failure.message + failure.fix
    assert job.order("subscribed") == 0
    job.finish()


def test_a_job_without_cupti_gets_the_one_from_its_toolkit(machine):
    folder = machine.folder / "cuda/extras/CUPTI/lib64"
    folder.mkdir(parents=True)
    shutil.copy(machine.built / "libcupti.so.13", folder)
    job = machine.job(FAKE_NO_CUPTI="1", CUDA_HOME=str(machine.folder / "cuda"))
    assert len(trace_of(job, "burst 5")) == 5
    assert str(folder) in Path(f"/proc/{job.pid}/maps").read_text()
    job.finish()


def test_a_cupti_that_will_not_load_is_named_and_another_can_be_tried(machine, monkeypatch):
    job = machine.job(FAKE_NO_CUPTI="1")
    monkeypatch.setenv("GPUTOP_CUPTI", "/nowhere/libcupti.so")
    failure = failure_of(job)
    assert failure.code == "no_cupti"
    assert "/nowhere/libcupti.so" in failure.message
    assert "pip install nvidia-cuda-cupti" in failure.fix
    monkeypatch.setenv("GPUTOP_CUPTI", str(machine.built / "libcupti.so.13"))
    assert len(trace_of(job, "burst 5")) == 5


def test_a_job_that_exits_in_the_window_keeps_its_trace_and_its_status(machine):
    job = machine.job()
    trace = trace_of(job, "burst 10", seconds=30, during=job.finish)
    assert len(trace) == 10
    assert "ended" in trace.info.warnings[0]


def test_a_job_that_is_killed_or_execs_gets_a_reason(machine):
    job = machine.job()
    assert failure_of(job, seconds=30, during=job.process.kill).code == "job_ended"
    job = machine.job()
    assert failure_of(job, seconds=30, during=lambda: job.send("exec")).code == "job_ended"


def test_a_fork_in_the_window_changes_nothing(machine):
    job = machine.job()
    forked = []
    trace = trace_of(job, "burst 10", seconds=1, during=lambda: forked.append(job.order("fork")))
    assert (len(trace), forked) == (10, [1])
    job.finish()


def test_a_second_capture_is_refused_and_the_first_is_whole(machine):
    job = machine.job()
    codes = []
    trace = trace_of(job, "burst 10", seconds=1, during=lambda: codes.append(failure_of(job).code))
    assert (len(trace), codes) == (10, ["capture_running"])


def test_the_agent_gives_up_on_a_silent_collector(machine):
    job = machine.job()

    def stall():
        wait_for(lambda: job.order("subscribed") == 0)
        time.sleep(0.5)

    assert failure_of(job, "burst 5", seconds=60, during=stall).code == "capture_interrupted"
    assert len(trace_of(job, "burst 3")) == 3


def when_loading(monkeypatch, action):
    """Run the action in place of the import that a window puts off."""
    monkeypatch.setattr(window, "importlib", SimpleNamespace(import_module=lambda _: action()))


def test_a_collector_that_loads_its_code_slowly_is_not_silent(machine, monkeypatch):
    job = machine.job()

    def wait_for_heartbeats(_chunks=None):
        before = header_of(job).heartbeat
        return wait_for(lambda: header_of(job).heartbeat > before + 1)

    when_loading(monkeypatch, wait_for_heartbeats)
    recipe = Recipe(whole_steps=True)
    assert len(trace_of(job, "burst 5", recipe=recipe, has_steps=wait_for_heartbeats)) == 5


def test_a_cancel_reaches_the_agent_while_the_collector_loads_its_code(machine, monkeypatch):
    job, cancelled = machine.running(), threading.Event()

    def cancel_and_wait():
        cancelled.set()
        wait_for(lambda: header_of(job).release == header_of(job).request)

    when_loading(monkeypatch, cancel_and_wait)
    items = list(session.capture(CaptureTarget(job.pid), 60 * SECOND, None, cancelled))
    assert items[-1] == CaptureStage.RECORDING
    wait_for(lambda: not job.order("subscribed"))
    job.finish()


def test_a_job_stopped_in_the_window_is_named(machine, monkeypatch):
    job = machine.job()
    with monkeypatch.context() as patch:
        patch.setattr(session, "STAGE_TIMEOUT_S", 1.0)
        failure = failure_of(job, during=lambda: os.kill(job.pid, signal.SIGSTOP))
    assert failure.code == "process_stopped"
    os.kill(job.pid, signal.SIGCONT)
    assert len(trace_of(job, "burst 3")) == 3
    job.finish()


def test_the_agent_is_given_as_long_as_its_window_was_held_and_no_longer(machine, monkeypatch):
    job, allowed = machine.job(), []
    allowance_s = window.CaptureWindow._stage_allowance_s

    def note(self, stage, *more):
        seconds = allowance_s(self, stage, *more)
        if stage == CaptureStage.RECORDING:
            allowed.append(seconds)
        return seconds

    def has_steps(_chunks):
        job.order("burst 1")  # so that it is asked again
        return max(allowed, default=0) > 0.3

    monkeypatch.setattr(window.CaptureWindow, "_stage_allowance_s", note)
    trace_of(job, "burst 1", seconds=0.1, recipe=Recipe(whole_steps=True), has_steps=has_steps)
    assert 0.3 < max(allowed) < 20


def test_an_agent_from_before_an_upgrade_is_refused_with_the_fix(machine, monkeypatch):
    job = machine.job()
    trace_of(job, "burst 1")
    version = shared_memory.VERSION
    monkeypatch.setattr(shared_memory, "VERSION", version + 1)
    failure = failure_of(job)
    assert failure.code == "agent_mismatch"
    assert f"version {version})" in failure.message
    assert "restart the job" in failure.fix
    assert len(find_memfds(ProcessHandle(job.pid).proc, "gputop-link")) == 1
    job.finish()


def test_a_thread_id_stands_for_its_process(machine):
    job = machine.job()
    job.order("train")
    assert trace_of(SimpleNamespace(pid=max(job.threads()))).info.pid == job.pid


def test_an_agent_that_makes_no_progress_is_given_up_on(machine, monkeypatch):
    job = machine.job(FAKE_LATE_KERNEL="2000")  # CUPTI attaches only once that has run
    with monkeypatch.context() as patch:
        patch.setattr(session, "STAGE_TIMEOUT_S", 0.5)
        assert failure_of(job).code == "agent_silent"
    job.order("sync")
    assert len(trace_of(job, "burst 3")) == 3
    job.finish()


def test_a_step_of_the_wall_clock_in_the_window_gives_no_false_times(machine, monkeypatch):
    def set_clock():
        monkeypatch.setattr(time, "time_ns", lambda real=time.time_ns: real() - 18 * 10**9)

    assert failure_of(machine.job(), "burst 3", during=set_clock).code == "clock_stepped"
