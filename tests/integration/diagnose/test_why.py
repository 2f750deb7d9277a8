"""`gputop why` on real processes, with stand-in GPUs."""

import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from gputop.diagnose.evidence import members, rank
from gputop.diagnose.evidence.host import gather_evidence
from gputop.diagnose.verdict.ranks import Status, find_status
from gputop.linux import procfs, threads
from gputop.model.snapshot import Process, Snapshot
from gputop.profiler.host import py_spy
from gputop.stacks.waits import select_own_frames
from tests.fakes.machine import GPUTOP, wait_for
from tests.support import containers

# It names a thread as Gloo or CUDA does, and waits where its last argument says.
SCRIPT = """\
import ctypes, os, sys, threading, time
def name_thread():
    ctypes.CDLL(None).prctl(15, os.environb.get(b"THREAD", b"gloo_tcp_loop"))
    named.set()
    time.sleep(600)
def fetch_shard():
    print(flush=True) or time.sleep(600 or "hf_abcdefghijklmnopqrstuvwxyzABCDEFGH")  # \x1b[31m
def step():
    print(flush=True)
    while True: pass
def take_ram():
    print(flush=True) or input() + "x" * (256 << 20)
named = threading.Event()
threading.Thread(target=name_thread, daemon=True).start()
named.wait()
globals()[sys.argv[-1]]()
"""


def wait_until_settled(pid):
    """A job says that it is ready just before it waits, and that last stretch is progress."""
    readings = [None]

    def is_still():
        readings.append(threads.read_threads(pid))
        is_asleep = all(thread.state == "S" for thread in readings[-1].values())
        return is_asleep and readings[-1] == readings[-2]

    wait_for(is_still)


def start(machine, function="fetch_shard", prefix=(), python=sys.executable, **variables):
    if not (script := machine.folder / "train.py").exists():
        script.write_text(SCRIPT)
    environment = {name: str(value) for name, value in variables.items()}
    job = machine.start(
        script, function, program=[*prefix, python], env=environment, stdin=subprocess.PIPE
    )
    job.stdout.readline()
    if function != "step":
        wait_until_settled(job.pid)
    return job


def hung_pair(machine, **options):
    """Rank 0 waits for a GPU that spins. Rank 1 is stopped, so the verdict needs no wait."""
    job = {"WORLD_SIZE": 2, "MASTER_PORT": 1, "THREAD": "cuda-EvtHandlr"}
    pair = [
        start(machine, f, RANK=n, **job, **options) for n, f in enumerate(("step", "fetch_shard"))
    ]
    for number, each in enumerate(pair):
        machine.list_process(each.pid, gpu=number)
    psutil.Process(pair[1].pid).suspend()
    return pair


def test_with_no_arguments_it_finds_the_ranks_and_leaves_them_as_they_were(machine):
    _, late = pair = hung_pair(machine)
    result = machine.run("why")
    assert result.stdout.startswith("HUNG  2 ranks")
    assert "Rank 1 is in fetch_shard (train.py:7), stopped by a signal." in " ".join(
        result.stdout.split()
    )
    assert "hf_abc" not in result.stdout and "\x1b" not in result.stdout
    assert [procfs.read_stat(job.pid).state for job in pair] == ["R", "T"]
    answer = machine.json("why", late.pid)
    assert answer["culprits"] == [
        {"host": os.uname().nodename, "pid": late.pid, "rank": 1, "gpu": 1}
    ]
    assert (
        answer["groups"][0]["frames"][0].items() >= {"function": "fetch_shard", "line": 7}.items()
    )
    assert not any(
        "gputop" in name.decode() for job in pair for name in procfs.read_thread_names(job.pid)
    )


@pytest.mark.parametrize("python", os.environ.get("GPUTOP_TEST_PYTHONS", "").split(":")[1:5:3])
def test_other_releases_of_python(machine, python):
    (group,) = machine.json("why", start(machine, python=python).pid)["groups"]
    assert (group["waits_on"], group["frames"][0]["line"]) == ("sleep", 7)


