"""A real ptrace attach. The job aborts if its driver thread's state comes back changed."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gputop.linux.process import ProcessHandle
from gputop.profiler.inject import attach, permission
from tests.fakes.machine import wait_for
from tests.support.tracing import failure_of, trace_of

# Attaches, and kills itself before its Nth ptrace request or write to the job's memory.
DYING_TRACER = """
import os, sys
from gputop.linux.process import ProcessHandle
from gputop.profiler.inject import attach, ptrace
left = int(sys.argv[2])
def counted(function):
    def call(*arguments):
        global left
        left -= 1
        if left == 0:
            os.kill(os.getpid(), 9)
        return function(*arguments)
    return call
ptrace._ptrace, os.pwrite = counted(ptrace._ptrace), counted(os.pwrite)
attach.attach(ProcessHandle(int(sys.argv[1])))
"""


def state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]


def test_the_borrowed_thread_comes_back_intact(machine):
    job = machine.job()
    attach.attach(ProcessHandle(job.pid)).close()
    assert wait_for(lambda: "gputop-agent" in job.threads().values())
    job.finish()


def test_the_agent_blocks_every_signal_and_sleeps_while_idle(machine):
    job = machine.job()
    caught = ProcessHandle(job.pid).status()["SigCgt"]
    trace_of(job, "burst 1")
    process = ProcessHandle(job.pid)
    # The agent's, and CUPTI's, which inherit its name.
    threads = [thread for thread, name in job.threads().items() if name.startswith("gputop-")]
    assert threads

    def none_wakes():
        before = [process.status(thread)["voluntary_ctxt_switches"] for thread in threads]
        time.sleep(0.6)
        return before == [process.status(thread)["voluntary_ctxt_switches"] for thread in threads]

    wait_for(none_wakes)  # the agent first frees the capture
    for status in map(process.status, threads):
        assert int(status["SigBlk"], 16) & 0x7FFFFFFF == 0x7FFBFEFF  # all but KILL and STOP
        assert status["SigCgt"] == caught


def test_the_job_survives_the_tracers_death_at_every_step(machine):
    for step in range(1, 100):
        job = machine.job(listed=False)
        result = machine.run(job.pid, step, program=[sys.executable, "-c", DYING_TRACER])
        assert len(trace_of(job, "burst 2", seconds=0.1)) == 2
        job.finish()
        if result.returncode != -signal.SIGKILL:
            break
    assert result.returncode == 0
    assert step > 12


def test_the_job_survives_gputop_being_killed_in_the_window(machine):
    job = machine.job()
    job.order("train")
    for delay in random.Random(1).choices([0, 0.002, 0.01, 0.05, 0.3], k=6):
        gputop = machine.start("capture", job.pid, "-d", "60s")
        assert any(line.endswith("attaching\n") for line in gputop.stderr)
        time.sleep(delay)
        gputop.kill()
        gputop.wait()
        assert len(trace_of(job, seconds=0.1)) > 0
    job.finish()


def test_no_signal_is_lost_during_the_attach(machine):
    for _ in range(5):
        job = machine.job(FAKE_SIGNALS="1", listed=False)
        job.send("signal 1500")
        attach.attach(ProcessHandle(job.pid)).close()
        job.answer()
        assert wait_for(lambda job=job: job.order("signals") == 1500)
        job.finish()


def test_a_busy_loader_is_left_to_finish(machine, monkeypatch):
    job = machine.job()
    job.order("loader")
    with monkeypatch.context() as patch:
        patch.setattr(attach, "ATTACH_TIMEOUT_S", 0.5)
        assert failure_of(job).code == "agent_not_loaded"
        assert failure_of(job).code == "no_safe_thread"
    job.order("")
    assert job.order("check") == 1
    assert len(trace_of(job, "burst 4")) == 4
    job.finish()


def test_a_thread_that_is_not_in_poll_is_not_borrowed(machine, monkeypatch):
    monkeypatch.setattr(attach, "ATTACH_TIMEOUT_S", 0.3)
    job = machine.job(FAKE_NO_POLL="1")
    assert failure_of(job).code == "no_safe_thread"
    assert "gputop" not in Path(f"/proc/{job.pid}/maps").read_text()
    job.finish()


def test_a_stopped_job_stays_stopped_and_can_be_traced_once_resumed(machine):
    job = machine.job()
    os.kill(job.pid, signal.SIGSTOP)
    wait_for(lambda: state(job.pid) == "T")
    assert failure_of(job).code == "process_stopped"
    assert state(job.pid) == "T"
    os.kill(job.pid, signal.SIGCONT)
    assert len(trace_of(job, "burst 4")) == 4
    job.finish()


def test_a_process_without_cuda_is_refused(machine):
    sleeper = machine.start("60", program=["sleep"])
    assert failure_of(sleeper).code == "not_cuda"


def test_an_ended_process_and_a_reused_pid_are_refused(machine):
    job = machine.job()
    assert failure_of(job, start_ticks=1).code == "no_such_process"
    assert "gputop-agent" not in job.threads().values()
    job.process.kill()
    wait_for(lambda: state(job.pid) == "Z")
    assert failure_of(job).code == "no_such_process"


def test_a_debugger_is_named(machine):
    job = machine.job()
    (thread,) = ProcessHandle(job.pid).driver_threads()
    script = f"import ctypes; ctypes.CDLL(None).ptrace(0x4206, {thread}, 0, 0); print(); input()"
    debugger = machine.start("-uc", script, program=[sys.executable], stdin=subprocess.PIPE)
    debugger.stdout.readline()
    failure = failure_of(job)
    assert failure.code == "debugger_attached"
    assert str(debugger.pid) in failure.message


def test_a_file_size_limit_is_found_before_it_can_signal_the_job(machine):
    job = machine.job(prefix=["sh", "-c", 'ulimit -f 1000; exec "$0"'])
    failure = failure_of(job)
    assert failure.code == "unsupported_process"
    assert "prlimit" in failure.fix
    job.finish()


def test_a_job_whose_libc_was_replaced_on_disk(machine):
    libc = next(m.path for m in ProcessHandle(os.getpid()).mappings() if m.name.startswith("libc."))
    copy = machine.folder / "libc.so.6"
    copy.write_bytes(Path(libc).read_bytes())
    job = machine.job(LD_LIBRARY_PATH=f"{machine.folder}:{machine.built}")
    copy.unlink()
    assert "libc.so.6 (deleted)" in Path(f"/proc/{job.pid}/maps").read_text()
    assert len(trace_of(job, "burst 4")) == 4
    job.finish()


@pytest.mark.parametrize(
    ("scope", "euid", "words"),
    [
        ("1", 1000, ["Yama", f"sudo {Path(sys.executable).parent}/", "gputop run --"]),
        ("3", 1000, ["forbids ptrace", "reboot"]),
        ("0", 0, ["SYS_PTRACE", "docker exec --privileged"]),
        ("0", 1001, ["another user", "sudo"]),
    ],
)
def test_a_refusal_says_what_would_allow_the_attach(machine, monkeypatch, scope, euid, words):
    job = ProcessHandle(machine.job().pid)
    (machine.folder / "scope").write_text(scope)
    monkeypatch.setattr(permission, "YAMA_SCOPE_PATH", machine.folder / "scope")
    monkeypatch.setattr(os, "geteuid", lambda: euid)
    status = ProcessHandle.status
    monkeypatch.setattr(
        ProcessHandle,
        "status",
        lambda *a: status(*a) | {"CapEff": "0", "CapBnd": "80000", "Uid": "1000"},
    )
    failure = permission.explain_permission_error(job)
    assert failure.code == "not_permitted"
    assert all(word in failure.message + failure.fix for word in words)


def test_a_tight_address_space_is_found_before_anything_is_loaded(machine):
    job = machine.job(prefix=["sh", "-c", 'ulimit -v 200000; exec "$0"'])
    assert failure_of(job).code == "job_out_of_memory"
    assert "gputop" not in Path(f"/proc/{job.pid}/maps").read_text()
    job.finish()


def test_a_driver_without_the_known_thread_is_not_called_no_cuda(machine):
    job = machine.job()
    job.order("context")
    job.order("rename")
    assert "newer driver" in failure_of(job).fix
    job.finish()
