"""`gputop capture` on real jobs: exact counts, refusals, and no harm."""

import gzip
import json
import signal
import time
from pathlib import Path

import pytest

from tests.gpu.commands import result, start, wait_for_window

JOBS = ("plain", "eager", "small-graph", "queued-graph", "rebuild", "train")


@pytest.mark.parametrize(("name", "in_a_step"), [("plain", 3), ("eager", 60), ("small-graph", 60)])
def test_the_count_is_exact(jobs, name, in_a_step):
    for steps in (500, 7):
        gputop = start(jobs[name], "1500ms")
        wait_for_window(gputop)
        jobs[name].order(f"steps {steps}")
        capture = result(gputop)
        report = capture["report"]
        print(name, steps, report["kernel_count"], report["step"], report["findings"])
        assert report["kernel_count"] == steps * in_a_step
        assert report["warnings"] == []
    if name == "small-graph":
        assert [(g["launches"], len(g["nodes"])) for g in report["graphs"]] == [(7, 60)]
    if name == "plain":
        assert (report["copy_count"], report["memset_count"]) == (7, 7)
        events = json.loads(gzip.decompress(Path(capture["file"]).read_bytes()))["traceEvents"]
        args = {event["name"]: event["args"] for event in events}
        diffuse = args["void heat::diffuse<float>(float const*, float*)"]
        assert (diffuse["grid"], diffuse["block"]) == ([4096, 64, 1], [256, 1, 1])
        assert diffuse["stream"] != args["count_step"]["stream"]
        assert args["Memset"]["bytes"] == 4 << 26
        assert args["Memcpy DtoH (Device -> Pageable)"]["bytes"] == 8


def test_an_idle_job_gets_a_reason(jobs):
    assert result(start(jobs["plain"], "100ms"))["error"]["code"] == "no_kernels"


def test_a_job_that_was_suspended_once_can_be_attached_to(jobs):
    job = jobs["train"]
    job.process.send_signal(signal.SIGSTOP)
    time.sleep(0.2)
    assert result(start(job, "100ms"))["error"]["code"] == "process_stopped"
    job.process.send_signal(signal.SIGCONT)
    job.order("resume")
    assert result(start(job, "300ms"))["report"]["kernel_count"] > 0
    job.order("pause")


def test_a_job_that_is_building_graphs(jobs):
    job = jobs["rebuild"]
    job.order("resume")
    for _ in range(3):
        assert result(start(job, "600ms"))["report"]["graphs"]
    job.finish()


@pytest.mark.parametrize(("name", "window"), [("small-graph", "100ms"), ("queued-graph", "1s")])
def test_later_launches_of_a_graph_do_not_stretch_its_nodes(jobs, name, window):
    jobs[name].order("resume")
    for _ in range(4):
        report = result(start(jobs[name], window))["report"]
        print(name, report["kernel_count"], report["unfinished_count"], report["devices"])
        assert report["kernel_time_us"] < 1.02 * report["devices"][0]["busy_us"]
    jobs[name].order("pause")


def test_a_graph_job_survives_gputop_being_killed(jobs):
    job = jobs["small-graph"]
    job.order("resume")
    for _ in range(3):
        gputop = start(job, "30s")
        wait_for_window(gputop)
        gputop.kill()
        gputop.communicate()
        report = result(start(job, "200ms"))["report"]
        assert report["kernel_count"] > 0
        assert report["dropped_count"] == 0


@pytest.mark.parametrize("name", ["plain", "small-graph", "queued-graph", "train"])
def test_a_job_that_exits_in_the_window_exits_cleanly(jobs, name):
    jobs[name].order("resume")
    gputop = start(jobs[name], "30s")
    wait_for_window(gputop)
    time.sleep(0.3)
    jobs[name].finish()
    assert "ended" in result(gputop)["report"]["warnings"][0]


def test_torch_profiler_works_afterwards_and_is_left_alone_while_it_records(jobs):
    job = jobs["eager"]
    job.order("resume")
    assert result(start(job, "100ms"))["report"]["kernel_count"] > 0
    assert int(job.order("profile 0.05").split()[1]) > 0
    job.order("pause")
    job.order("profiler on")
    job.order("steps 10")
    assert result(start(job, "100ms"))["error"]["code"] == "profiler_busy"
    job.order("steps 10")
    assert int(job.order("profiler count")) == 20 * 60
    job.finish()
