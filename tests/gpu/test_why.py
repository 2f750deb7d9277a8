"""`gputop why`, the alerts and the end of a process, with real kernels and real NCCL."""

import json
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.gpu.commands import gputop_json, serving
from tests.gpu.rig import JOBS, Job, late_rank_job


@contextmanager
def started(count=1):
    jobs = [Job("stalls") for _ in range(count)]
    try:
        assert [job.answer() for job in jobs] == ["ready"] * count
        yield jobs
    finally:
        for job in jobs:
            job.process.kill()
            job.process.wait()


@pytest.fixture(scope="class")
def job():
    with started() as (one,):
        yield one


@contextmanager
def snapshots():
    with subprocess.Popen(["gputop", "--json"], stdout=subprocess.PIPE) as stream:
        try:
            yield map(json.loads, stream.stdout)
        finally:
            stream.terminate()


def why(*arguments):
    began = time.monotonic()
    answer = gputop_json("why", *arguments)
    print(f"{time.monotonic() - began:.1f} s: {answer.get('message') or answer}")
    return answer


def line_of(script, mark):
    lines = (JOBS / script).read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith(f"  # {mark}"))


def alerts_of(snapshot):
    return [alert["kind"] for alert in snapshot["gpus"][0]["alerts"]]


class TestOneJob:
    @pytest.mark.parametrize("load", ["spin-one", "spin-some", "spin-all"])
    def test_a_kernel_that_spins_is_a_hang(self, job, load):
        job.send(f"{load} 9")
        time.sleep(1)
        answer = why(job.pid)
        assert job.answer() == "done"
        (group,) = answer["groups"]
        assert (answer["verdict"], group["gpu_state"]) == ("hung", "spinning")
        assert group["frames"][0]["line"] == line_of("stalls.py", "waits")

    def test_a_kernel_that_polls_the_host_might_be_moving_data(self, job):
        job.send("spin-on-host 4")
        time.sleep(1)
        answer = why(job.pid)
        assert job.answer() == "done"
        assert (answer["verdict"], answer["groups"][0]["gpu_state"]) == ("unknown", "polling")

    @pytest.mark.parametrize(
        "load",
        [
            *("long-narrow", "long-wide", "long-integer", "long-streaming"),
            *("matmul", "tiny", "tiny-graph", "copies"),
        ],
    )
    def test_a_busy_gpu_is_healthy(self, job, load):
        job.send(f"{load} 3.5")
        time.sleep(1)
        answer = why(job.pid)
        assert job.answer() == "done"
        assert (answer["verdict"], answer["groups"][0]["gpu_state"]) == ("healthy", "working")

    def test_a_shared_gpu_is_slow_and_names_the_other_process(self, job):
        with started() as (other,):
            other.order("matmul 0.1")  # no kernel runs while its first product loads cuBLAS
            for each in (job, other):
                each.send("matmul 6")
            time.sleep(1.5)
            answer = why(job.pid)
            assert (job.answer(), other.answer()) == ("done", "done")
        assert answer["verdict"] == "slow"
        assert f"is shared with process {other.pid}." in answer["message"]

    def test_a_job_that_awaits_orders_is_idle_and_is_found_unnamed(self, job):
        time.sleep(1.5)
        answer = why()
        assert (answer["verdict"], answer["groups"][0]["pids"]) == ("idle", [job.pid])

    def test_a_minute_of_spinning_raises_the_alert(self, job):
        with serving(), snapshots() as stream:
            for _ in range(9):
                job.send("spin-some 7.5")
            began = time.monotonic()
            alerted = next(
                s for s in stream if "hung" in alerts_of(s) or time.monotonic() > began + 66
            )
            answer = why(job.pid)
        assert [job.answer() for _ in range(9)] == ["done"] * 9
        assert [process["looks_hung"] for process in alerted["processes"]] == [True]
        assert (answer["verdict"], answer["still_s"] >= 60) == ("hung", True)

    def test_loading_weights_at_an_even_pace_is_no_leak(self, job):
        with snapshots() as stream:
            job.send("weights 45")
            rows = [row for _ in range(45) for row in next(stream)["processes"]]
        assert job.answer() == "done"
        assert rows[-1]["gpu_memory_bytes"] > rows[0]["gpu_memory_bytes"] + (10 << 30)
        assert {row["memory_full_in_s"] for row in rows} == {None}


def test_a_leak_is_forecast_and_explained_and_a_warm_up_is_not_a_leak():
    with serving(), started(2) as (leaking, training), snapshots() as stream:
        gpu = next(stream)["gpus"][0]
        free_gib = (gpu["memory_total_bytes"] - gpu["memory_used_bytes"]) / (1 << 30)
        training.order(f"hold {free_gib - 36}")
        training.send("varied 45")
        leaking.send(f"leak {400 << 20}")
        forecasts = []
        for snapshot in stream:
            rows = {row["pid"]: row["memory_full_in_s"] for row in snapshot["processes"]}
            assert rows[training.pid] is None
            if rows.get(leaking.pid) is not None:
                forecasts.append((snapshot["time"], rows[leaking.pid]))
                assert "memory_growing" in alerts_of(snapshot)
            if ends := [event for event in snapshot["events"] if event["kind"] == "process_ended"]:
                break
        answer = why(leaking.pid)
        print(subprocess.check_output(["gputop", "why", str(leaking.pid)], text=True))
        training.answer()
        training.finish()
        assert "Probably" not in why(training.pid)["message"]
    (end,) = ends
    at, forecast = forecasts[0]
    print(f"The first forecast was {forecast:.0f} s, and it ended {end['time'] - at:.0f} s later")
    assert forecast == pytest.approx(end["time"] - at, rel=0.3)
    assert (answer["verdict"], answer["ended"]["out_of_memory"]) == ("ended", "gpu")
    assert [each["pid"] for each in answer["ended"]["neighbours"]] == [training.pid]


def test_a_late_rank_of_real_nccl_is_named_by_its_stack_and_by_ras():
    with late_rank_job() as launcher:
        assert "stalled\n" in launcher.stdout
        time.sleep(1.5)
        answer = why(launcher.pid)
        print(subprocess.check_output(["gputop", "why", str(launcher.pid)], text=True))
    late, waiting = answer["groups"]
    assert (answer["verdict"], [each["rank"] for each in answer["culprits"]]) == ("hung", [1])
    assert (late["frames"][0]["line"], late["gpu_state"]) == (
        line_of("late_rank.py", "is late"),
        "idle",
    )
    assert waiting["frames"][0]["line"] == line_of("late_rank.py", "waits")
    assert "By NCCL's count, rank 1 has not joined all_reduce." in answer["message"]
