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
from contextlib import suppress

from gputop.errors.failure import GputopError
from gputop.model.capture import Recipe
from gputop.profiler.agent.find_cupti import find_bundled
from tests.gpu.commands import result, start
from tests.gpu.memory import host_kib, memory
from tests.gpu.rig import paused_jobs
from tests.support.tracing import trace_of

RACING_S = 60
KINDS = {
    "eager": 5,
    "torch-threads": 4,
    "small-graph": 3,
    "rebuild": 2,
    "restless": 6,
    "jax": 3,
    "plain": 3,
    "single": 6,
    "dormant": 2,
    "shared": 4,
    "streams": 4,
    "graphs": 4,
}
UNDER_RUN = "rebuild#0", "small-graph#1"  # so that their graphs' lines are recorded
CAPTURES, LONG_RUN = 26, 100
SETTLED = 10  # captures after which CUPTI, which leaks with each detach, is detached no more
# turn: the progress line after which gputop is killed, and the most seconds later
KILLS = {0: ("attaching", 0.06), 2: ("recording", 0.3), 15: ("recording", 0.3)}
AT_ONCE = 8
# These leave the job alone. They are counted, and may be few.
REFUSALS, MAX_REFUSED = ("drain_unknown", "kernels_may_wait", "gpu_stuck"), 0.02
LIVE_RECORDS, LIVE_SETTLED = 25_000_000, 5
LIVE_PATIENCE_S = 120
SLACK_KIB = 2048  # what a job's own allocator may add
BUFFER_KIB = 4096  # CUPTI may add one buffer to its pool at any time, on the host and the GPU
# CUPTI leaks for each new graph that it traces: over 90 captures, and until live kernels stop.
GRAPH_LEAK_KIB, LIVE_LEAK_KIB = 4096, 32768


def kill_one(job, word, delay, environment):
    """Gives "killed", or the code with which the job was refused first."""
    gputop = start(job, "250ms", env=environment)
    if reached := any(word in line for line in gputop.stderr):
        time.sleep(delay)
        gputop.kill()
    output, _ = gputop.communicate()
    return "killed" if reached else json.loads(output)["captures"][0]["error"]["code"]


def capture_one(job, turn, window_ms, environment):
    """Whether CUPTI was detached, or the failure's code. Starting the command takes most of a
    second, so most captures call the collector's code from here."""
    calls, recipe = turn % 4 == 3, Recipe(shapes=turn % 3 == 2)
    if turn % 13 == 0:
        capture = result(start(job, f"{window_ms}ms", env=environment))
        return capture["error"]["code"] if "error" in capture else not capture["cupti_attached"]
    try:
        return not trace_of(
            job, seconds=window_ms / 1000, calls=calls, recipe=recipe
        ).info.cupti_attached
    except GputopError as error:
        return error.failure.code


def soak_one(name, job):
    """Counts of what happened, and the job's memory: untouched, once settled, and at the end."""
    number = int(name.partition("#")[2])
    chance, counts, environment = random.Random(name), Counter(), dict(os.environ)
    if name.startswith(("single", "shared", "streams")) and number % 2:
        environment["GPUTOP_CUPTI"] = str(find_bundled()[0][1])
    job.order("resume")
    memories = [memory(job)]
    for turn in range(LONG_RUN if number == 0 else CAPTURES):
        if turn in KILLS:
            word, longest = KILLS[turn]
            counts[kill_one(job, word, chance.uniform(0, longest), environment)] += 1
        if turn == SETTLED:
            memories.append(memory(job))
        if name.startswith("dormant"):
            job.order("graph")  # between captures, so also after each detach
        outcome = capture_one(job, turn, 300 if "rebuild" in name else 60, environment)
        assert outcome in (True, False, "no_kernels", "kernels_unfinished", *REFUSALS), (
            f"{outcome} in turn {turn}, after {dict(counts)}; exit status {job.process.poll()}"
        )
        if outcome == "drain_unknown":  # it builds graphs, on a GPU that the others keep full
            job.order("pause")
            time.sleep(1)
            with suppress(GputopError):
                trace_of(job, "resume")
            job.order("resume")
        counts.update(["captures", {True: "detached", False: "stayed"}.get(outcome, outcome)])
    memories.append(memory(job))
    if name.startswith(("restless", "torch-threads")):  # these exit inside a window
        with suppress(GputopError):
            trace_of(job, "steps 3", during=job.finish, seconds=30)
    if job.process.poll() is None:
        job.finish()
    assert job.process.returncode == 0
    print(name, dict(counts), memories, flush=True)
    return counts, memories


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
                if number == LIVE_SETTLED:
                    before = memory(job)
                if records > LIVE_RECORDS * 1.04 or time.monotonic() > began + LIVE_PATIENCE_S:
                    break
            after = memory(job)
            gputop.terminate()
        job.finish()
    print(
        f"live: {records:,.0f} graph records in {time.monotonic() - began:.0f} s, "
        f"{dropped} dropped; mean {means[LIVE_SETTLED]} then {means[-1]} us; "
        f"host and GPU KiB {before} then {after}",
        flush=True,
    )
    return records > LIVE_RECORDS and after[1] <= before[1] and after[0] - before[0] < SLACK_KIB * 4


def growth_in(job, seconds):
    before = host_kib(job)
    time.sleep(seconds)
    return host_kib(job) - before


