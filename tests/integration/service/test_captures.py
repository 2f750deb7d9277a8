"""The collector's capture manager, with stand-in jobs and no client."""

import asyncio
import time

import pytest

from gputop.base.units import MILLISECOND, SECOND
from gputop.diagnose import hang
from gputop.formats.chrome.saved import load_capture
from gputop.model.capture import CaptureTarget
from gputop.model.gpu import Gpu
from gputop.model.snapshot import Process, Snapshot
from gputop.profiler.agent import session
from gputop.profiler.host.stacks import attach_is_starved
from gputop.service import protocol
from gputop.service.server.collector import Collector
from tests.fakes.host import MadeUpHost
from tests.fakes.machine import until, wait_for


class SpinningGpu(MadeUpHost):
    """A source whose one GPU is kept busy by `pids`, with no memory traffic."""

    pids = ()

    async def sample(self):
        gpus = (Gpu(0, utilization_pct=100, dram_active_pct=0),)
        processes = tuple(Process(pid, 0) for pid in self.pids)
        return Snapshot(time=time.time(), host="node1", gpus=gpus, processes=processes)


@pytest.fixture
async def collector():
    collector = Collector(1, source := SpinningGpu(0, 0))
    collector.source = source
    yield collector
    await collector.close()


def request_for(*pids, duration_ns=300 * MILLISECOND):
    return protocol.StartCapture(1, [CaptureTarget(pid) for pid in pids], duration_ns)


async def test_the_collector_captures_and_saves_by_itself(machine, collector, tmp_path):
    job, absent = machine.running(), 2**22 + 1
    results = await collector.captures.capture_and_save(request_for(job.pid, absent))
    path = results[job.pid].file.path
    trace = load_capture(path)
    assert path.is_relative_to(tmp_path / "data")
    assert (trace.info.pid, trace.info.host, len(trace) > 0) == (job.pid, "node1", True)
    assert results[absent].error.code == "no_such_process"
    assert [(event.kind, event.pid) for event in collector.event_log.after()] == [
        ("capture", job.pid)
    ]
    job.finish()


async def test_a_process_is_held_until_its_capture_is_cancelled(machine, collector):
    job, captures = machine.running(), collector.captures
    first = asyncio.create_task(captures.capture(request_for(job.pid, duration_ns=60 * SECOND)))
    await until(lambda: captures.is_running(job.pid))
    assert (await captures.capture(request_for(job.pid)))[job.pid].code == "capture_running"
    first.cancel()
    await until(lambda: not captures.is_running(job.pid))
    job.finish()


async def test_a_rank_waits_out_its_siblings_drain_check(machine, collector, monkeypatch):
    monkeypatch.setattr(session, "_SIBLINGS_TIMEOUT_S", 0)
    quick, slow = machine.running(), machine.running()
    drained_ns = time.time_ns() + 1500 * MILLISECOND
    slow.order("long 1500")
    outcomes = await collector.captures.capture(request_for(quick.pid, slow.pid))
    assert min(outcome.info.start_ns for outcome in outcomes.values()) > drained_ns


async def test_threads_that_crowd_out_the_attach_are_not_called_stuck(
    machine, collector, monkeypatch
):
    # On busy cores a thread that waits its turn seems to spin, so one look is not enough.
    monkeypatch.setattr(
        hang, "attach_is_starved", lambda pid: wait_for(lambda: attach_is_starved(pid))
    )
    monkeypatch.setattr(session, "STAGE_TIMEOUT_S", 2.5)
    job = machine.job(FAKE_LATE_KERNEL="600000")
    job.order("churn")
    collector.source.pids = [job.pid]
    failure = (await collector.captures.capture(request_for(job.pid)))[job.pid]
    assert (failure.code, "next pause" in failure.fix) == ("driver_crowded", True)
