"""Many captures of many jobs, with gputop killed in some. Exits 1 on a crash, a hang, a wrong
result or growth in memory. Run by tests/gpu/check.sh.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from gputop.capture.cupti import own_copies
from tests.gpu.commands import gputop_json, result, start
from tests.gpu.rig import paused_jobs

KINDS = {
    "eager": 5,
    "torch-threads": 4,
    "small-graph": 3,
    "rebuild": 2,
    "jax": 3,
    "plain": 3,
    "shared": 8,
    "streams": 8,
    "graphs": 4,
}
CAPTURES, LONG_RUN, SETTLED = 24, 110, 4
AT_ONCE = 9
LIVE_RECORDS = 25_000_000
MOST_DETACHES = 50  # as in agent/cupti.c
# What a job's allocator may add by itself, and what CUPTI may leak with each detach.
SLACK_KIB, DETACH_KIB = 2048, 600


def host_kib(job):
    job.order("time")  # which forgets the step times
    status = Path(f"/proc/{job.pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) for line in status if line.startswith(("RssAnon", "RssShmem")))


def memory(job):
    time.sleep(0.1)
    (process,) = gputop_json("--once", "-p", job.pid)["processes"]
    return host_kib(job), process["gpu_memory_bytes"] >> 10


def kill_one(job, word, delay, environment):
    gputop = start(job, "150ms", env=environment)
    assert any(word in line for line in gputop.stderr), gputop.stdout.read()
    time.sleep(delay)
    gputop.kill()
    gputop.communicate()


def soak_one(name, job):
    """Counts of what happened, and the growth in KiB: host, GPU, and host once detaching ends."""
    number = int(name.partition("#")[2])
    chance, counts, environment = random.Random(name), Counter(), dict(os.environ)
    if name.startswith(("shared", "streams")) and number % 2:
        environment["GPUTOP_CUPTI"] = str(own_copies()[0][1])
    captures = LONG_RUN if name in ("shared#0", "streams#0", "graphs#0") else CAPTURES
    job.order("resume")
    kill_one(job, "attaching", chance.uniform(0, 0.06), environment)
    counts["killed"] += 1
    before = late = None
    for turn in range(captures):
        if turn in (2, 12):
            kill_one(job, "recording", chance.uniform(0, 0.25), environment)
            counts["killed"] += 1
        if turn == SETTLED:
            before = memory(job)
        if turn == MOST_DETACHES + 10:
            late = memory(job)
        if name.startswith("shared") and number > 5:
            job.order("graph")  # between captures, so only ever after a detach
        options = ["--api"] * (turn % 4 == 3)
        capture = result(
            start(job, "250ms" if "rebuild" in name else "60ms", *options, env=environment)
        )
        counts["captures"] += 1
        if "error" in capture:
            counts[capture["error"]["code"]] += 1
            assert capture["error"]["code"] in ("no_kernels", "kernels_unfinished"), capture
        else:
            counts["detached"] += not capture["cupti_attached"]
            os.unlink(capture["file"])
    after = memory(job)
    job.finish()
    reason = (capture.get("error", capture).get("lasting_cost") or "").partition("because ")[2]
    print(name, dict(counts), before, late, after, reason[:40], flush=True)
    return counts, (after[0] - before[0], after[1] - before[1], late and after[0] - late[0])


def soak_live():
    with paused_jobs("wide") as jobs:
        job, records, before = jobs["wide"], 0, None
        job.order("resume")
        command = ["gputop", "capture", str(job.pid), "--live", "--json", "-d", "900ms"]
        began, dropped, means = time.monotonic(), 0, []
        with subprocess.Popen(command, stdout=subprocess.PIPE) as gputop:
            for number, line in enumerate(gputop.stdout):
                live = json.loads(line)
                # A line covers the last few windows, of which one is new.
                records += live["kernels_per_s"] * live["sampled_us"] / 1e6 / live["windows"]
                dropped += live["dropped_count"]
                means.append(live["kernels"][0]["mean_us"])
                if number == SETTLED:
                    before = memory(job)
                if records > LIVE_RECORDS * 1.04:
                    break
            after = memory(job)
            gputop.terminate()
        job.finish()
    print(
        f"live: {records:,.0f} graph records in {time.monotonic() - began:.0f} s, "
        f"{dropped} dropped; mean {means[SETTLED]} then {means[-1]} us; "
        f"host and GPU KiB {before} then {after}",
        flush=True,
    )
    return records > LIVE_RECORDS and after[1] <= before[1] and after[0] - before[0] < SLACK_KIB * 4


def soak_captures():
    names = [f"{kind}#{number}" for number in range(8) for kind in KINDS if number < KINDS[kind]]
    with paused_jobs(*names) as jobs, ThreadPoolExecutor(AT_ONCE) as workers:
        runs = {name: workers.submit(soak_one, name, job) for name, job in jobs.items()}
        failed = {name: run.exception() for name, run in runs.items() if run.exception()}
    by_kind, passed = defaultdict(list), not failed
    for name, run in runs.items():
        if name not in failed:
            counts, (host, gpu, late) = run.result()
            by_kind[name.partition("#")[0]].append(run.result())
            passed &= gpu <= 0 and host < SLACK_KIB + DETACH_KIB * counts["detached"]
            passed &= (late or 0) < SLACK_KIB
    print("| job | processes | counts | most host growth, KiB | GPU | host, after 50 detaches |")
    for kind, results in by_kind.items():
        counts = sum((counts for counts, _ in results), Counter())
        most = [max((g[n] for _, g in results if g[n] is not None), default="") for n in range(3)]
        print(f"| {kind} | {len(results)} | {dict(counts)} | {most[0]} | {most[1]} | {most[2]} |")
    print("in all:", dict(sum((c for results in by_kind.values() for c, _ in results), Counter())))
    print("failed:", failed)
    return passed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data:
        os.environ["XDG_DATA_HOME"] = data
        sys.exit(not {"captures": soak_captures, "live": soak_live}[sys.argv[1]]())
