"""Runs the real capture code in the test's process."""

import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from gputop.errors.failure import GputopError
from gputop.linux.process import ProcessHandle
from gputop.model.capture import CaptureInfo, CaptureStage, CaptureTarget, Chunk
from gputop.model.trace import Trace
from gputop.profiler.agent.session import CaptureOptions, capture
from gputop.profiler.agent.shared_memory import peek_header

# The environment of a job whose unfinished work is soon given up, as its CUPTI does not then leak.
SHORT_WAITS = {"FAKE_CUPTI_VERSION": "130200"}


class HeldOpen(CaptureOptions):
    """Options whose window outlasts whatever its reader does on `RECORDING`, on any host."""

    def choose_length(self, session):
        return super().choose_length(session) or SimpleNamespace(needs_more=lambda *_: False)


def events(pid, seconds=0.3, start_ticks=None, start_ns=None, **options):
    target = CaptureTarget(pid, start_ticks)
    return capture(target, int(seconds * 1e9), start_ns, threading.Event(), HeldOpen(**options))


def trace_of(
    job, *orders, seconds=0.3, during=None, on_counting=None, stop_after_orders=False, **options
):
    """Capture the job, giving it the orders inside the window."""
    chunks, ordering = [], None
    if stop_after_orders:  # however long they take
        seconds, options["stopped"] = 60, threading.Event()

    def give_orders():
        for order in orders:
            job.order(order)
        if during:
            during()

    for item in events(job.pid, seconds, **options):
        if item == CaptureStage.RECORDING and stop_after_orders:
            # On a thread, since the agent gives up if this one sends no heartbeat for 5 s.
            pool = ThreadPoolExecutor(1)
            ordering = pool.submit(give_orders)
            ordering.add_done_callback(lambda _: options["stopped"].set())
            pool.shutdown(wait=False)
        elif item == CaptureStage.RECORDING:
            give_orders()
        elif item == CaptureStage.COUNTING and on_counting:
            on_counting()
        elif isinstance(item, Chunk):
            chunks.append(item)
        elif isinstance(item, CaptureInfo):
            if ordering:
                ordering.result()
            return Trace.from_chunks(item, chunks)
    raise AssertionError("the capture gave no result")


def failure_of(job, *orders, **options):
    with pytest.raises(GputopError) as raised:
        trace_of(job, *orders, **options)
    assert raised.value.failure.fix
    return raised.value.failure


def header_of(job):
    """Return a copy of the header of the job's agent."""
    return peek_header(ProcessHandle(job.pid))


def names(trace):
    return [trace.names[name] for name in trace.name]
