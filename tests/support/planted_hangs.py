"""Drives tests/fakes/distributed_job.py, and checks the verdict on each fault that it plants."""

import math
import sys
import time
from contextlib import contextmanager

from tests.fakes.machine import FAKES, wait_for

SCRIPT = FAKES / "distributed_job.py"
# torchrun would end the job as soon as it noticed that a rank had been killed.
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--monitor-interval=900"]
RESEND_S = 3


def line_of(mark):
    lines = SCRIPT.read_text().splitlines()
    return next(n for n, line in enumerate(lines, 1) if line.endswith(f"  # {mark}"))


def place_of(group):
    return group["frames"][0]["function"], group["frames"][0]["line"]


class PlantedJob:
    """`signal` sends a named signal to a rank's pid. Make the folder before the job starts."""

    def __init__(self, folder, size, signal):
        self.folder, self.size, self._signal = folder, size, signal
        folder.mkdir()
        self._order("healthy")

    def _order(self, order):
        (self.folder / "began").write_text("")
        (self.folder / "new").write_text(order)
        (self.folder / "new").replace(self.folder / "order")

    def _has_stepped(self, order):
        stepped = self.folder / "stepped"
        return stepped.exists() and stepped.read_text() == order

    def _release(self, rank):
        """End a fault. A library may swallow the signal's exception, so it is sent again."""
        (self.folder / "stepped").unlink(missing_ok=True)
        self._order("healthy")
        signalled_at = -math.inf

        def is_released():
            nonlocal signalled_at
            if time.monotonic() > signalled_at + RESEND_S:
                self.signal(rank, "USR1")
                signalled_at = time.monotonic()
            return self._has_stepped("healthy")

        wait_for(is_released, 90)

    def wait_until_running(self):
        wait_for(lambda: self._has_stepped("healthy"), 150)

    def pid(self, rank):
        return int((self.folder / f"pid{rank}").read_text())

    def signal(self, rank, name):
        self._signal(rank, self.pid(rank), name)

    def plant(self, fault, rank):
        self._order(f"{fault}:{rank}")
        if fault == "lags":
            wait_for(lambda: self._has_stepped(f"{fault}:{rank}"), 30)
        else:
            wait_for(lambda: (self.folder / "began").read_text() == fault, 30)

    @contextmanager
    def fault(self, fault, rank):
        self.plant(fault, rank)
        try:
            yield
        finally:
            self._release(rank)

    @contextmanager
    def stopped(self, rank):
        self.signal(rank, "STOP")
        try:
            yield
        finally:
            self.signal(rank, "CONT")


def ask_until_still(why):
    """A fault takes a moment to reach its line, and the other ranks to come and wait for it."""
    answers = (why() for _ in range(4))
    return next(each for each in answers if not any(g["is_moving"] for g in each["groups"]))


def check_culprit(answer, job, rank, host, place):
    assert answer["verdict"] == "hung", answer["message"]
    (culprit,) = answer["culprits"]
    assert (culprit["rank"], culprit["pid"], culprit["host"]) == (rank, job.pid(rank), host)
    odd, rest = answer["groups"]
    assert (odd["ranks"], odd["pids"], place_of(odd)) == ([rank], [job.pid(rank)], place)
    assert rest["ranks"] == [each for each in range(job.size) if each != rank]
    assert (rest["call"], place_of(rest)) == ("all_reduce", ("train", line_of("reduces")))
    assert f"distributed_job.py:{place[1]})" in answer["message"]
    return odd


def check_healthy(job, why):
    answer = why()
    assert (answer["verdict"], answer["missing_ranks"]) == ("healthy", []), answer["message"]
    assert sorted(r for group in answer["groups"] for r in group["ranks"]) == [*range(job.size)]


def check_sleeping(job, why, rank, host):
    with job.fault("sleeps", rank):
        answer = ask_until_still(why)
    odd = check_culprit(answer, job, rank, host, ("fetch_shard", line_of("sleeps")))
    assert (odd["waits_on"], answer["still_s"] >= 10) == ("sleep", True)


def check_deadlock(job, why, rank, host):
    with job.fault("deadlocks", rank):
        answer = ask_until_still(why)
    odd = check_culprit(answer, job, rank, host, ("log_step", line_of("deadlocks")))
    (other,) = odd["related"]
    assert odd["waits_on"] == other["waits_on"] == "lock"
    assert place_of(other) == ("flush_metrics", line_of("is the other half"))


def check_stopped(job, why, rank, host):
    with job.stopped(rank):
        answer = why()
    (culprit,) = answer["culprits"]
    assert (answer["verdict"], culprit["rank"], culprit["host"]) == ("hung", rank, host)
    assert answer["groups"][0]["waits_on"] == "stopped"
    assert answer["groups"][0]["frames"][-1]["function"] == "<module>"
    assert answer["advice"] == [f"To let it go on, run on {host}: kill -CONT {job.pid(rank)}"]


def check_skipped_then_killed(job, why, rank, host):
    """The job does not recover from these."""
    job.plant("skips", rank)
    odd = check_culprit(ask_until_still(why), job, rank, host, ("train", line_of("skips")))
    assert odd["call"] == "barrier"

    job.signal(rank, "KILL")
    answer = ask_until_still(why)
    assert (answer["verdict"], answer["missing_ranks"]) == ("hung", [rank]), answer["message"]
    assert answer["culprits"] == [{"host": host, "pid": job.pid(rank), "rank": rank, "gpu": None}]
    assert "was killed by SIGKILL" in answer["message"]
    assert [place_of(group) for group in answer["groups"]] == [("train", line_of("reduces"))]
