"""The sampler's listeners."""

import asyncio
import logging

from gputop.service.server import sampler
from gputop.service.server.collector import Collector
from tests.fakes.host import FIRST_PID, MadeUpHost
from tests.fakes.machine import until


async def test_listeners_get_every_snapshot_and_event_even_if_one_fails():
    collector = Collector(0.001, source := MadeUpHost(1, 1), keep_history=False)
    source.xids = [(0, 31)]
    snapshots, events = [], []
    collector.sampler.snapshots.add_listener(lambda _: 1 / 0)
    collector.sampler.snapshots.add_listener(snapshots.append)
    collector.sampler.events.add_listener(events.extend)
    await until(lambda: len(snapshots) > 3)
    collector.sampler.publish_event("signal", "It was sent SIGTERM.", FIRST_PID)
    assert [(event.kind, event.gpu) for event in events] == [("xid", 0), ("signal", 0)]
    assert (collector.event_log.after(), collector.history.pack()) == (tuple(events), [])

    collector.sampler.snapshots.remove_listener(snapshots.append)
    count = source.second
    await until(lambda: source.second > count)
    assert len(snapshots) == count
    await collector.close()


async def test_a_feed_asks_for_its_interval_and_repeats_no_event():
    collector = Collector(3600, source := MadeUpHost(1, 1))
    source.xids = [(0, 31)]
    feed, received = collector.feed(), asyncio.Queue()
    kinds = []
    for _ in range(2):
        task = asyncio.create_task(feed.run(0.001, received.put))
        for _ in range(3):
            kinds += [event.kind for event in (await received.get()).events]
        task.cancel()
    assert kinds == ["xid"]
    await collector.close()


async def test_a_lasting_fault_is_logged_once(caplog):
    class Faulty(MadeUpHost):
        async def sample(self):
            raise KeyError(self.take().host)

    caplog.set_level(logging.DEBUG, sampler.logger.name)
    collector = Collector(0.001, source := Faulty(1, 1))
    await until(lambda: source.second > 2)
    assert caplog.messages.count("Cannot sample") == 1
    await collector.close()


async def test_sampling_outlives_a_fault_in_the_check_between_samples(monkeypatch):
    class Faulty(MadeUpHost):
        async def check_health(self):
            raise RuntimeError("can't start new thread")

    monkeypatch.setattr(sampler, "_HEALTH_CHECK_INTERVAL_S", 0.01)
    collector = Collector(60, source := Faulty(1, 1))
    await until(lambda: source.second > 2)
    assert collector.sampler.latest.error is None
    await collector.close()
