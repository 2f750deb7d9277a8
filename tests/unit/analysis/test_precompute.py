"""Threads change nothing but the time, and none outlives the analysis."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from gputop.analysis import precompute
from gputop.analysis.core.index import TraceIndex, cached_on_index
from gputop.analysis.report import analyse
from gputop.formats.parallel import limits
from gputop.formats.read import read
from gputop.model.combined import combined
from tests.fakes.machine import ROOT


@pytest.fixture(scope="module")
def trace():
    return combined(read([ROOT / "tests/data/faults"]))


@pytest.fixture
def started(monkeypatch):
    """Give four CPUs and ample memory. Return the threads that start."""
    threads, start = [], threading.Thread.start
    monkeypatch.setattr(limits, "_count_cpus", lambda: 4)
    monkeypatch.setattr(limits, "_read_spare_memory", lambda: 8 << 30)
    monkeypatch.setattr(threading.Thread, "start", lambda each: start(each) or threads.append(each))
    yield threads
    assert not any(thread.is_alive() for thread in threads)


def test_only_a_large_trace_gets_threads_and_its_report_is_the_same(trace, started, monkeypatch):
    alone = analyse(trace)
    assert alone.findings and len(alone.devices) > 1 and not started
    monkeypatch.setattr(precompute, "MIN_EVENTS", 0)
    assert analyse(trace) == alone
    assert 0 < len(started) <= 3


def test_a_host_that_is_short_of_memory_starts_no_thread(trace, started, monkeypatch):
    monkeypatch.setattr(precompute, "MIN_EVENTS", 0)
    monkeypatch.setattr(limits, "_read_spare_memory", lambda: 100 << 20)
    assert analyse(trace).findings and not started


def test_a_host_that_refuses_threads_gets_the_same_report(trace, started, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    alone = analyse(trace)
    monkeypatch.setattr(precompute, "MIN_EVENTS", 0)
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert analyse(trace) == alone


def test_a_result_that_threads_want_at_once_is_computed_once(trace):
    @cached_on_index
    def compute(_):
        time.sleep(0.05)
        return object()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(compute, [TraceIndex(trace)] * 4))) == 1
