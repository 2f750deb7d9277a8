"""Real PyTorch on the CPU."""

import json
import os
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.fakes.machine import GPUTOP, wait_for
from tests.support.kineto_jobs import (
    LOOP,
    REQUESTS,
    Dyno,
    error_of,
    events_in,
    kineto_environment,
    needs_pytorch,
    problems,
    run_capture,
)

pytestmark = needs_pytorch


def under_run(machine, work):
    return machine.program([*GPUTOP, "run", "--kineto", "--", *LOOP, work])


def on_a_cluster(machine):
    (config := machine.folder / "kineto.conf").write_text("ON_DEMAND_CONFIG_UPDATE_INTERVAL_SECS=1")
    return machine.program([*LOOP, "train"], **kineto_environment(machine, KINETO_CONFIG=config))


def finish(job):
    job.process.communicate(timeout=30)
    assert job.process.returncode == 0


def test_a_loop_is_traced_by_duration_and_by_iterations(machine):
    job = under_run(machine, "train")
    result = machine.run("capture", job.pid, "-o", "timed.json.gz", "--stacks")
    assert result.returncode == 0, result.stderr
    stages = [
        "can crash",
        "waiting for the job's poll",
        "warming up",
        "recording for 500",
        "writing",
    ]
    positions = [result.stderr.index(stage) for stage in stages]
    assert positions == sorted(positions)
    assert "Operators" in result.stdout
    operators = events_in(machine.folder / "timed.json.gz", "cpu_op")
    assert "aten::addmm" in {operator["name"] for operator in operators}
    assert max(e["ts"] for e in operators) - min(e["ts"] for e in operators) < 510_000
    assert events_in(machine.folder / "timed.json.gz", "python_function")

    capture = run_capture(machine, job, "--iterations", 4, "--shapes", "--flops", "--modules")
    steps = [e for e in events_in(capture["file"], "user_annotation") if "step#" in e["name"]]
    shapes = [e["args"].get("Input Dims") for e in events_in(capture["file"], "cpu_op")]
    assert (capture["via"], len(steps) >= 4, [[32, 64]] in shapes) == ("kineto", True, True)
    assert machine.json("report", capture["file"])["operators"] == capture["report"]["operators"]
    (listed,) = machine.json("captures")["captures"]
    assert (listed["pid"], "torch_loop" in listed["command"]) == (job.pid, True)
    finish(job)


def test_ranks_begin_at_the_same_step_when_it_is_rounded_up(machine):
    jobs = [under_run(machine, "train") for _ in range(2)]
    pids = (job.pid for job in jobs)
    captures = machine.json("capture", *pids, "--iterations", 2, "--round-up", 50)["captures"]
    for capture, job in zip(captures, jobs, strict=True):
        names = (e["name"] for e in events_in(capture["file"], "user_annotation"))
        numbers = sorted(int(name[7:]) for name in names if name.startswith("number "))
        assert [number % 50 for number in numbers[:2]] == [1, 2]  # more, if it stops late
        finish(job)


def test_a_loop_in_its_own_profiler_is_named_and_then_waited_for(machine):
    dyno, job = Dyno(machine), on_a_cluster(machine)
    job.order("profile")
    assert error_of(machine, job, "--wait", "2.5s")["code"] == "kineto_own_profiler"
    reply = dyno.replay("gputrace")
    assert (reply["processesMatched"], reply["activityProfilersBusy"]) == ([], 1)
    assert problems(reply) == {job.pid: "kineto_own_profiler"}
    assert "torch.profiler.profile" in reply["gputop"]["problems"][0]["message"]

    gputop = machine.start("capture", job.pid, "-d", "100ms")
    assert any("holding the request" in line for line in gputop.stderr)
    job.order("unprofile")
    assert ("aten::" in gputop.communicate(timeout=60)[0], gputop.returncode) == (True, 0)
    assert dyno.replay("iterations")["processesMatched"] == [job.pid]
    assert events_in(wait_for(lambda: [*machine.folder.glob("steps_*.json")])[0], "cpu_op")
    assert [*machine.folder.glob("trace*")] == []
    finish(job)


def test_the_signs_of_failure_are_those_of_real_pytorch(machine):
    def without_steps():
        job = under_run(machine, "infer")
        codes = [error_of(machine, job, "--iterations", 1, "--wait", 2)["code"]]
        job.order("idle")
        tries = (error_of(machine, job)["code"] for _ in range(3))  # a busy host can miss the start
        return [
            *codes,
            next(c for c in tries if c not in ("kineto_ignored", "kineto_missed_start")),
        ]

    def interrupted():
        job = under_run(machine, "train")
        gputop = machine.start("capture", job.pid, "-d", "20s", "--json")
        assert any("recording" in line for line in gputop.stderr)
        time.sleep(1.2)  # for a poll that says busy
        job.order("profile")
        job.order("unprofile")
        (capture,) = json.loads(gputop.communicate(timeout=60)[0])["captures"]
        codes = [capture["error"]["code"]]
        job.order("idle")
        return [*codes, error_of(machine, job, "--iterations", 2, "--wait", 2)["code"]]

    with ThreadPoolExecutor() as pool:
        runs = [pool.submit(without_steps), pool.submit(interrupted)]
    assert runs[0].result() == ["kineto_not_stepping", "kineto_empty"]
    assert runs[1].result() == ["kineto_cancelled", "kineto_not_stepping"]


@pytest.mark.skipif("GPUTOP_TEST_DYNO" not in os.environ, reason="needs GPUTOP_TEST_DYNO")
def test_the_real_dyno(machine):
    dyno, job = Dyno(machine), on_a_cluster(machine)

    def run(name):
        words = [
            word.replace("FOLDER", str(machine.folder)) for word in REQUESTS[name]["arguments"]
        ]
        command = [os.environ["GPUTOP_TEST_DYNO"], "--port", str(dyno.port), *words]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    assert '"status":1' in run("status")
    assert "gputop" in run("version")
    assert '"status":false' in run("dcgm-pause")
    assert '"status":false' in run("dcgm-resume")
    for name in ("gputrace", "iterations"):
        announced = run(name).split()[-1]
        dyno.logged("has written its trace")
        assert events_in(announced, "cpu_op")
    job.order("profile")
    time.sleep(1.5)
    said = run("gputrace")
    assert ("kineto_own_profiler" in said, "will be written" in said) == (True, False)
    job.order("unprofile")
    finish(job)
