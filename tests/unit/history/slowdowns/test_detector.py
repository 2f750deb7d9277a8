"""Slowdowns in simulated jobs. benchmarks/slowdowns.py has the rates over many days."""

import socket
import subprocess
import sys

import pytest
from msgspec.structs import replace

from gputop.history.slowdowns.detector import SlowdownDetector
from gputop.history.slowdowns.level import Turn
from gputop.history.slowdowns.servers import is_server
from gputop.model.gpu import Gpu
from gputop.model.snapshot import Process, Snapshot
from tests.support.simulated_speeds import VISIBLE, Planted, Routine, SimulatedJob


def turns_of(snapshots):
    detector = SlowdownDetector()
    return [(each.time, found) for each in snapshots for found in detector.add(each)]


@pytest.mark.parametrize("kind", VISIBLE)
@pytest.mark.parametrize("step_s", [0.4, 8])
def test_a_fifth_slower_is_found_once_within_two_minutes(kind, step_s):
    job = SimulatedJob(step_s=step_s, planted=[Planted(kind, 600, 9999, 1.2)])
    ((at, began),) = job.find_slowdowns(2400)
    assert 600 < at <= 720 and began == pytest.approx(600, abs=20)


def test_longer_kernels_show_only_in_the_step_time():
    planted = [Planted("longer kernels", 600, 9999, 1.7)]
    assert not SimulatedJob(planted=planted).find_slowdowns(1200)
    job = SimulatedJob(step_s=0.41, noise=0, drift=0, has_step_time=True, planted=planted)
    assert turns_of(job.snapshots(1200))[-1][1].evidence == "steps went from 410 ms to 697 ms"


def test_it_says_which_figure_fell():
    for kind, text in (
        ("loader", "SM activity fell from 80% to 40%"),
        ("throttling", "the SM clock fell from 1980 to 990 MHz"),
    ):
        job = SimulatedJob(noise=0, drift=0, planted=[Planted(kind, 600, 999, 2)])
        found = turns_of(job.snapshots(900))[-1][1]
        assert (found.evidence, found.slowdown.fall_pct) == (text, pytest.approx(50, abs=1))


def test_a_job_settles_falls_recovers_and_can_fall_again():
    job = SimulatedJob(planted=[Planted("loader", 600, 600, 1.5), Planted("loader", 3000, 999, 2)])
    turns = [
        (f.turn, f.time) for _, f in turns_of(job.snapshots(3300)) if f.turn is not Turn.SETTLED
    ]
    times = (pytest.approx(at, abs=30) for at in (600, 1200, 3000))
    assert turns == list(zip((Turn.FELL, Turn.RECOVERED, Turn.FELL), times, strict=True))


def test_after_an_hour_a_further_fall_is_found():
    planted = [Planted("loader", 600, 5000, 1.5), Planted("loader", 5600, 999, 3)]
    assert len(SimulatedJob(planted=planted).find_slowdowns(6000)) == 2


@pytest.mark.parametrize("interval_s", [5, 30])
def test_a_longer_interval_finds_it_too(interval_s):
    job = SimulatedJob(planted=[Planted("loader", 900, 9999, 1.5)])
    turns = turns_of(each for each in job.snapshots(1500) if each.time % interval_s == 0)
    assert [at <= 1020 for at, found in turns if found.turn is Turn.FELL] == [True]


@pytest.mark.parametrize(
    "job",
    [
        SimulatedJob(start_up=((30, 0), (100, 1.25), (60, 0.3), (90, 1.2))),
        SimulatedJob(routines=(Routine(900, 20, 0), Routine(1500, 400, 0.02))),
        SimulatedJob(routines=(Routine(600, 80, 0.5),)),
        SimulatedJob(routines=(Routine(1200, 300, 1.2),)),
        SimulatedJob(routines=(Routine(900, 400, 0.5),), has_step_time=True),
        SimulatedJob(step_s=20, noise=0.12),
    ],
    ids=["start-up", "checkpoints", "evaluation", "busy evaluation", "timed", "long steps"],
)
def test_what_is_no_slowdown(job):
    assert job.find_slowdowns(7200) == []


def test_a_long_evaluation_is_logged_only_the_first_time_and_hides_no_slowdown():
    job = SimulatedJob(
        routines=(Routine(1500, 300, 0.6),), planted=[Planted("loader", 7800, 999, 1.67)]
    )
    assert [round(began, -2) for _, began in job.find_slowdowns(8400)] == [1600, 7800]


def count_falls(load, seconds):
    """Return when a job whose load is this function of the time is found to have fallen."""

    def snapshot(second):
        gpu = Gpu(0, utilization_pct=round(90 * load(second)))
        return Snapshot(
            time=second, host="", gpus=(gpu,), processes=(Process(7, 0, gpu_memory_bytes=1),)
        )

    return [at for at, f in turns_of(map(snapshot, range(seconds))) if f.turn is Turn.FELL]


@pytest.mark.parametrize(("stall_s", "every_s"), [(20, 60), (40, 60), (10, 45), (25, 90)])
def test_stalls_that_begin_to_recur_are_a_slowdown(stall_s, every_s):
    (at,) = count_falls(lambda t: t < 1800 or t % every_s >= stall_s, 3600)
    assert 1800 < at < 2500


@pytest.mark.parametrize(("stall_s", "every_s"), [(15, 90), (20, 120)])
def test_a_job_with_short_epochs_is_judged_too(stall_s, every_s):
    (at,) = count_falls(lambda t: (t % every_s >= stall_s) * (0.7 if t > 1800 else 1), 3600)
    assert 1800 < at < 2500


def test_an_evaluation_with_two_phases_is_learned():
    assert (
        len(count_falls(lambda t: 0.4 if t % 1800 > 1620 else 0.7 if t % 1800 > 1440 else 1, 11000))
        == 1
    )


def test_a_collapse_soon_after_a_fall_is_logged_too():
    assert len(count_falls(lambda t: 1 if t < 900 else 0.8 if t < 1800 else 0.3, 6000)) == 2


def test_steps_that_take_thirty_times_as_long_are_no_pause():
    job = SimulatedJob(step_s=0.2, has_step_time=True, planted=[Planted("loader", 600, 999, 30)])
    assert len(job.find_slowdowns(900)) == 1


def test_a_restarted_job_is_learned_anew():
    job = SimulatedJob(planted=[Planted("loader", 600, 9999, 2)])
    restarted = (
        replace(each, processes=(replace(each.processes[0], start_ticks=int(each.time >= 600)),))
        for each in job.snapshots(1200)
    )
    assert {found.turn for _, found in turns_of(restarted)} == {Turn.SETTLED}


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("/opt/bin/python /opt/bin/vllm serve m", True),
        ("VLLM::EngineCore", True),
        ("python -m sglang.launch_server --tp 2", True),
        ("python server.py", True),
        ("/envs/vllm/bin/python train.py --use-vllm", False),
        ("python observe.py", False),
    ],
)
def test_a_server_by_its_name(command, expected):
    assert is_server([Process(5_000_000, command=command)], ()) == expected
    assert not is_server([Process(5_000_000, command=command, step_ms=400)], ())


def test_a_server_by_its_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for fds, expected in (([listener.fileno()], True), ([], False)):
            command = [sys.executable, "-Sc", "input()"]
            with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=fds) as child:
                assert is_server([Process(child.pid, start_ticks=1)], ()) == expected
                assert not is_server([Process(child.pid, start_ticks=1, rank_group="a")], ())
                child.kill()
