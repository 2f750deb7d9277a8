"""The leak that CUPTI before 13.2 has once a window has closed on unfinished work."""

import json
import subprocess
import time
from contextlib import contextmanager

import pytest

from gputop.errors.failure import GputopError
from tests.fakes.machine import wait_for
from tests.gpu.cupti import for_each_cupti, use_cupti_12
from tests.gpu.memory import memory
from tests.gpu.rig import paused_jobs
from tests.support.tracing import failure_of, header_of, trace_of

BUFFER_KIB = 4096  # for 100,000 records. CUPTI begins with three, and may add one at any time


@contextmanager
def launching(name):
    """Start a job, and let it launch kernels."""
    with paused_jobs(name) as jobs:
        jobs[name].order("resume")
        yield jobs[name]


def watch_live(job, records):
    """Follow live kernels for so many records. Return the error that ended them sooner, if any."""
    command = ["gputop", "capture", str(job.pid), "--live", "--json", "-d", "900ms"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as gputop:
        for line in map(json.loads, gputop.stdout):
            if "error" in line:
                return line["error"]
            records -= line["kernels_per_s"] * line["sampled_us"] / 1e6 / line["windows"]
            if records < 0:
                gputop.terminate()
                return None
    raise AssertionError("live kernels ended with no reason")


def gpu_growth_kib(job, before):
    after = memory(job)
    print(f"host and GPU KiB {before}, then {after}; {header_of(job).leaked_records} counted")
    return after[1] - before[1]


@pytest.mark.parametrize(
    ("name", "orders", "is_old"),
    [
        ("rapid", ["stall"], False),
        ("rapid", ["pause", "spin 3"], True),  # more launches would end the wait of CUPTI 12
        ("replayed", ["stall"], False),
    ],
)
def test_a_kernel_of_seconds_begins_no_leak(name, orders, is_old, monkeypatch):
    if is_old:
        use_cupti_12(monkeypatch)
    with launching(name) as job:
        trace = trace_of(job, *orders, seconds=0.1)
        job.order("resume")
        print(trace.info.lasting_cost)
        assert (trace.end - trace.start).max() > 2e9
        before = memory(job)
        assert watch_live(job, 800_000) is None
        assert gpu_growth_kib(job, before) <= BUFFER_KIB
        job.finish()


def test_a_leak_that_has_begun_is_limited():
    with launching("rapid") as job:
        assert "leaks" in trace_of(job, "spin 7", seconds=0.1).info.lasting_cost
        job.order("wait")
        before = memory(job)
        error = watch_live(job, 2_000_000)
        print(error)
        assert error["code"] == "cupti_leaks"
        assert gpu_growth_kib(job, before) <= 8 * BUFFER_KIB
        with pytest.raises(GputopError, match="has leaked"):
            for _ in range(60):
                trace_of(job, seconds=1)
        assert gpu_growth_kib(job, before) <= 24 * BUFFER_KIB
        job.finish()


def test_what_cupti_12_leaks_while_it_waits_to_stop_is_counted(monkeypatch):
    use_cupti_12(monkeypatch)
    with launching("rapid") as job:
        trace = trace_of(job, "spin 7", seconds=0.1)  # too short to reach the limit on captures
        assert ("leaks" in trace.info.lasting_cost, trace.info.dropped) == (True, 0)
        before = memory(job)
        job.order("wait")
        time.sleep(1)
        growth_kib = gpu_growth_kib(job, before)
        assert 0 < growth_kib <= (header_of(job).leaked_records / 100_000 + 1) * BUFFER_KIB
        trace = trace_of(job, seconds=0.1)
        assert (len(trace) > 0, trace.info.dropped) == (True, 0)
        job.finish()


@for_each_cupti(".so.12")
def test_a_cupti_12_that_cannot_stop_leaks_no_more_than_the_limit(library, monkeypatch):
    monkeypatch.setenv("GPUTOP_CUPTI", str(library))
    with launching("rapid") as job:
        kernels_end = time.monotonic() + 20
        trace_of(job, *["spin 5"] * 4, seconds=0.1)
        wait_for(lambda: header_of(job).leaked_records >= 2_000_000)
        time.sleep(0.7)  # for the last large buffer to fill
        before = memory(job)
        time.sleep(1.5)
        assert gpu_growth_kib(job, before) < BUFFER_KIB
        assert time.monotonic() < kernels_end
        assert failure_of(job).code == "cupti_leaks"
        job.finish()


@for_each_cupti()
def test_a_leak_is_reported_in_just_the_releases_that_have_it(library, monkeypatch):
    monkeypatch.setenv("GPUTOP_CUPTI", str(library))
    with launching("rapid") as job:
        before = []

        def begin_long_kernel():
            before.extend(memory(job))
            job.order("spin 6")

        info = trace_of(job, during=begin_long_kernel, seconds=0.1).info
        job.order("wait")
        watch_live(job, 800_000)
        assert (gpu_growth_kib(job, before) > BUFFER_KIB) == ("leaks" in info.lasting_cost)
        assert info.dropped == 0
        job.finish()


@for_each_cupti()
def test_a_long_kernel_in_a_long_window_drops_nothing(library, monkeypatch):
    monkeypatch.setenv("GPUTOP_CUPTI", str(library))
    with launching("rapid") as job:
        trace = trace_of(job, "spin 4", seconds=3.5)
        print(len(trace), trace.info.warnings)
        assert (len(trace) > 250_000, trace.info.dropped) == (True, 0)
        job.finish()
