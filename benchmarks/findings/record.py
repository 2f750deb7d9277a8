"""Times each job and takes one default capture of it, on a real GPU."""

import json
import os
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from benchmarks.findings.case import Case
from tests.gpu.rig import PYTHON

SIDE_BY_SIDE = 16  # jobs that start together, since most of the wait is imports
START_TIMEOUT_S = 75
MEASURE_TIMEOUT_S = 15
CGROUPS = Path("/sys/fs/cgroup")
CGROUP_PERIOD_US = 100_000


def run_name(case: Case, cured: bool) -> str:
    return f"{case.name}-cured" if cured else case.name


@contextmanager
def start_job(case: Case, cured: bool, log: Path) -> Iterator[subprocess.Popen[str]]:
    command = [
        PYTHON,
        "-m",
        "benchmarks.findings.run_job",
        case.name,
        *(["cured"] if cured else []),
    ]
    pipe = subprocess.PIPE
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=errors, text=True, start_new_session=True
        ) as job,
    ):
        try:
            yield job
        finally:
            kill(job)


def read_line(job: subprocess.Popen[str], timeout_s: float) -> str:
    """Return a job's next line. One that is too late is killed, and gives an empty line."""
    assert job.stdout
    if not select.select([job.stdout], [], [], max(timeout_s, 0))[0]:
        kill(job)
        return ""
    return job.stdout.readline()


def kill(job: subprocess.Popen[str]) -> None:
    """Kill a job, with its workers."""
    if job.returncode is None:
        with suppress(ProcessLookupError):
            os.killpg(job.pid, signal.SIGKILL)
        job.wait()


@contextmanager
def limit_cpu(job: subprocess.Popen[str], cores: float) -> Iterator[None]:
    """Move a job into a cgroup of its own, and end it with the block. Needs root and cgroup v2."""
    (CGROUPS / "cgroup.subtree_control").write_text("+cpu")
    (group := CGROUPS / f"gputop-benchmark-{job.pid}").mkdir()
    try:
        (group / "cpu.max").write_text(f"{int(cores * CGROUP_PERIOD_US)} {CGROUP_PERIOD_US}")
        (group / "cgroup.procs").write_text(str(job.pid))
        yield
    finally:
        kill(job)
        group.rmdir()


def measure(job: subprocess.Popen[str], cores: float | None, stem: Path) -> None:
    """Save a ready job's step time and its capture."""
    with ExitStack() as stack:
        if cores:
            stack.enter_context(limit_cpu(job, cores))
        print(file=job.stdin, flush=True)
        step_s = float(read_line(job, MEASURE_TIMEOUT_S))
        command = ["gputop", "capture", str(job.pid), "--json", "-o", f"{stem}.json.gz"]
        output = subprocess.run(command, capture_output=True, text=True, timeout=30).stdout
    error = json.loads(output)["captures"][0].get("error")
    stem.with_suffix(".run").write_text(json.dumps({"step_s": step_s, "error": error}))


def record(cases: Sequence[Case], folder: Path) -> None:
    runs = [(case, cured) for case in cases for cured in (False, True) if case.kind or not cured]
    folder.mkdir(parents=True, exist_ok=True)
    for first in range(0, len(runs), SIDE_BY_SIDE):
        with ExitStack() as stack:
            started = []
            for case, cured in runs[first : first + SIDE_BY_SIDE]:
                stem = folder / run_name(case, cured)
                job = stack.enter_context(start_job(case, cured, stem.with_suffix(".log")))
                started.append((job, None if cured else case.cores, stem))
            deadline = time.monotonic() + START_TIMEOUT_S
            for job, _, _ in started:
                read_line(job, deadline - time.monotonic())
            for job, cores, stem in started:
                try:
                    measure(job, cores, stem)
                except (OSError, ValueError, subprocess.TimeoutExpired) as error:
                    print(f"{stem.name} failed: {error!r}; see its log", file=sys.stderr)
                kill(job)
                print(f"{time.strftime('%X')} {stem.name}", file=sys.stderr)
