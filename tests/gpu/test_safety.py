"""Jobs that an attach could hang or spoil, and jobs with a profiler of their own."""

import time
from functools import partial

import numpy as np
import pytest

from gputop.profiler.inject import attach
from tests.fakes.machine import wait_for
from tests.gpu.commands import gputop_json, result, start
from tests.gpu.cupti import for_each_cupti, use_cupti_12
from tests.gpu.rig import paused_jobs, pytorch_traces_safely
from tests.support.tracing import failure_of, trace_of

MAX_STALL_MS = 50
NVML_LAG_S = 0.5


def running(name, *prefix):
    return paused_jobs(name, prefix=prefix)


def stall_ms(job):
    print(f"longest call: {(stall := float(job.order('stall')))} ms")
    return stall


@pytest.mark.parametrize(
    ("name", "order", "code"),
    [
        ("waiting", "wait", "gpu_stuck"),
        ("waiting-loaded", "wait", "gpu_stuck"),
        ("waiting-graphs", "wait", "gpu_stuck"),
        ("waiting-context", "wait", "drain_unknown"),
        ("waiting", "repeat 30", "kernels_may_wait"),
        ("waiting", "repeat 400", "kernels_may_wait"),
    ],
)
def test_a_job_with_a_waiting_kernel_is_refused_and_not_held_up(name, order, code):
    with running(name) as jobs:
        job = jobs[name]
        for each in ("resume", order, "stall"):
            job.order(each)
        time.sleep(NVML_LAG_S)
        error = result(start(job, "200ms"))["error"]
        job.order("release")
        assert (error["code"], error.get("lasting_cost")) == (code, None), error
        assert stall_ms(job) < MAX_STALL_MS
        assert len(trace_of(job, seconds=0.1)) > 0
        job.finish()


def test_looking_does_not_hold_up_streams_that_share_a_queue():
    with running("waiting", "env", "CUDA_DEVICE_MAX_CONNECTIONS=1") as jobs:
        job = jobs["waiting"]
        for order in ("resume", "wait", "stall"):
            job.order(order)
        assert failure_of(job).code == "gpu_stuck"
        job.order("release")
        assert stall_ms(job) < MAX_STALL_MS
        job.finish()


def test_a_driver_without_context_events_is_checked_too(tmp_path, monkeypatch):
    """The agent is made to look for that call under another name, as if the driver lacked it."""
    blind = attach.AGENT_PATH.read_bytes().replace(b"cuCtxRecordEvent", b"cuCtxRecordNever")
    monkeypatch.setattr(attach, "AGENT_PATH", tmp_path / attach.AGENT_PATH.name)
    attach.AGENT_PATH.write_bytes(blind)
    with running("waiting-loaded") as jobs:
        job = jobs["waiting-loaded"]
        job.order("resume")
        time.sleep(NVML_LAG_S)
        for order in ("wait", "stall"):
            job.order(order)
        assert failure_of(job).code == "gpu_stuck"
        job.order("release")
        assert stall_ms(job) < MAX_STALL_MS
        assert len(trace_of(job, seconds=0.1)) > 0
        job.finish()


def test_a_kernel_that_begins_to_wait_in_the_window_is_not_waited_for(monkeypatch):
    """CUPTI 12 waits for running kernels as tracing stops."""
    use_cupti_12(monkeypatch)
    with running("waiting") as jobs:
        job = jobs["waiting"]
        job.order("resume")
        time.sleep(NVML_LAG_S)
        trace = trace_of(job, "stall", "wait", seconds=NVML_LAG_S)
        assert "still running" in trace.info.lasting_cost
        job.order("release")
        assert stall_ms(job) < MAX_STALL_MS
        assert len(trace_of(job, seconds=0.1)) > 0
        job.finish()


@pytest.mark.parametrize("name", ["captured", "rebuild"])
def test_a_job_that_builds_graphs_in_a_loop_survives_200_captures(name):
    with running(name) as jobs:
        job, seconds = jobs[name], 0.1 if name == "rebuild" else 0.01
        job.order("resume")
        assert all(len(trace_of(job, seconds=seconds)) for _ in range(200))
        job.finish()


@pytest.mark.parametrize("name", ["captured", "dormant", "graphs"])
def test_cupti_12_is_not_attached_to_a_job_with_graphs(name, monkeypatch):
    """Tracing such a job has faulted its GPU work, so no check does that."""
    use_cupti_12(monkeypatch)
    with running(name) as jobs:
        jobs[name].order("resume")
        failure = failure_of(jobs[name])
        assert (failure.code, failure.lasting_cost) == ("graphs_old_cupti", None)
        jobs[name].finish()


@pytest.mark.parametrize("name", ["single", "shared"])
def test_cupti_12_stops_before_a_first_graph_and_leaves_the_job_unharmed(name, monkeypatch):
    use_cupti_12(monkeypatch)
    with running(name) as jobs:
        job = jobs[name]

        def make_graph():
            time.sleep(0.1)
            began = time.monotonic()
            job.order("begin")
            print(f"held for {time.monotonic() - began:.3f} s")
            job.order("end")

        trace = trace_of(job, "resume", during=make_graph, seconds=5)
        assert len(trace) > 0 and not trace.graph.any()
        assert "began its first CUDA graph" in trace.info.warnings[0]
        assert "goes on tracing" not in trace.info.lasting_cost
        job.finish()


