import subprocess
import sys

import pytest

from gputop.formats.chrome.saved import load_capture
from gputop.profiler.host.cpu_usage import find_cpu_stat_files, read_throttled_ns, sample_host_cpu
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


@pytest.mark.parametrize(
    ("listed", "files", "expected"),
    [
        (
            "0::/pod/job",
            {"pod/job": "throttled_usec 0", "pod": "nr_periods 4\nthrottled_usec 7"},
            7000,
        ),
        ("4:cpu,cpuacct:/job\n3:memory:/job", {"cpu,cpuacct/job": "throttled_time 5"}, 5),
        ("0::/job", {"job": "usage_usec 9"}, None),
        ("0::/../other", {".": "throttled_usec 7"}, None),
    ],
)
def test_throttling_is_read_wherever_the_quota_is(tmp_path, listed, files, expected):
    (tmp_path / "cgroup").write_text(listed)
    for folder, text in files.items():
        (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        (tmp_path / folder / "cpu.stat").write_text(text)
    assert read_throttled_ns(find_cpu_stat_files(tmp_path, tmp_path)) == expected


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
