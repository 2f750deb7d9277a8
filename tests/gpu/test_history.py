"""History, slowdowns and unattended captures, on real jobs."""

import asyncio
import os
import subprocess
import time
from pathlib import Path

import pynvml
import pytest

from gputop.errors.failure import Failure
from gputop.model.capture import DEFAULT_WINDOW_NS, CaptureTarget, Recipe
from gputop.service.client import connect
from tests.gpu.commands import gputop_json
from tests.gpu.rig import JOBS, paused_jobs

UNATTENDED = Recipe(via="agent", whole_steps=True, must_detach=True)
DETACHES = 8


def capture_unattended(*jobs):
    async def run():
        async with connect(own=True) as client:
            requests = (
                client.capture([CaptureTarget(job.pid)], DEFAULT_WINDOW_NS, recipe=UNATTENDED)
                for job in jobs
            )
            found = await asyncio.gather(*requests)
        return [each[job.pid] for job, each in zip(jobs, found, strict=True)]

    return asyncio.run(run())


def attached_pids():
    return {each["pid"] for each in gputop_json("--once")["processes"] if each["cupti_attached"]}


def test_a_job_in_which_cupti_could_stay_is_left_alone():
    reasons = {
        "small-graph": "it uses CUDA graphs",
        "jax": "CUDA",
        "healthy": "it seldom waits for its GPU",
        "torch-threads": "several of its threads",
        "plain": "cannot be watched",
    }
    with paused_jobs(*reasons) as jobs:
        for job in jobs.values():
            job.order("resume")
        for name, outcome in zip(jobs, capture_unattended(*jobs.values()), strict=True):
            print(name, getattr(outcome, "message", "captured"))
            assert isinstance(outcome, Failure), name
            assert outcome.code in ("would_stay_attached", "graphs_old_cupti")
            assert reasons[name] in outcome.message
        assert not attached_pids()
        for job in jobs.values():
            job.finish()


@pytest.mark.timeout(240)
def test_cupti_is_detached_from_every_job_that_is_captured_unattended():
    names = (
        "slowing-inline",
        "slowing-workers",
        "slowing-workers#2",
        "slowing-light",
        "llama",
        "item",
    )
    with paused_jobs(*names) as jobs:
        for job in jobs.values():
            job.order("resume")
        for _ in range(DETACHES):
            for name, outcome in zip(jobs, capture_unattended(*jobs.values()), strict=True):
                assert not isinstance(outcome, Failure), (name, outcome)
                assert outcome.info.cupti_attached is False, (name, outcome.info.lasting_cost)
        assert {each.code for each in capture_unattended(*jobs.values())} == {"would_stay_attached"}
        assert not attached_pids()
        for job in jobs.values():
            job.finish()


def await_events(kind, count, seconds):
    deadline = time.monotonic() + seconds
    while True:
        events = gputop_json("history").get("events", [])
        if len(found := [event for event in events if event["kind"] == kind]) >= count:
            return found
        assert time.monotonic() < deadline, events
        time.sleep(2)


def line_of(text):
    return (JOBS / "slowing.py").read_text().split(text)[0].count("\n") + 1


def read_energy_j():
    pynvml.nvmlInit()
    return pynvml.nvmlDeviceGetTotalEnergyConsumption(pynvml.nvmlDeviceGetHandleByIndex(0)) / 1000


@pytest.mark.timeout(420)
def test_a_loader_that_turns_slow_is_found_with_nobody_at_the_keyboard(tmp_path, monkeypatch):
    monkeypatch.setenv("SLOW_MARK", str(mark := tmp_path / "slow"))
    subprocess.run(["gputop", "serve", "--detach", "--capture-on", "slowdown"], check=True)
    try:
        with (
            paused_jobs("slowing-inline") as plain,
            paused_jobs("slowing-light", prefix=("gputop", "run", "--")) as started,
        ):
            jobs = plain["slowing-inline"], started["slowing-light"]
            began, energy_j = time.time(), read_energy_j()
            for job in jobs:
                job.order("resume")
            await_events("capture", 2, 200)
            time.sleep(5)
            usual_s = [float(job.order("time")) for job in jobs]
            mark.touch()
            slowed_at = time.time()
            events = {event["pid"]: event for event in await_events("slowdown", 2, 140)}
            print(f"found after {time.time() - slowed_at:.0f} s")
            slow_s = [float(job.order("time")) for job in jobs]
            ended, energy_j = time.time(), read_energy_j() - energy_j
            print(subprocess.check_output(["gputop", "--once"], text=True), usual_s, slow_s)
            assert not attached_pids()
            for job in jobs:
                job.finish()
        await_events("process_ended", 2, 15)
    finally:
        subprocess.run(["gputop", "serve", "--stop"], check=True)
        for command in (["history", "--since", "7m"], ["usage", "--by", "job"]):
            print(subprocess.check_output(["gputop", *command], text=True))
        if kept := os.environ.get("GPUTOP_TEST_KEEP_STATE"):
            subprocess.run(["cp", "-r", os.environ["GPUTOP_STATE_DIR"], kept], check=True)

    for job, before_s, after_s in zip(jobs, usual_s, slow_s, strict=True):
        event = events[job.pid]
        assert event["time"] == pytest.approx(slowed_at, abs=15)
        assert all(Path(event["slowdown"][key]).exists() for key in ("before_file", "after_file"))
        if job is jobs[0]:
            steps = [event["diff"]["step"][side]["mean_us"] / 1e6 for side in ("before", "after")]
            assert steps == pytest.approx([before_s, after_s], rel=0.15)
    inline, light = (events[job.pid]["slowdown"] for job in jobs)
    assert (inline["where"]["function"], inline["where"]["line"]) == (
        "fetch_shard",
        line_of("time.sleep(SLOW_S"),
    )
    assert light["figure"] == "step_ms"
    assert (light["before"], light["after"]) == pytest.approx((400, 700), rel=0.1)
    assert light["where"]["file"].endswith("slowing.py")
    assert gputop_json("why", jobs[0].pid)["verdict"] == "ended"
    (gpu,) = gputop_json("usage", "--by", "gpu", "--since", began, "--until", ended)["rows"]
    print("kWh:", gpu["energy_kwh"], "by the driver's counter:", energy_j / 3.6e6)
    assert gpu["energy_kwh"] == pytest.approx(energy_j / 3.6e6, rel=0.03)
    assert gpu["gpu_hours"] == pytest.approx((ended - began) / 3600, rel=0.01)
