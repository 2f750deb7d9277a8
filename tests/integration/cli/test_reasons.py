"""Failures that take a look around, from `capture` and from `doctor`."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gputop.errors.warnings import MAY_STAY_ATTACHED_NOTE
from gputop.linux.process import ProcessHandle
from tests.fakes.machine import GPUTOP, wait_for
from tests.fakes.machine import Job as StandIn

# A Python job whose GPU never answers. It names a thread as the driver would.
PYTHON_RANK = """
import ctypes, sys, threading, time
def wait_for_allreduce():
    ctypes.CDLL(None).prctl(15, b"cuda-EvtHandlr")
    print(flush=True)
    time.sleep(60)
threading.Thread(target=wait_for_allreduce).start()
"""


def error_of(machine, pid, *options):
    return machine.json("capture", pid, *options, status=1)["captures"][0]["error"]


def checks_of(machine, *pid, status=0, **options):
    checks = machine.json("doctor", *pid, status=status, **options)["checks"]
    return {check["name"]: check for check in checks}


def failed(machine, pid, **options):
    checks = checks_of(machine, pid, status=1, **options).values()
    return [check["error"]["code"] for check in checks if check["status"] == "failed"]


def untouched(job):
    return "gputop" not in Path(f"/proc/{job.pid}/maps").read_text().replace("gputop-test", "")


def test_a_launcher_offers_its_gpu_children(machine):
    environment = {"LD_LIBRARY_PATH": str(machine.built), "PATH": os.environ["PATH"]}
    launcher = StandIn(["sh", "-c", "sh -c './job; true'; true"], environment, cwd=machine.built)
    launcher.order("context")
    launcher.order("train")
    error = error_of(machine, launcher.pid)
    (child,) = error["processes"]
    assert (error["code"], child["command"]) == ("launcher", "./job")
    assert error["fix"].endswith(f"gputop capture {child['pid']}")
    assert failed(machine, launcher.pid) == ["launcher"]
    assert machine.run(*error["fix"].partition("gputop ")[2].split()).returncode == 0
    launcher.finish()


def test_a_hung_collective_shows_every_ranks_threads_and_stack(machine):
    job = machine.job()
    # py-spy's own heading has the command line, which here looks like the start of its stacks.
    rank = machine.start("-c", PYTHON_RANK, "\nThread 1", "--token=abc", program=[sys.executable])
    rank.stdout.readline()
    machine.set("dram", 0)
    error = error_of(machine, job.pid, "-d", "50ms")
    assert error["code"] == "gpu_stuck"
    assert "token=abc" not in str(error)
    states = {process["pid"]: process for process in error["processes"]}
    assert [job.pid, rank.pid] == list(states)
    assert {"name": "job (main)", "state": "sleeping", "count": 1}.items() <= states[job.pid][
        "threads"
    ][0].items()
    assert any("wait_for_allreduce" in line for line in states[rank.pid]["python_stack"])
    assert "wait_for_allreduce" in machine.run("capture", job.pid, "-d", "50ms").stderr
    assert job.order("finalizes") == 0
    job.finish()


def test_a_py_spy_that_is_not_permitted_is_reported(machine):
    job, rank = machine.job(), machine.start("-c", PYTHON_RANK, program=[sys.executable])
    rank.stdout.readline()
    machine.set("dram", 0)
    (spy := machine.folder / "py-spy").write_text("#!/bin/sh\necho Permission Denied >&2; exit 1")
    spy.chmod(0o755)
    machine.environment["PATH"] = f"{machine.folder}:{os.environ['PATH']}"
    note = error_of(machine, job.pid, "-d", "50ms")["processes"][1]["note"]
    assert f"(Permission Denied). Try: sudo {spy} dump" in note


def waiting(machine):
    """As under a kernel that only waits."""
    machine.set("dram", 0)
    for key, value in {"utilization": 100, "memory_busy": 0, "milliwatts": 120_000}.items():
        machine.set(key, value, gpu=1)


def test_a_job_whose_kernel_waits_is_left_alone_and_shown(machine):
    job = machine.job()
    job.order("long 600000")
    waiting(machine)
    error = error_of(machine, job.pid)
    assert (error["code"], "was left alone" in error["message"]) == ("gpu_stuck", True)
    assert ("lasting_cost" in error, error["processes"][0]["pid"]) == (False, job.pid)
    assert job.order("cupti_attached") == 0
    job.finish()


def test_a_kernel_that_begins_to_wait_during_the_attach_does_not_hold_up_the_answer(machine):
    job = machine.job(FAKE_LATE_KERNEL="600000")
    waiting(machine)
    for _ in range(2):
        assert "new CUDA calls in the job wait" in error_of(machine, job.pid)["message"]
    job.finish()


def test_a_long_queue_is_waited_for_if_the_window_is_long_too(machine):
    job = machine.job()
    job.order("train")
    job.order("long 3800")
    assert machine.run("capture", job.pid, "-d", "2500ms").returncode == 0
    assert job.order("cupti_held") < 100


def test_a_slow_attach_is_not_called_stuck_for_want_of_dram_activity(machine):
    job = machine.job(FAKE_LATE_KERNEL="2200")
    job.order("train")
    machine.set("gpm", 0, gpu=1)  # as before Hopper
    result = machine.run("capture", job.pid)
    assert (result.returncode, "waiting for a pause" in result.stderr) == (0, True)


def test_the_lasting_cost_is_told_before_the_attach(machine):
    first, second = machine.running(), machine.running()
    lines = machine.run("capture", first.pid, second.pid, "-d", "50ms").stderr.splitlines()
    assert [line == MAY_STAY_ATTACHED_NOTE for line in lines] == [True] + [False] * (len(lines) - 1)


@pytest.mark.parametrize(("utilization", "share"), [(3, 3), (100, 0)])
def test_an_idle_job_is_not_called_stuck_for_its_neighbours_work(machine, utilization, share):
    job, neighbour = machine.job(), machine.job()
    machine.list_process(job.pid, sm=share)
    machine.set("utilization", utilization, gpu=1)
    machine.set("dram", 0)
    assert error_of(machine, job.pid, "-d", "50ms")["code"] == "no_kernels"
    neighbour.finish()


def test_a_window_past_the_longest_is_refused_before_the_attach(machine):
    job = machine.job()
    result = machine.run("capture", job.pid, "-d", "61s")
    assert (result.returncode, "60s" in result.stderr, untouched(job)) == (2, True, True)


def test_doctor_passes_a_good_job_without_touching_it(machine):
    job = machine.job()
    (thread,) = ProcessHandle(job.pid).driver_threads()

    def switches_once_asleep():  # the thread takes its name before it first waits
        status = ProcessHandle(job.pid).status(thread)
        return status["State"].startswith("S") and int(status["voluntary_ctxt_switches"])

    switches = wait_for(switches_once_asleep)
    statuses = {name: check["status"] for name, check in checks_of(machine, job.pid).items()}
    assert statuses.pop("profilers") == "unknown"
    assert {statuses[name] for name in ("driver", "process", "attach", "its CUPTI")} == {"ok"}
    assert switches_once_asleep() == switches
    assert untouched(job)
    assert f"ok    process    {job.pid} uses CUDA: ./job" in machine.run("doctor", job.pid).stdout


def test_doctor_finds_what_a_capture_would(machine):
    sleeper = machine.start("60", program=["sleep"])
    assert failed(machine, sleeper.pid) == ["not_cuda"]
    sleeper.kill()
    sleeper.wait()
    assert failed(machine, sleeper.pid) == ["no_such_process"]
    assert failed(machine, machine.job(CUDA_INJECTION64_PATH="/other.so").pid) == ["profiler_busy"]
    limited = machine.job(prefix=["sh", "-c", 'ulimit -f 1000; exec "$0"'])
    assert failed(machine, limited.pid) == ["unsupported_process"]

    job = machine.job()
    assert failed(machine, job.pid, program=[machine.built / "no_ptrace", *GPUTOP]) == [
        "not_permitted"
    ]
    os.kill(job.pid, signal.SIGSTOP)
    assert failed(machine, job.pid) == ["process_stopped"]
    os.kill(job.pid, signal.SIGCONT)
    script = f"import ctypes; ctypes.CDLL(None).ptrace(0x4206, {job.pid}, 0, 0); print(); input()"
    debugger = machine.start("-uc", script, program=[sys.executable], stdin=subprocess.PIPE)
    debugger.stdout.readline()
    assert failed(machine, job.pid) == ["debugger_attached"]


@pytest.mark.parametrize(("release", "code"), [("535.104", "cupti_error"), ("470.82", "no_cupti")])
def test_doctor_finds_a_cupti_that_does_not_fit_the_driver(machine, release, code):
    driver = shutil.copy(machine.built / "libcuda.so.1", machine.folder / f"libcuda.so.{release}")
    variables = {"FAKE_NO_CUPTI": "1"} if code == "no_cupti" else {}
    job = machine.job(LD_PRELOAD=str(driver), **variables)
    assert failed(machine, job.pid) == [code]


def test_doctor_warns_of_what_may_pass(machine):
    job = machine.job(FAKE_NO_POLL="1")
    machine.set("dram", 0)
    checks = checks_of(machine, job.pid)
    assert checks["activity"]["error"]["code"] == "gpu_stuck"
    if Path(f"/proc/{job.pid}/wchan").read_text() != "0":
        assert checks["attach"]["error"]["code"] == "no_safe_thread"
    machine.list_process(job.pid, sm=0)
    machine.set("utilization", 0, gpu=1)
    assert checks_of(machine, job.pid)["activity"]["error"]["code"] == "no_kernels"


def test_doctor_and_the_row_say_that_cupti_stayed(machine):
    stays, leaves = machine.job(), machine.job()
    stays.order("train")
    leaves.order("steps")
    machine.serve("-i", "0.1")
    captures = machine.json("capture", stays.pid, leaves.pid)["captures"]
    assert [capture["cupti_attached"] for capture in captures] == [True, False]
    assert checks_of(machine, stays.pid)["its CUPTI"]["message"] == captures[0]["lasting_cost"]

    def marks():
        rows = machine.run("-1", "-p", f"{stays.pid},{leaves.pid}").stdout.splitlines()[-2:]
        return ["tracer on: usually 1-5% slower" in row for row in rows]

    assert wait_for(lambda: marks() == [True, False])


def test_doctor_without_a_driver_or_a_place_to_write(machine):
    machine.set("init", 9)
    machine.environment["HOME"] = "/dev/null"
    checks = checks_of(machine, status=1)
    assert [checks[name]["error"]["code"] for name in ("driver", "output")] == [
        "no_driver",
        "output_unwritable",
    ]
