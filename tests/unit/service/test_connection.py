"""One request that is stuck, or that finds no thread, costs only itself."""

import asyncio
import os
import threading

import pytest

from gputop.base.units import SECOND
from gputop.diagnose import hang
from gputop.errors.failure import GputopError
from gputop.linux.privileges import UserRights
from gputop.model.capture import CaptureInfo, CaptureStage, CaptureTarget
from gputop.model.snapshot import Process
from gputop.service import protocol
from gputop.service.client import Client
from gputop.service.server import capture_run, captures, connection, queries
from gputop.service.server.collector import Collector
from gputop.service.server.users import ClientUser, UserPolicy
from gputop.service.workers import tasks
from gputop.sources.timed_call import TimedCall, WorkerThread
from tests.fakes.host import FIRST_PID, MadeUpHost
from tests.fakes.machine import until

ROW = Process(os.getpid(), start_ticks=1)


def refuse(_):
    raise RuntimeError("can't start new thread")


def until_cancelled(target, duration_ns, start_ns, cancelled, options):
    yield CaptureStage.RECORDING
    cancelled.wait(duration_ns / SECOND)
    yield CaptureInfo(pid=target.pid, start_ns=0, end_ns=1)


@pytest.fixture
async def collector():
    collector = Collector(1, MadeUpHost(1, 1), tasks.CaptureBackend(until_cancelled))
    yield collector
    await collector.close()


@pytest.fixture
async def client(collector):
    client = Client(*await collector.connect())
    yield client
    client.close()


@pytest.fixture
def unstuck(monkeypatch):
    """Environments cannot be read until this is set."""
    event = threading.Event()
    monkeypatch.setattr(queries, "_QUERY_TIMEOUT_S", 600)
    monkeypatch.setattr(tasks, "read_process_environment", lambda *_: event.wait() and [])
    yield event
    event.set()


async def test_a_stuck_query_holds_back_no_other_request(collector, client, unstuck):
    stages = []
    capture = asyncio.create_task(
        client.capture([CaptureTarget(1)], 60 * SECOND, lambda *s: stages.append(s))
    )
    await until(lambda: stages)
    stuck = [
        asyncio.create_task(client.environment(ROW)) for _ in range(connection.MAX_PENDING_QUERIES)
    ]
    await asyncio.sleep(0)
    capture.cancel()
    await until(lambda: not collector.captures.is_running(1))
    with pytest.raises(GputopError, match="at most 16 questions"):
        await client.environment(ROW)
    assert not any(query.done() for query in stuck)
    unstuck.set()
    assert await asyncio.gather(*stuck) == [[]] * connection.MAX_PENDING_QUERIES


async def test_signals_keep_their_order_and_outlast_the_end_of_input(collector, monkeypatch):
    sent, second = [], threading.Event()

    def send_signal(pid, start_ticks, name):
        second.set() if name == "CONT" else second.wait(0.1)
        sent.append(name)

    monkeypatch.setattr(tasks, "send_signal", send_signal)
    reader, writer = await collector.connect()
    for number, name in enumerate(("STOP", "CONT")):
        writer.write(protocol.encode_frame(protocol.SendSignal(number, ROW.pid, 1, name)))
    writer.write_eof()
    _, *answers = [await protocol.read_reply(reader) for _ in range(3)]
    assert (sent, answers) == (["STOP", "CONT"], [protocol.Answer(0), protocol.Answer(1)])
    writer.close()


async def test_a_request_that_gets_no_thread_holds_nothing(collector, client, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        assert (await client.capture([CaptureTarget(1)], SECOND))[1].code == "no_thread"
        with pytest.raises(GputopError, match="could not start a thread"):
            await client.environment(ROW)
    assert (await client.capture([CaptureTarget(1)], 10**6))[1].info.pid == 1


async def test_another_users_quota_is_released_too(collector, monkeypatch):
    accept = collector.accept
    user = ClientUser(UserRights(os.geteuid() + 1, 0, ()), UserPolicy())
    monkeypatch.setattr(collector, "accept", lambda *streams: accept(*streams, user))
    monkeypatch.setattr(captures, "check_owner", lambda *_: None)
    client = Client(*await collector.connect())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    results = await client.capture([CaptureTarget(pid) for pid in range(1, 21)], SECOND)
    monkeypatch.undo()
    assert {error.code for error in results.values()} == {"no_thread"}  # and none is too_many
    client.close()


async def test_a_fault_in_explaining_a_failure_releases_the_process(client, monkeypatch):
    def refused(*_):
        raise GputopError("no_such_process", pid=1)

    with monkeypatch.context() as patch:
        patch.setattr(capture_run.CaptureRun, "_run_task", refused)
        patch.setattr(capture_run.CaptureRun, "_explain", lambda *_: 1 / 0)
        assert (await client.capture([CaptureTarget(1)], SECOND))[1].code == "internal_error"
    assert (await client.capture([CaptureTarget(1)], 10**6))[1].info.pid == 1


async def test_a_slow_attach_on_a_working_gpu_is_not_held_up_for_a_diagnosis(monkeypatch):
    def slow_attach(target, *_):
        yield CaptureStage.DRAINING
        yield CaptureInfo(pid=target.pid, start_ns=0, end_ns=1)

    monkeypatch.delattr(hang, "diagnose")
    collector = Collector(1, MadeUpHost(1, 1), tasks.CaptureBackend(slow_attach))
    request = protocol.StartCapture(1, [CaptureTarget(FIRST_PID)], SECOND)
    assert (await collector.captures.capture(request))[FIRST_PID].info.pid == FIRST_PID
    await collector.close()


async def test_a_call_that_gets_no_thread_keeps_its_turn(monkeypatch):
    thread, freed = WorkerThread("test"), threading.Event()
    slow, quick = TimedCall("slow", thread), TimedCall("quick", thread)
    slow.start(freed.wait)
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        assert await quick.ask(lambda: 7, 0.1) is None
    freed.set()
    assert await quick.ask(lambda: 7, 20) == 7
    thread.close()
