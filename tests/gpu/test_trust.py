"""What a capture leaves behind, long kernels, other profilers, calls and live kernels."""

import json
import subprocess
import time
from contextlib import suppress

import pytest

from gputop.profiler.agent.new_graphs import NewGraphNodeCounter
from tests.gpu.commands import events, gputop_json, result, start, wait_for_window
from tests.gpu.rig import Tmux, paused_jobs
from tests.support.tracing import trace_of

JOBS = ("eager", "small-graph", "train", "eager#2", "eager#3", "jax")


def row(job):
    (process,) = gputop_json("--once", "-p", job.pid)["processes"]
    return process


@pytest.fixture
def threads():
    with paused_jobs("dormant") as jobs:
        yield jobs["dormant"]


@pytest.mark.parametrize(
    ("name", "stays"), [("eager", None), ("train", None), ("small-graph", "graphs")]
)
def test_cupti_is_detached_unless_graphs_ran(jobs, name, stays):
    job = jobs[name]
    job.order("resume")
    captures = [result(start(job, "200ms")) for _ in range(2)]
    job.order("pause")
    for capture in captures:
        assert capture["cupti_attached"] == bool(stays), capture["lasting_cost"]
        assert (stays or "") in (capture["lasting_cost"] or "")
    assert row(job)["cupti_attached"] == bool(stays)


def test_cupti_stays_in_a_job_whose_threads_launch_at_once():
    with paused_jobs("shared") as jobs:
        jobs["shared"].order("resume")
        assert "several threads" in result(start(jobs["shared"], "100ms"))["lasting_cost"]
        jobs["shared"].finish()


def test_a_graph_from_before_runs_after_a_detach_and_can_be_traced(threads):
    threads.order("graph")
    threads.order("resume")
    assert result(start(threads, "100ms"))["cupti_attached"] is False
    threads.order("graph")
    gputop = start(threads, "300ms")
    wait_for_window(gputop)
    threads.order("graph")
    capture = result(gputop)
    assert (capture["cupti_attached"], len(capture["report"]["graphs"])) == (True, 1)
    threads.order("graph")
    threads.finish()


def test_a_graph_that_is_being_built_unseen_survives_a_detach(threads):
    threads.order("begin")
    threads.order("resume")
    assert result(start(threads, "100ms"))["cupti_attached"] is False
    threads.order("end")
    threads.finish()


def test_threads_that_crowd_out_the_attach_are_not_called_stuck():
    with paused_jobs("crowded") as jobs:
        jobs["crowded"].order("resume")
        gputop = start(jobs["crowded"], "100ms")
        time.sleep(3.5)
        for _ in range(40):  # each of the agent's calls to the driver may need a pause
            jobs["crowded"].order("pause")
            jobs["crowded"].order("resume")
            with suppress(subprocess.TimeoutExpired):
                gputop.wait(0.25)
        output, progress = gputop.communicate(timeout=30)
        print(progress)
        assert "report" in json.loads(output)["captures"][0], output
        jobs["crowded"].finish()


def test_fork_and_exec_in_the_window(threads):
    threads.order("resume")
    gputop = start(threads, "5s")
    wait_for_window(gputop)
    threads.order("fork")
    time.sleep(0.3)
    threads.send("exec")
    assert "ended" in result(gputop)["report"]["warnings"][0]
    threads.finish()


def test_a_kernel_that_outlasts_the_window_holds_up_the_answer_for_5_s_at_most(threads):
    gputop = start(threads, "200ms")
    wait_for_window(gputop)
    began = time.monotonic()
    threads.order("spin 9")
    error = result(gputop)["error"]
    print(f"answered after {time.monotonic() - began:.2f} s:", error)
    assert (error["code"], "still running" in error["lasting_cost"]) == ("kernels_unfinished", True)
    assert time.monotonic() - began < 7
    error = result(start(threads, "100ms"))["error"]
    assert error["code"] == "gpu_stuck"
    threads.finish()


