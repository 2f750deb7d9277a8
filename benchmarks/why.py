"""How long `gputop why` takes, and what it costs a job, beside py-spy and ssh alone.

    python -m benchmarks.why [ranks] [loss] [hosts]

`ranks` and `loss` need PyTorch, in this Python or in GPUTOP_JOB_PYTHON. `hosts` needs root, sshd
and iproute2: each host is a made-up one behind a real ssh connection, and answers after 1.3 s.
"""

import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.fleet import made_up_hosts
from benchmarks.targets import Result
from gputop.diagnose.verdict.standstill import OUTSIDE_WAIT_S
from gputop.profiler.host.py_spy import find_py_spy
from tests.fakes.fleet import HUNG_JOB_HOSTS, HUNG_RANK
from tests.fakes.machine import GPUTOP
from tests.support.planted_hangs import SCRIPT, TORCHRUN, PlantedJob

_PYTHON = os.environ.get("GPUTOP_JOB_PYTHON") or sys.executable
_RUNS = 7
_RANKS = 8
_WINDOW_S = 3.0
# Each line of input is answered with the time since the last that went in steps of over 0.3 ms.
_STEPPER = """
import sys, threading, time, torch
x = torch.zeros(256, device="cuda" if torch.cuda.is_available() else "cpu")
lost = [0.0]
def answer():
    for _ in sys.stdin:
        print(lost[0], flush=True)
        lost[0] = 0.0
threading.Thread(target=answer, daemon=True).start()
last = time.perf_counter()
while True:
    x.add_(1)
    now = time.perf_counter()
    if now - last > 0.0003:
        lost[0] += now - last
    last = now
"""


def _median_s(work: Callable[[], object]) -> float:
    def once() -> float:
        began = time.monotonic()
        work()
        return time.monotonic() - began

    return statistics.median(once() for _ in range(_RUNS))


def _expect(verdict: str, pid: int) -> None:
    answer = json.loads(subprocess.check_output([*GPUTOP, "why", str(pid), "--json"]))
    assert answer["verdict"] == verdict, answer["message"]


def _dump(*pids: int) -> None:
    for pid in pids:
        subprocess.check_output([find_py_spy() or "py-spy", "dump", "--pid", str(pid)])


def _ranks() -> Iterator[Result]:
    def send(_: int, pid: int, name: str) -> None:
        os.kill(pid, signal.Signals[f"SIG{name}"])

    with tempfile.TemporaryDirectory() as folder:
        job = PlantedJob(Path(folder, "job"), _RANKS, send)
        flags = "--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={_RANKS}"
        command = _PYTHON, *TORCHRUN[1:], *flags, SCRIPT, job.folder
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
        launcher = psutil.Popen(list(map(str, command)), env=environment, stderr=subprocess.DEVNULL)
        try:
            job.wait_until_running()
            healthy_s = _median_s(lambda: _expect("healthy", launcher.pid))
            job.plant("sleeps", 6)
            time.sleep(OUTSIDE_WAIT_S)
            hung_s = _median_s(lambda: _expect("hung", launcher.pid))
            peer_s = _median_s(lambda: _dump(*map(job.pid, range(_RANKS))))
        finally:
            for process in (*launcher.children(recursive=True), launcher):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
    yield Result("8 healthy ranks, s", healthy_s, 3)
    yield Result("8 ranks that have hung for 10 s or more, s", hung_s, 3)
    yield Result("py-spy dump of each in turn, s", peer_s)
    yield Result("Hung / py-spy", hung_s / peer_s)


def _loss() -> Iterator[Result]:
    pipe = subprocess.PIPE
    with subprocess.Popen([_PYTHON, "-c", _STEPPER], stdin=pipe, stdout=pipe, bufsize=0) as job:

        def read_lost_ms() -> float:
            assert job.stdin and job.stdout
            job.stdin.write(b"\n")
            return 1000 * float(job.stdout.readline())

        def measure(work: Callable[[], object]) -> float:
            read_lost_ms()
            began = time.monotonic()
            work()
            time.sleep(max(0, began + _WINDOW_S - time.monotonic()))
            return read_lost_ms()

        works = (lambda: None, lambda: _expect("healthy", job.pid), lambda: _dump(job.pid))
        measure(works[0])
        rounds = [list(map(measure, works)) for _ in range(_RUNS)]
        job.kill()
    alone, ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    yield Result("A job's pauses in 3 s when left alone, ms", alone)
    yield Result("With gputop why, ms", ours, 50)
    yield Result("With gputop why, the worst run, ms", max(run[1] for run in rounds))
    yield Result("With one py-spy dump that stops it, ms", theirs)


def _hosts() -> Iterator[Result]:
    with made_up_hosts() as (cluster, remote):
        names = [f"node{number:04}" for number in range(1, HUNG_JOB_HOSTS + 1)]
        answers = []

        def ask() -> None:
            answers.append(cluster.head.run("why", "--host", ",".join(names), "--remote", remote))
            assert f"Rank {HUNG_RANK} on" in answers[-1].stdout, answers[-1]

        logins = "".join(f"$GPUTOP_SSH -- {name} true & " for name in names) + "wait"
        ours_s, peer_s = _median_s(ask), _median_s(lambda: cluster.head.shell(logins))
    print(text := answers[-1].stdout)
    yield Result("512 ranks on 64 hosts, s", ours_s, 10)
    yield Result("64 logins side by side, s", peer_s)
    yield Result("gputop why / the logins", ours_s / peer_s)
    yield Result("Rows of its answer at 80 columns", len(text.splitlines()), 23)


def main(*parts: str) -> int:
    measures = {"ranks": _ranks, "loss": _loss, "hosts": _hosts}
    results = [result for part in parts or measures for result in measures[part]()]
    print("| Measure | Figure | Target |\n|---|---|---|", *results, sep="\n")
    return any(result.missed for result in results)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
