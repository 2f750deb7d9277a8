"""No default route sends a request to a PyTorch that its own trace could crash."""

import json
import os
import time

import pytest

from gputop.errors.warnings import KINETO_PROFILER_RISK, KINETO_STOP_RISK
from gputop.linux import pytorch
from tests.support.kineto_jobs import (
    Dyno,
    error_of,
    events_in,
    make_fake_pytorch,
    problems,
    run_capture,
    start_fake_kineto,
    start_fake_kineto_on_gpu,
    wait_for_polls,
)


def test_a_pytorch_that_was_upgraded_under_its_job_is_of_unknown_version(machine):
    job, library = start_fake_kineto(machine), make_fake_pytorch(machine, "2.14.1")
    assert pytorch.read_version(job.pid) == "2.14.1"
    os.utime(library, (0, 0))
    (library.parents[1] / "version.py").write_text("__version__ = '2.15.0'")
    os.utime(library.parents[1] / "version.py", (time.time() + 1,) * 2)
    assert pytorch.read_version(job.pid) is None
    library.unlink()
    library.write_text("another release")
    assert pytorch.read_version(job.pid) is None


@pytest.mark.parametrize("version", ["2.13.0+cu130", None])
def test_an_old_or_unknown_pytorch_goes_by_the_agent(machine, version):
    dyno, job = Dyno(machine), wait_for_polls(start_fake_kineto_on_gpu(machine, version))
    capture = run_capture(machine, job, "-d", "100ms")
    assert (capture["via"], capture["report"]["kernel_count"] > 0) == ("agent", True)
    refusal = error_of(machine, job, "--iterations", 2, "--shapes")
    assert refusal["code"] == "no_iterations"  # from the agent, since the stand-in has no operators
    checks = {check["name"]: check for check in machine.json("doctor", job.pid)["checks"]}
    assert "The agent traces it" in checks["process"]["message"]

    reply = dyno.replay("gputrace")
    assert reply["processesMatched"] == [job.pid]
    assert "with their lines" in reply["gputop"]["warning"]
    dyno.logged("has written its trace")
    assert events_in(machine.folder / f"trace_{job.pid}.json", "kernel")
    assert problems(dyno.trace("PROFILE_MEMORY=true")) == {job.pid: "kineto_unsafe_stop"}
    config = f"ACTIVITIES_LOG_FILE={machine.folder}/s.json\nPROFILE_WITH_STACK=true"
    assert problems(dyno.trace(config)) == {}
    dyno.logged("has written its trace")
    assert events_in(machine.folder / f"s_{job.pid}.json", "kernel")[0]["args"]["gputop stack"]
    assert wait_for_polls(job).order("configs") == 0


def test_the_agent_keeps_dynos_start_time_and_refuses_what_it_cannot_do(machine):
    dyno, job = Dyno(machine), wait_for_polls(start_fake_kineto_on_gpu(machine, "2.11.0"))
    name = f"ACTIVITIES_LOG_FILE={machine.folder}/t.json\n"
    assert problems(dyno.trace(name + "ACTIVITIES_DURATION_SECS=61")) == {job.pid: "bad_request"}
    start_ms = round(time.time() * 1000) + 2500
    dyno.trace(name + f"PROFILE_START_TIME={start_ms}\nACTIVITIES_DURATION_MSECS=100")
    dyno.logged("has written its trace")
    trace = json.loads((machine.folder / f"t_{job.pid}.json").read_text())
    assert trace["gputop"]["capture"]["start_ns"] // 10**6 >= start_ms - 1


def test_without_a_gpu_it_is_refused_everywhere_unless_insisted_on(machine):
    dyno, job = Dyno(machine), wait_for_polls(start_fake_kineto(machine, version="2.11.0"))
    assert error_of(machine, job)["code"] == "kineto_unsafe_stop"
    assert problems(dyno.trace()) == {job.pid: "kineto_unsafe_stop"}
    checks = machine.json("doctor", job.pid, status=1)["checks"]
    assert [c["error"]["code"] for c in checks if c["status"] == "failed"] == ["kineto_unsafe_stop"]
    assert wait_for_polls(job).order("configs") == 0

    result = machine.run("capture", job.pid, "--via", "kineto", "--iterations", 1, "--json")
    assert KINETO_STOP_RISK in result.stderr.splitlines()[0]
    (capture,) = json.loads(result.stdout)["captures"]
    assert {KINETO_STOP_RISK, KINETO_PROFILER_RISK} <= set(capture["report"]["warnings"])


def test_a_new_pytorch_traces_itself_and_takes_the_agent_on_request(machine):
    job = start_fake_kineto_on_gpu(machine, "2.14.1")
    (row,) = machine.json("--once", "-p", job.pid)["processes"]
    assert (row["kineto"], row["pytorch_version"]) == (True, "2.14.1")
    assert run_capture(machine, job, "-d", "50ms")["via"] == "kineto"
    assert run_capture(machine, job, "-d", "50ms", "--via", "agent")["via"] == "agent"
    assert machine.json("capture", job.pid, "--live", "-n", 1)["kernels"]
