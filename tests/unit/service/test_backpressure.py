"""Clients that do not read."""

import tracemalloc

import pytest

from gputop.base.units import SECOND
from gputop.model.capture import CaptureTarget, Chunk
from gputop.model.snapshot import Process, Snapshot
from gputop.service import protocol
from gputop.service.client import Client
from gputop.service.server import connection
from gputop.service.server.collector import Collector
from gputop.service.workers.tasks import CaptureBackend
from tests.fakes.machine import until


class CountingSource:
    """Snapshots of a megabyte, which soon fill a socket."""

    has_late_call = False
    count = 0

    async def sample(self):
        self.count += 1
        return Snapshot(time=self.count, host="", processes=(Process(1, command="x" * 2**20),))

    async def check_health(self):
        return True

    def close(self):
        pass


async def test_a_stalled_client_neither_stops_sampling_nor_grows_memory(monkeypatch):
    monkeypatch.setattr(connection, "MIN_INTERVAL_S", 0)
    source = CountingSource()
    collector = Collector(0.002, source)
    reader, writer = await collector.connect()
    writer.write(protocol.encode_frame(protocol.Subscribe(0.002)))
    await until(lambda: source.count > 20)
    tracemalloc.start()
    await until(lambda: source.count > 220)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 5 * 2**20

    replies = [await protocol.read_reply(reader) for _ in range(4)]
    assert replies[-1].snapshot.time > 220  # it skips to the present
    writer.close()
    await collector.close()


async def test_a_stalled_client_holds_back_its_capture_and_is_dropped(monkeypatch):
    monkeypatch.setattr(connection, "SEND_TIMEOUT_S", 0.3)
    made, ended = [], []

    def endless(*_):
        try:
            while True:
                made.append(None)
                yield Chunk([], {"start": bytes(2**20)})
        finally:
            ended.append(None)

    collector = Collector(1, CountingSource(), CaptureBackend(endless))
    _, writer = await collector.connect()
    writer.write(protocol.encode_frame(protocol.StartCapture(1, [CaptureTarget(1)], 10**9)))
    await until(lambda: ended)
    assert len(made) <= 2
    writer.close()
    await collector.close()


@pytest.mark.parametrize(
    ("fault", "code"), [(KeyError, "internal_error"), (ConnectionResetError, "system_error")]
)
async def test_a_fault_in_a_capture_reaches_its_client(fault, code):
    def faulty(*_):
        raise fault("no such thing")

    collector = Collector(1, CountingSource(), CaptureBackend(faulty))
    client = Client(*await collector.connect())
    (error,) = (await client.capture([CaptureTarget(1)], SECOND)).values()
    assert (error.code, "no such thing" in error.message) == (code, True)
    client.close()
    await collector.close()
