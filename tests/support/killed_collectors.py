"""Kills collectors at random moments, and checks what each leaves of the history."""

import random
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from gputop.history.answers.ask import answer
from gputop.model.past import Grouping, UsageQuestion
from tests.fakes.machine import GPUTOP, Machine


def check_history(path):
    """Check that it is whole, and counts each second once. Return its coverage."""
    question = UsageQuestion(since=0, until=time.time() + 60, by=Grouping.GPU)
    usage, _ = answer(path, question)
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    (coverage,) = usage.hosts
    assert not coverage.warnings
    counted_s = 3600 * (usage.free_gpu_hours + sum(row.gpu_hours for row in usage.rows))
    assert counted_s <= len(usage.rows) * coverage.recorded_s + 0.5
    assert not list(path.parent.glob("*.damaged*"))
    return coverage


def kill_collectors(
    folder: Path, built: Path, count: int, max_life_s: float, program=GPUTOP, interval="1"
) -> list[float]:
    """Return how much of its life each collector lost."""
    rng, losses, recorded_s = random.Random(0), [], 0.0
    with closing(Machine(built, folder)) as machine:
        machine.job()
        with machine.serve() as first:
            machine.json("--once")
            first.terminate()
        for _ in range(count):
            with machine.start("serve", "-i", interval, program=program) as collector:
                assert "listening" in collector.stderr.readline()
                began = time.time()
                time.sleep(rng.uniform(0, max_life_s))
                collector.kill()
                killed = time.time()
            coverage = check_history(machine.history)
            assert coverage.recorded_s >= recorded_s
            recorded_s = coverage.recorded_s
            losses.append(killed - max(began, coverage.stored[1]))
    return losses