def test_cupti_12_from_a_jobs_start_stops_before_its_first_graph(monkeypatch, tmp_path):
    use_cupti_12(monkeypatch)
    with running(
        "single", "gputop", "run", "--capture", "-d", "30s", "-o", f"{tmp_path}/t.json", "--"
    ) as jobs:
        for order in ("resume", "begin", "end"):
            jobs["single"].order(order)
        wait_for((tmp_path / "t.json").exists)
        assert (
            "began its first CUDA graph"
            in gputop_json("report", tmp_path / "t.json")["warnings"][0]
        )
        output, _ = jobs["single"].process.communicate(timeout=60)
        assert "correct" in output and "goes on tracing" not in output


def test_a_job_that_builds_graphs_on_a_full_gpu_is_refused_and_unharmed():
    with running("captured-full") as jobs:
        job = jobs["captured-full"]
        job.order("resume")
        time.sleep(1)
        assert failure_of(job).code == "drain_unknown"
        job.finish()


def durations_us(trace):
    return (trace.end - trace.start) / 1000


@for_each_cupti()
def test_a_tool_that_records_without_subscribing_keeps_its_records(library):
    with running("recorder", "env", f"RECORDER_CUPTI={library}") as jobs:
        job = jobs["recorder"]
        for _ in range(2):  # also once gputop has left CUPTI attached
            job.order("record")
            job.order("steps 100")
            assert failure_of(job).code == "profiler_busy"
            job.order("steps 100")
            assert job.order("stop") == "200"
            before = time.time_ns()
            trace = trace_of(job, "steps 300", seconds=0.15)
            assert len(trace) == 300
            assert np.median(durations_us(trace)) == pytest.approx(200, rel=0.015)
            assert before < trace.info.start_ns < trace.start[0] < trace.info.end_ns
        job.order("record")
        job.order("steps 7")
        assert job.order("stop") == "7"
        job.finish()


@for_each_cupti()
def test_each_cupti_serves_again_and_again(library, monkeypatch):
    monkeypatch.setenv("GPUTOP_CUPTI", str(library))
    with running("single") as jobs:
        job = jobs["single"]
        job.order("resume")
        traces = [trace_of(job, seconds=0.05) for _ in range(4)]
        assert all(map(len, traces))
        print("afterwards:", library.name, traces[0].info.lasting_cost)
        assert len({trace.info.lasting_cost for trace in traces}) == 1
        job.finish()


@pytest.mark.parametrize(("name", "rounds"), [("eager", 50), ("small-graph", 5)])
def test_a_job_that_has_run_torch_profiler_is_captured_and_profiles_again(name, rounds):
    with running(name) as jobs:
        job = jobs[name]
        untouched = None if name == "eager" else trace_of(job, "steps 20", seconds=0.1)
        for _ in range(rounds):
            for order in ("profiler on", "steps 5"):
                job.order(order)
            assert failure_of(job).code == "profiler_busy"
            job.order("steps 5")
            assert int(job.order("profiler count")) == 10 * 60
            trace = trace_of(job, "steps 20", "stall 0.002", seconds=0.1)
            assert (len(trace), trace.info.warnings) == (20 * 60 + 1, ())
            assert 1900 < durations_us(trace)[-1] < 2400  # 4 million cycles
            assert trace.info.start_ns < trace.start[0] < trace.end[-1] < trace.info.end_ns
        if untouched:
            usual = np.median(durations_us(untouched))
            assert np.median(durations_us(trace)) == pytest.approx(usual, rel=0.1)
        job.finish()


def test_borrowing_from_a_running_job_leaves_its_next_profiles_whole():
    """Its thread is then inside CUDA calls as the tracing of those begins and ends."""
    with running("eager") as jobs:
        job = jobs["eager"]
        job.order("profile 0.01")
        for turn in range(30):
            job.order("resume")
            block = partial(job.send, "blocked 0.6") if turn % 10 == 0 else None
            trace = trace_of(job, "steps 2", seconds=0.03, during=block)
            assert not block or job.answer() == "done"
            assert len(set(trace.correlation)) == len(trace)
            assert np.mean(trace.stack != 0) > 0.9
            for order in ("pause", "profiler on", "steps 5"):
                job.order(order)
            assert int(job.order("profiler count")) == 5 * 60
        job.finish()


def test_a_loan_ends_when_torch_profiler_starts_again():
    with running("eager") as jobs:
        job = jobs["eager"]
        job.order("profile 0.01")
        for _ in range(5):
            trace = trace_of(job, "steps 3", "profiler on", "steps 10", seconds=30, calls=True)
            assert int(job.order("profiler count")) == 10 * 60
            assert len(trace) == 3 * 60
            assert ["gave way" in w or "No calls" in w for w in trace.info.warnings] == [True] * 2
        job.order("resume")
        (capture,) = gputop_json("capture", job.pid, "--counters")["captures"]
        assert capture["error"]["code"] == "counters_after_profiler"
        assert capture["report"]["step"]
        job.finish()


def test_an_old_pytorch_that_polls_is_traced_by_the_agent():
    if pytorch_traces_safely():
        pytest.skip("needs PyTorch before 2.14")
    with running("eager", "gputop", "run", "--kineto", "--") as jobs:
        job = jobs["eager"]
        job.order("resume")
        capture = result(start(job, "100ms"))
        assert (capture["via"], capture["report"]["kernel_count"] > 0) == ("agent", True)
        assert result(start(job, "100ms", "--shapes"))["report"]["shapes"][0]["shapes"][0] == [4096]
        job.order("pause")
        for order in ("profiler on", "steps 5"):
            job.order(order)
        assert failure_of(job).code == "profiler_busy"
        assert int(job.order("profiler count")) == 5 * 60
        assert len(trace_of(job, "steps 5", calls=True)) == 5 * 60
        job.finish()