LOOPS = """\
import threading, time
from concurrent.futures import ThreadPoolExecutor
def takes_turns():
    for _ in range(9999):
        time.sleep(0.2)
def polls():
    while True:
        for _ in ():
            pass
        time.sleep(0.2)
def calls_a_service():
    with ThreadPoolExecutor(1) as pool:
        for _ in range(9999):
            pool.submit(time.sleep, 0.2).result()
def blocks():
    time.sleep(600)
def joins():
    (thread := threading.Thread(target=blocks)).start()
    thread.join()
def watches():
    threading.Thread(target=deadlocks).start()
    polls()
def deadlocks():
    with (lock := threading.Lock()):
        lock.acquire()
print(flush=True)
"""


@pytest.mark.parametrize(
    ("function", "moves", "place"),
    [
        ("takes_turns", True, "takes_turns"),
        ("calls_a_service", True, "calls_a_service"),
        ("polls", False, "polls"),
        ("joins", False, "blocks"),
        ("watches", False, "deadlocks"),
    ],
)
def test_which_thread_tells_and_whether_its_waking_is_progress(machine, function, moves, place):
    (machine.folder / "train.py").write_text(f"{LOOPS}{function}()")
    job = start(machine)
    (seen,) = gather_evidence([job.pid], None, False, Snapshot(time=0, host="")).ranks
    assert select_own_frames(seen.thread.frames)[0].function == place
    assert (find_status(seen) is Status.MOVING) == moves


def read_state_and_tracer(pid):
    status = procfs.read_status(pid)
    return status["State"][0], status["TracerPid"]


def test_the_job_is_never_traced_even_if_gputop_is_killed(machine):
    job = start(machine, "step")
    # Holds py-spy back until gputop is dead, so that all of its reading is watched.
    gate = machine.folder / "gate"
    os.mkfifo(gate)
    held = machine.folder / "py-spy"
    held.write_text(f'#!/bin/sh\nread go < {gate}\nexec {py_spy.find_py_spy()} "$@"\n')
    held.chmod(0o755)
    machine.environment["PATH"] = f"{machine.folder}:{os.environ['PATH']}"
    asker = machine.start("why", job.pid)
    with gate.open("w"):
        (reader,) = psutil.Process(asker.pid).children()
        asker.kill()
        asker.wait()
        seen = {read_state_and_tracer(job.pid)}
    while (stat := procfs.read_stat(reader.pid)) and stat.state != "Z":
        seen.add(read_state_and_tracer(job.pid))
    assert seen == {("R", "0")}


def test_without_the_right_to_read_stacks_it_gives_the_rest_and_the_fix(open_machine):
    _, late = hung_pair(open_machine)
    asker = [*containers.as_user(containers.USER, reading_all=True), *GPUTOP]
    answer = open_machine.json("why", late.pid, program=asker)
    assert (answer["verdict"], answer["groups"][0]["frames"]) == ("hung", [])
    assert answer["notes"][0].endswith(f"gputop why {late.pid}") and "sudo " in answer["notes"][0]


def test_a_job_in_a_container_is_read_from_the_host(open_machine):
    job = start(open_machine, prefix=containers.in_container())
    (group,) = open_machine.json("why", containers.inner_pid(job.pid))["groups"]
    assert (group["waits_on"], group["frames"][0]["function"]) == ("sleep", "fetch_shard")


def test_a_native_job_on_a_working_gpu_is_healthy_and_on_an_idle_one_idle(machine):
    job = machine.job()
    assert machine.json("why", job.pid)["verdict"] == "healthy"
    machine.set("utilization", 0, gpu=1)
    machine.set("activity", 0, gpu=1)
    answer = machine.json("why", job.pid)
    assert (answer["verdict"], answer["notes"]) == ("idle", [])


def test_jobs_of_one_shell_are_apart_and_a_wrapper_is_no_rank(machine):
    wrapper = "sh", "-c", '"$@"; exit', "sh"
    alone = [start(machine, prefix=wrapper) for _ in range(2)]
    python_wrapper = sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"
    ranked = [start(machine, prefix=python_wrapper, RANK=n, WORLD_SIZE=2) for n in range(2)]
    inner = [containers.inner_pid(job.pid) for job in (*alone, *ranked)]
    try:
        jobs = machine.json("why", *(job.pid for job in alone), ranked[0].pid)["jobs"]
    finally:
        for pid in inner:
            psutil.Process(pid).kill()
    found = sorted(sorted(pid for group in job["groups"] for pid in group["pids"]) for job in jobs)
    assert found == sorted([inner[:1], inner[1:2], sorted(inner[2:])])


