import os
import subprocess
import sys
import threading
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from gputop.formats.chrome.saved import load_capture
from gputop.model.capture import MAX_WINDOW_NS
from gputop.profiler.host import cpu_usage
from gputop.profiler.host.cpu_usage import sample_host_cpu
from tests.fakes.machine import wait_for

PARENT = """
import os, sys
if os.fork() == 0:
    parent = os.getppid()
    print(flush=True)
    while os.getppid() == parent: pass
else:
    sys.stdin.read()
"""


def test_a_busy_worker_is_told_from_its_waiting_parent():
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", PARENT], stdin=pipe, stdout=pipe) as job:
        job.stdout.readline()
        with sample_host_cpu(job.pid, 10**8) as samples:
            wait_for(
                lambda: samples and samples[-1].workers_cpu_ns - samples[0].workers_cpu_ns > 10**8
            )
    first, last = samples[0], samples[-1]
    assert (last.workers, last.job_cpu_ns - first.job_cpu_ns <= 10**7) == (1, True)


def test_a_capture_keeps_the_samples_and_reports_the_same_from_its_file(machine):
    job = machine.running()
    (capture,) = machine.json("capture", job.pid, "-o", "t.json.gz")["captures"]
    info = load_capture(machine.folder / "t.json.gz").info
    assert info.host_samples[0].time_ns < info.end_ns
    assert info.host_samples[-1].time_ns > info.start_ns
    assert (info.devices[0].sm_count, info.devices[0].shared) == (132, False)
    assert machine.json("report", "t.json.gz") == capture["report"]
    machine.running()
    machine.json("capture", job.pid, "-d", "50ms", "-o", "t.json.gz")
    assert load_capture(machine.folder / "t.json.gz").info.devices[0].shared
    job.finish()


def test_a_worker_that_starts_during_the_window_is_seen():
    pipe, code = subprocess.PIPE, f"input()\n{PARENT}"
    with (
        subprocess.Popen([sys.executable, "-c", code], stdin=pipe, stdout=pipe) as job,
        sample_host_cpu(job.pid, 10**8) as samples,
    ):
        wait_for(lambda: samples)
        job.stdin.write(b"\n"), job.stdin.flush()
        wait_for(lambda: samples[-1].workers_cpu_ns > 10**8)
        last = samples[-1]
    assert (samples[0].workers, last.workers) == (0, 1)
    assert last.main_cpu_ns <= last.job_cpu_ns + 10**7


@pytest.mark.skipif(
    not os.path.exists("/proc/self/schedstat"), reason="needs the scheduler's statistics"
)
def test_a_job_that_shares_its_core_is_seen_to_wait_for_it(machine):
    core = min(os.sched_getaffinity(0))
    code = f"import os; os.sched_setaffinity(0, [{core}])\nwhile True: pass"
    job, _ = (machine.start("-c", code, program=[sys.executable]) for _ in range(2))
    with sample_host_cpu(job.pid, 10**8) as samples:
        assert wait_for(
            lambda: samples and samples[-1].main_queued_ns - samples[0].main_queued_ns > 10**8
        )


@pytest.mark.parametrize(
    ("window_ns", "cpu_s", "pause_s"),
    [(10**8, 0, 0.01), (10**8, 0.02, 0.2), (10**10, 0, 0.01), (MAX_WINDOW_NS, 0, 0.03)],
)
def test_samples_are_dense_enough_to_show_throttling_unless_they_cost_much_cpu(
    monkeypatch, window_ns, cpu_s, pause_s
):
    """A sample that waits for the GIL or for /proc takes long, and costs nothing."""
    clock = SimpleNamespace(wall_s=0, cpu_s=0)
    monkeypatch.setattr(
        cpu_usage,
        "time",
        Mock(monotonic=lambda: clock.wall_s, thread_time=lambda: clock.cpu_s, time_ns=int),
    )

    def take_a_second(files):
        clock.wall_s, clock.cpu_s = 1, cpu_s

    done = Mock()
    monkeypatch.setattr(cpu_usage, "threading", Mock(Thread=threading.Thread, Event=lambda: done))
    monkeypatch.setattr(cpu_usage, "read_throttled_ns", take_a_second)
    with sample_host_cpu(os.getpid(), window_ns):
        wait_for(lambda: done.wait.called)
    done.wait.assert_called_once_with(pytest.approx(pause_s))
