"""Faults planted in a real job of torchrun and Gloo on this host. They follow one another."""

import os
import signal
import subprocess
from contextlib import closing, suppress

import psutil
import pytest

from tests.fakes.machine import Machine, wait_for
from tests.support import planted_hangs as planted
from tests.support.kineto_jobs import needs_pytorch
from tests.support.planted_hangs import ask_until_still, line_of, place_of

pytestmark = [needs_pytorch, pytest.mark.xdist_group("torchrun"), pytest.mark.timeout(240)]
HOST = os.uname().nodename


@pytest.fixture(scope="module")
def job(built, tmp_path_factory):
    folder = tmp_path_factory.mktemp("torchrun")
    job = planted.PlantedJob(
        folder / "job", 3, lambda _, pid, name: os.kill(pid, signal.Signals[f"SIG{name}"])
    )
    with closing(Machine(built, folder)) as machine:
        flags = "--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=3"
        launcher = machine.start(
            *flags,
            planted.SCRIPT,
            job.folder,
            program=planted.TORCHRUN,
            env={"GLOO_SOCKET_IFNAME": "lo"},
            stderr=subprocess.DEVNULL,
        )
        job.machine, job.launcher = machine, launcher
        job.why = lambda: machine.json("why", launcher.pid)
        try:
            job.wait_until_running()
            yield job
        finally:
            for process in psutil.Process(launcher.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    process.kill()


def test_a_healthy_job_is_found_by_its_launcher_and_by_one_rank(job):
    planted.check_healthy(job, job.why)
    planted.check_healthy(job, lambda: job.machine.json("why", job.pid(2)))


def test_a_rank_that_lags_is_slow(job):
    with job.fault("lags", 1):
        # On busy cores every rank lags now and then, and none stands out.
        answer = wait_for(lambda: (each := job.why())["verdict"] != "healthy" and each, 90)
    assert (answer["verdict"], [each["rank"] for each in answer["culprits"]]) == ("slow", [1])


def test_a_rank_that_sleeps_in_its_loaders_worker(job):
    with job.fault("sleeps in a worker", 1):
        answer = ask_until_still(job.why)
        text = job.machine.run("why", job.pid(0)).stdout
    odd = planted.check_culprit(answer, job, 1, HOST, ("fetch_shard", line_of("sleeps")))
    assert (odd["waits_on"], odd["related"][0]["waits_on"]) == ("loader", "sleep")
    assert text.startswith("HUNG  3 ranks") and "time.sleep(600)  # sleeps" in text


def test_a_rank_whose_worker_has_died(job):
    with job.fault("loses its worker", 0):
        answer = ask_until_still(job.why)
    place = "read_prefetched", line_of("loses its worker")
    assert planted.check_culprit(answer, job, 0, HOST, place)["waits_on"] == "dead_worker"


def test_a_rank_that_deadlocks(job):
    planted.check_deadlock(job, job.why, 2, HOST)


def test_a_rank_that_is_stopped(job):
    planted.check_stopped(job, job.why, 1, HOST)


def test_a_rank_at_a_debuggers_prompt(job):
    with job.fault("prompts", 0):
        answer = ask_until_still(job.why)
    assert (answer["verdict"], answer["groups"][0]["waits_on"]) == ("hung", "debugger")
    assert answer["groups"][0]["frames"][0]["function"] == "inspect"


@pytest.mark.parametrize(
    ("fault", "verdict", "phase"),
    [
        ("saves", "healthy", "checkpoint"),
        ("saves slowly", "unknown", "checkpoint"),
        ("compiles", "healthy", "compilation"),
        ("evaluates", "slow", None),
        ("validates", "slow", "data_loading"),
    ],
)
def test_what_looks_like_a_hang_is_none(job, fault, verdict, phase):
    with job.fault(fault, 0):
        for _ in range(8):  # it first has to get there, through the compiler's imports
            answer = job.why()
            assert answer["verdict"] != "hung", answer["message"]
            if (answer["verdict"], answer["groups"][0]["phase"]) == (verdict, phase):
                break
    odd, rest = answer["groups"]
    assert (answer["verdict"], odd["phase"], odd["ranks"]) == (verdict, phase, [0])
    assert rest["call"] == "all_reduce"


def test_a_server_with_no_requests_is_idle(job):
    with job.fault("serves", 0):
        answer = ask_until_still(job.why)
    assert (answer["verdict"], answer["culprits"]) == ("idle", [])
    assert place_of(answer["groups"][0]) == ("await_request", line_of("serves"))


def test_a_rank_that_skips_a_collective_and_is_then_killed(job):
    planted.check_skipped_then_killed(job, job.why, 1, HOST)
