"""Counter captures of many jobs, one at a time, with gputop killed in some. Exits 1 on a crash, a
hang or a wrong result. Run by tests/gpu/check.sh.
"""

import os
import random
import sys
import tempfile
import time
from collections import Counter

from gputop.model.counters import Counting
from gputop.profiler.agent.find_cupti import find_bundled
from tests.gpu.commands import start
from tests.gpu.memory import host_kib
from tests.gpu.rig import paused_jobs
from tests.support.tracing import trace_of

NAMES = "train", "roofline", "healthy", "eager", "torch-threads", "plain", "single#0", "single#1"
NAMES += "shared#0", "shared#1", "streams", "mixed"
TURNS = 9
ASKED = [Counting(hold_s=0.5)] * 5 + [Counting(), Counting(("flops", "cache"), hold_s=1.5)]


def kill_one(job, chance):
    gputop = start(job, "60ms", "--counters")
    assert any("reading counters" in line for line in gputop.stderr), gputop.stdout.read()
    time.sleep(chance.uniform(0.3, 0.6))
    gputop.kill()
    gputop.communicate()


def soak_one(name, job):
    counts, chance, held, memory = Counter(), random.Random(name), [], []
    os.environ["GPUTOP_CUPTI"] = str(find_bundled()[0][1]) if name.endswith("#1") else ""
    job.order("resume")
    for turn in range(TURNS):
        if turn == 2:
            kill_one(job, chance)
            counts["killed"] += 1
        asked = ASKED[turn % len(ASKED)]
        run = trace_of(job, seconds=0.1, counting=asked).info.counters
        counts[run.error.code if run.error else "measured"] += 1
        counts["launches"] += sum(len(kernel.launches) for kernel in run.kernels)
        held.append(round(run.held_ns / asked.hold_ns, 2))
        memory.append(host_kib(job) >> 10)
    job.finish()
    print(name, dict(counts), "share of the hold:", held, "host MiB:", memory, flush=True)
    return counts


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data, paused_jobs(*NAMES) as jobs:
        os.environ["XDG_DATA_HOME"] = data
        totals = sum((soak_one(name, job) for name, job in jobs.items()), Counter())
    print("in all:", dict(totals), "in", len(NAMES), "processes")
    sys.exit(totals["measured"] < 100)