def soak_rebuilding():
    """A job that does nothing but instantiate graphs, under live kernels until they stop."""
    with paused_jobs("fresh") as jobs:
        job = jobs["fresh"]
        job.order("resume")
        time.sleep(1)
        untouched = growth_in(job, 4)
        trace_of(job, seconds=0.01)  # for CUPTI's own buffers
        before, began = host_kib(job), time.monotonic()
        command = ["gputop", "capture", str(job.pid), "--live", "--json", "-d", "900ms"]
        ran = subprocess.run(command, stdout=subprocess.PIPE, timeout=LIVE_PATIENCE_S, check=False)
        seconds, traced = time.monotonic() - began, host_kib(job) - before
        afterwards = growth_in(job, 4)
        job.finish()
    end = json.loads(ran.stdout.splitlines()[-1])["error"]
    print(end["message"])
    print(f"host KiB gained: {untouched} untouched, {traced} in {seconds:.0f} s of live kernels,")
    print(f"{afterwards} afterwards")
    return (
        end["code"] == "graphs_rebuilt" and traced < LIVE_LEAK_KIB and afterwards < SLACK_KIB // 8
    )


def capture_or_refusal(job):
    try:
        return "stayed" if trace_of(job, seconds=0.05).info.cupti_attached else "detached"
    except GputopError as error:
        if error.failure.code not in REFUSALS:
            raise
        return error.failure.code


def soak_races(kinds, captures):
    """Captures each of many short-lived jobs, eight at a time, and stops at the first harm."""
    end, counts = time.monotonic() + RACING_S, Counter()

    def attach_again_and_again(name):
        while time.monotonic() < end and not counts["harmed"]:
            with paused_jobs(name) as jobs:
                try:
                    jobs[name].order("resume")
                    for _ in range(captures):
                        if not counts["harmed"]:
                            counts[capture_or_refusal(jobs[name])] += 1
                    jobs[name].finish()
                    counts[name] += 1
                except (GputopError, AssertionError) as error:
                    print(name, repr(error), jobs[name].process.poll())
                    counts["harmed"] += 1

    with paused_jobs(kinds[0]), ThreadPoolExecutor(8) as pool:  # the first one compiles the job
        list(pool.map(attach_again_and_again, kinds * (8 // len(kinds))))
    print(dict(counts))
    return not counts["harmed"]


def soak_attaching():
    """Jobs that build graphs without a pause race with CUPTI's set-up."""
    return soak_races(["fresh", "updated", "captured", "captured"], captures=1)


def soak_detaching():
    """Jobs whose threads launch all the time race with a detach, most of all in CUPTI 12."""
    os.environ["GPUTOP_CUPTI"] = str(find_bundled()[0][1])
    return soak_races(["shared", "shared", "streams", "single"], captures=8)


def soak_replaying():
    """Graph launches race with the start and the end of tracing."""
    return soak_races(["replayed", "graphs", "wide", "updated"], captures=40)


def soak_kineto():
    """Trace after trace through PyTorch, at every phase of the jobs' clocks."""

    def trace_again_and_again(name, job):
        counts, chance = Counter(), random.Random(name)
        job.order("resume")
        while time.monotonic() < end and job.process.poll() is None:
            time.sleep(chance.random())
            error = result(start(job, f"{chance.choice((200, 500, 1000))}ms")).get("error")
            counts[error["code"] if error else "traced"] += 1
            if error:
                print(name, dict(counts), error, job.process.poll(), flush=True)
        return counts

    names = [f"{kind}#{number}" for kind in ("train", "healthy", "tiny") for number in range(3)]
    with (
        paused_jobs(*names, prefix=["gputop", "run", "--kineto", "--"]) as jobs,
        ThreadPoolExecutor(len(jobs)) as pool,
    ):
        end = time.monotonic() + RACING_S
        counts = sum(pool.map(trace_again_and_again, jobs, jobs.values()), Counter())
        print(dict(counts), flush=True)
        for job in jobs.values():
            job.finish()
    return list(counts) == ["traced"]


def soak_captures():
    names = [f"{kind}#{number}" for number in range(8) for kind in KINDS if number < KINDS[kind]]
    with (
        paused_jobs(*(name for name in names if name not in UNDER_RUN)) as jobs,
        paused_jobs(*UNDER_RUN, prefix=["gputop", "run", "--"]) as prepared,
        ThreadPoolExecutor(AT_ONCE) as workers,
    ):
        runs = {name: workers.submit(soak_one, name, (jobs | prepared)[name]) for name in names}
        failed = {name: run.exception() for name, run in runs.items() if run.exception()}
    by_kind, passed = defaultdict(list), not failed
    for name in runs.keys() - failed.keys():
        by_kind[name.partition("#")[0]].append(runs[name].result())
    print("| job | processes | counts | most growth in KiB, host and GPU: to settled | from then |")
    for kind, results in sorted(by_kind.items()):
        counts = sum((counts for counts, _ in results), Counter())
        first, then = (
            [max(m[step + 1][part] - m[step][part] for _, m in results) for part in (0, 1)]
            for step in (0, 1)
        )
        allowed = (GRAPH_LEAK_KIB if kind == "rebuild" else SLACK_KIB) + max(then[1], 0)
        passed &= then[0] < allowed and then[1] <= BUFFER_KIB
        print(f"| {kind} | {len(results)} | {dict(counts)} | {first} | {then} |")
    total = sum((counts for results in by_kind.values() for counts, _ in results), Counter())
    passed &= sum(total[code] for code in REFUSALS) <= MAX_REFUSED * total["captures"]
    print("in all:", dict(total))
    print("failed:", {name: repr(error)[:300] for name, error in failed.items()})
    return passed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as data:
        os.environ["XDG_DATA_HOME"] = data
        parts = {"soak": soak_captures, "soak-live": soak_live, "soak-graphs": soak_rebuilding}
        parts |= {"soak-attach": soak_attaching, "soak-detach": soak_detaching}
        parts |= {"soak-replays": soak_replaying, "soak-kineto": soak_kineto}
        sys.exit(not parts[sys.argv[1]]())
