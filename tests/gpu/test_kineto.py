"""PyTorch's own tracing on a real GPU, and dyno's requests for an older PyTorch."""

import tempfile
import time
from types import SimpleNamespace

import pytest

from tests.fakes.machine import wait_for
from tests.gpu.commands import events, gputop_json, result, serving, start
from tests.gpu.rig import Tmux, paused_jobs, pytorch_traces_safely
from tests.support.kineto_jobs import Dyno, events_in

UNDER_RUN = ["gputop", "run", "--kineto", "--"]


@pytest.fixture(scope="module")
def through_kineto():
    if not pytorch_traces_safely():
        pytest.skip("needs PyTorch 2.14")
    with paused_jobs("train", "decode", prefix=UNDER_RUN) as jobs:
        yield jobs
        for job in jobs.values():
            job.finish()


def test_kernels_and_operators_arrive_within_five_seconds(through_kineto):
    job = through_kineto["train"]
    job.order("resume")
    (row,) = gputop_json("--once", "-p", job.pid)["processes"]
    began = time.monotonic()
    capture = result(start(job, "500ms"))
    seconds, report = time.monotonic() - began, capture["report"]
    print(f"{seconds:.2f} s, {report['kernel_count']} kernels, step {report['step']}")
    assert (row["kineto"], capture["via"], seconds < 5) == (True, "kineto", True)
    assert report["devices"][0]["span_us"] > 480_000
    assert report["devices"][0]["gpu"] == 0
    assert any(operator["launch_count"] for operator in report["operators"])

    (capture,) = gputop_json("capture", job.pid, "--iterations", 3, "--shapes", "--stacks")[
        "captures"
    ]
    steps = [e for e in events(capture, "user_annotation") if "step#" in e["name"]]
    assert (len(steps), bool(events(capture, "python_function"))) == (3, True)
    assert capture["report"]["kernel_count"]
    assert result(start(job, "200ms", "--via", "agent"))["report"]["kernel_count"]
    with Tmux("gputop", "-p", str(job.pid)) as tmux:
        tmux.wait_for(r"\[Kineto\]")
        tmux.press("c")
        tmux.wait_for("through PyTorch")
        tmux.press("y")
        tmux.wait_for(r"(?s) ops .*stream")
    job.order("pause")


def test_a_job_in_its_own_profiler_is_named_and_keeps_its_profile(through_kineto):
    job = through_kineto["train"]
    job.order("resume")
    job.order("profiler on")
    codes = [
        result(start(job, "200ms", *more))["error"]["code"]
        for more in (("--via", "kineto", "--wait", "2.5s"), ("--via", "agent"), ("--wait", "1s"))
    ]
    assert int(job.order("profiler count")) > 0
    print(codes)
    assert codes == ["kineto_own_profiler", "profiler_busy", "kineto_own_profiler"]
    insisted = result(start(job, "200ms", "--via", "kineto"))
    assert insisted.get("report", {}).get("kernel_count"), insisted
    job.order("pause")


def test_a_job_that_replays_graphs(through_kineto):
    job = through_kineto["decode"]
    job.order("resume")
    assert result(start(job, "200ms"))["report"]["kernel_count"] > 1000
    job.order("pause")


def test_dyno_gets_an_old_pytorchs_kernels_from_the_agent(tmp_path, monkeypatch):
    if pytorch_traces_safely():
        pytest.skip("needs PyTorch before 2.14")
    polls = tempfile.TemporaryDirectory()  # tmp_path is too long for a socket's address
    monkeypatch.setenv("KINETO_IPC_SOCKET_DIR", polls.name)
    dyno = Dyno(SimpleNamespace(folder=tmp_path), serve=False)
    with (
        polls,
        serving("--dyno-port", str(dyno.port)) as dyno.server,
        paused_jobs("eager", prefix=["env", "KINETO_USE_DAEMON=1"]) as jobs,
    ):
        job = jobs["eager"]
        job.order("resume")
        wait_for(lambda: dyno.replay("gputrace")["processesMatched"] == [job.pid])  # once it polls
        assert "has written its trace" in dyno.logged("dyno:")
        assert len(events_in(tmp_path / f"trace_{job.pid}.json", "kernel")) > 1000
        job.finish()