def test_a_job_that_waits_on_a_long_kernel_is_shown_with_its_stack(jobs):
    job = jobs["eager#3"]
    job.send("stall 7")
    time.sleep(1)
    checks = {check["name"]: check for check in gputop_json("doctor", job.pid)["checks"]}
    began = time.monotonic()
    error = result(start(job, "500ms"))["error"]
    print(f"answered after {time.monotonic() - began:.2f} s:", error, checks)
    assert time.monotonic() - began < 4
    assert job.answer() == "done"
    assert error["code"] == checks["activity"]["error"]["code"] == "gpu_stuck"
    assert any("synchronize" in line for line in error["processes"][0]["python_stack"])
    job.order("resume")
    assert result(start(job, "100ms"))["report"]["kernel_count"] > 0
    job.finish()


def test_a_torch_profiler_that_first_starts_in_the_window_is_given_way_to(jobs):
    job = jobs["eager#2"]
    job.order("resume")
    gputop = start(job, "30s")
    wait_for_window(gputop)
    assert int(job.order("profile 0.05").split()[1]) > 0
    assert "gave way" in result(gputop)["report"]["warnings"][0]
    assert int(job.order("profile 0.05").split()[1]) > 0
    job.finish()


@pytest.mark.parametrize("name", ["eager", "small-graph", "jax"])
def test_every_kernel_has_its_launch(jobs, name):
    job = jobs[name]
    job.order("resume")  # so that these end in the middle of calls
    for _ in range(6):
        assert trace_of(job, seconds=0.03, calls=True).info.warnings == ()
    job.order("pause")
    gputop = start(job, "700ms", "--api")
    wait_for_window(gputop)
    job.order("steps 20")
    capture = result(gputop)
    print(capture["report"]["api_calls"])
    calls = {event["args"]["correlation"]: event for event in events(capture, "cuda_driver")}
    kernels = events(capture, "kernel")
    assert len(calls) == len(events(capture, "cuda_driver"))
    assert len(kernels) == 1200 or name == "jax"
    for kernel in kernels:
        call = calls[kernel["args"]["correlation"]]
        assert "Launch" in call["name"]
        assert call["ts"] < kernel["ts"] + 20  # the two clocks agree to a few microseconds
    assert any("Synchronize" in call["name"] for call in calls.values()) or name == "jax"


def test_live_kernels_agree_with_a_capture_and_leave_nothing(jobs):
    job = jobs["train"]
    job.order("resume")
    report = result(start(job, "1s"))["report"]
    command = ["gputop", "capture", str(job.pid), "--live", "--json", "-n", "5"]
    ran = subprocess.run(command, capture_output=True, text=True, check=True)
    live = json.loads(ran.stdout.splitlines()[-1])
    print(ran.stderr, live["kernels"][:2], report["kernels"][:2])
    top = report["kernels"][0]
    (same,) = (kernel for kernel in live["kernels"] if kernel["raw_name"] == top["raw_name"])
    assert same["mean_us"] == pytest.approx(top["mean_us"], rel=0.1)
    assert live["kernels_per_s"] == pytest.approx(report["kernel_count"], rel=0.15)
    assert "tracer was removed" in ran.stderr
    with Tmux("gputop", "-p", str(job.pid)) as tmux:
        tmux.wait_for(rf"▸ +{job.pid} ")
        tmux.press("l")
        tmux.wait_for("Attach to")
        tmux.press("y")
        print(tmux.wait_for("(?s)CALLS/S.*(nvjet|gemm)"))
    time.sleep(1)
    assert row(job)["cupti_attached"] is False
    job.finish()


@pytest.mark.parametrize(("name", "is_new"), [("fresh", True), ("updated", False)])
def test_only_instantiated_graphs_count_towards_the_leak(name, is_new):
    with paused_jobs(name) as started:
        job, graphs, counts = started[name], NewGraphNodeCounter(), []
        job.order("resume")
        for _ in range(3):
            graphs.add(trace_of(job, seconds=0.2).to_chunks())
            counts.append(graphs.nodes)
        print(counts)
        assert counts[-1] > 3000 if is_new else counts == [150] * 3
        job.finish()