def test_a_process_whose_memory_cannot_be_read_does_not_hold_up_the_answer(machine, monkeypatch):
    job, (blocked, release) = start(machine), os.pipe()
    monkeypatch.setattr(members, "_read_from_memory", lambda _: os.read(blocked, 1))
    monkeypatch.setattr(rank, "_sample_stacks", lambda _: os.read(blocked, 1))
    monkeypatch.setattr(members, "_READ_TIMEOUT_S", 0.05)
    monkeypatch.setattr(rank, "_STACKS_TIMEOUT_S", 0.05)
    known = {"start_ticks": procfs.read_stat(job.pid).start_ticks, "rank": 3, "world_size": 4}
    snapshot = Snapshot(time=0, host="", processes=(Process(job.pid, rank_group="g", **known),))
    (seen,) = gather_evidence([job.pid], None, False, snapshot).ranks
    os.close(release)
    assert (seen.rank, "stuck in the kernel" in seen.note) == (3, True)


@pytest.mark.skipif(
    not Path("/proc/self/sched").exists(), reason="needs the scheduler's statistics"
)
def test_a_threads_sleep_is_no_longer_than_its_life_and_grows(machine):
    job = start(machine)
    first = wait_for(lambda: threads.read_asleep_s(job.pid, job.pid))
    wait_for(lambda: threads.read_asleep_s(job.pid, job.pid) > first + 0.1)
    assert threads.read_asleep_s(job.pid, job.pid) <= procfs.process_age_s(
        procfs.read_stat(job.pid)
    )
    assert threads.read_asleep_s(start(machine, "step").pid, 1 << 30) is None


def until_ended(stream):
    events = (event for line in stream.stdout for event in json.loads(line)["events"])
    return next(event for event in events if event["kind"] == "process_ended")


def until_shown(stream, gib):
    for line in stream.stdout:
        if gib << 30 in [row["gpu_memory_bytes"] for row in json.loads(line)["processes"]]:
            return


def test_a_job_that_filled_its_gpu_is_explained_afterwards(machine):
    job, neighbour = machine.job(), machine.job()
    machine.serve()
    stream = machine.start("--json", "--interval", "0.1")
    total = json.loads(stream.stdout.readline())["gpus"][1]["memory_total_bytes"] >> 30
    for held in (total - 30, total - 5):
        machine.set("used_gib", held + 3, gpu=1)
        machine.list_process(job.pid, memory=held << 30)
        until_shown(stream, held)
    job.process.kill()
    job.process.wait()
    assert until_ended(stream)["process"]["peak_gpu_memory_bytes"] == (total - 5) << 30
    text = " ".join(machine.run("why", job.pid).stdout.split())
    for words in (
        "ENDED",
        "Probably out of memory",
        "GPU memory",
        f"Also on that GPU: {neighbour.pid}",
    ):
        assert words in text


@pytest.fixture
def memory_cgroup():
    own = Path("/proc/self/cgroup").read_text().partition(":memory:")[2].partition("\n")[0]
    folder = Path(f"/sys/fs/cgroup/memory{own}/gputop-test-{os.urandom(4).hex()}")
    if not own or not os.access(folder.parent, os.W_OK):
        pytest.skip("needs a memory cgroup of version 1 that may be written to")
    folder.mkdir()
    (folder / "memory.limit_in_bytes").write_text(str(32 << 20))
    (folder / "memory.swappiness").write_text("0")
    yield folder
    folder.rmdir()


def test_a_kill_by_a_real_cgroup_is_explained_afterwards(memory_cgroup, machine):
    enter = "sh", "-c", f'echo $$ >{memory_cgroup}/cgroup.procs; exec "$@"', "sh"
    job = start(machine, "take_ram", enter, THREAD="cuda-EvtHandlr")
    machine.list_process(job.pid)
    machine.serve()
    stream = machine.start("--json", "--interval", "0.1")
    until_shown(stream, 3)
    job.communicate("\n")
    assert until_ended(stream)["process"]["out_of_memory"] == "host"
    assert "the kernel killed a process for RAM" in machine.json("why", job.pid)["message"]


def test_bad_input_and_no_job(machine):
    assert machine.json("why", 999_999_999, status=1)["error"]["code"] == "end_not_seen"
    for wrong in (["train.py"], ["0"], ["--job", "1", "--host", "a"], range(1, 300)):
        assert machine.json("why", *wrong, status=2)["error"]["code"] == "wrong_usage"
