"""A collector that captures a stand-in job by itself. Its samples are made up, and come fast."""

import asyncio
import os
import threading
import time
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
import pytest

from gputop.history.answers.ask import answer
from gputop.history.slowdowns.cause import explain
from gputop.history.store.thinning import Limits
from gputop.history.store.writer import HistoryWriter
from gputop.linux.procfs import read_stat
from gputop.model.diff import Diff
from gputop.model.gpu import Gpu
from gputop.model.past import AccountQuestion
from gputop.model.snapshot import Process, Snapshot
from gputop.service.server.collector import Collector
from gputop.service.server.slowdowns import capturer, folder
from tests.support.stepping_jobs import SLOW_LINE, start_stepping_job


class FastHost:
    """Its clock moves 5 s with each sample, and stands still while `until` is reached."""

    has_late_call = False

    def __init__(self, pid, **fields):
        self.time = self.until = time.time() - 7200
        self.busy = 90
        ticks = read_stat(pid).start_ticks
        usual = {"command": "python train.py", "uid": os.geteuid(), "start_ticks": ticks}
        self.row = Process(pid, 0, gpu_memory_bytes=1 << 30, **usual | fields)

    async def sample(self):
        while self.time >= self.until:
            await asyncio.sleep(0.01)
        self.time += 5
        gpus = (Gpu(0, utilization_pct=self.busy),)
        return Snapshot(time=self.time, host="n", gpus=gpus, processes=(self.row,))

    def close(self):
        pass


@asynccontextmanager
async def watching(machine, host):
    """Yield a function that plays some time at a load, and returns the next event of a kind."""
    collector = Collector(0.001, host)
    collector.record(machine.history, Limits(), captures_slowdowns=True)
    events = asyncio.Queue()
    collector.sampler.events.add_listener(lambda batch: list(map(events.put_nowait, batch)))

    async def play(seconds, busy, kind):
        host.busy, host.until = busy, host.until + seconds
        while (event := await asyncio.wait_for(events.get(), 60)).kind != kind:
            pass
        return event

    try:
        yield play
    finally:
        await collector.close()


@pytest.fixture(autouse=True)
def short_windows(monkeypatch):
    monkeypatch.setattr(capturer, "_MIN_WINDOW_NS", 500_000_000)


async def test_the_event_names_the_line_and_holds_the_diff(machine):
    job = start_stepping_job(machine)
    async with watching(machine, FastHost(job.pid)) as play:
        await play(200, 90, "capture")
        job.order("change(delay_s, 0.03)")
        event = await play(150, 25, "slowdown")
        await play(450, 90, "slowdown_ended")
        again = await play(150, 40, "slowdown")
    where = event.slowdown.where
    assert Path(where.file).read_text().splitlines()[where.line - 1].strip() == SLOW_LINE
    assert f"train.py:{where.line} in fetch_shard" in event.message
    assert "captured less than 10 min ago" in again.slowdown.not_captured
    assert job.order("cupti.fake_cupti_finalizes()") == 2

    account, _ = answer(machine.history, AccountQuestion(since=0, until=time.time()))
    stored = next(each for each in account.events if each.slowdown)
    files = stored.slowdown.before_file, stored.slowdown.after_file
    diff = machine.json("diff", *files)
    assert stored.diff["step"] == diff["step"]
    steps, cause, _ = explain(msgspec.convert(diff, Diff))  # a busy host may blur the steps
    assert f"{steps or 'to 25%'}; {cause}." in event.message
    assert f"gputop diff {files[0]}" in machine.run("history").stdout


@pytest.mark.parametrize(
    ("fields", "reason"),
    [({}, "cannot be watched"), ({"world_size": 8, "rank_group": "a"}, "several GPUs")],
)
async def test_a_job_that_could_be_left_slower_is_skipped_and_says_so(machine, fields, reason):
    job = machine.running("steps")
    async with watching(machine, FastHost(job.pid, **fields)) as play:
        skipped = await play(200, 90, "capture_skipped")
        event = await play(150, 45, "slowdown")
    assert reason in skipped.message and reason in event.message
    assert "fell from 90% to 45%" in event.message
    assert (job.order("subscribed"), job.order("finalizes")) == (0, 0)
    job.finish()


async def test_a_disk_that_hangs_holds_up_no_sample(machine, monkeypatch):
    freed, write = threading.Event(), HistoryWriter.write
    monkeypatch.setattr(HistoryWriter, "write", lambda *given: (freed.wait(), write(*given)))
    async with watching(machine, FastHost(machine.job().pid, world_size=2)) as play:
        await play(200, 90, "capture_skipped")
        await play(150, 45, "slowdown")
        freed.set()
    account, _ = answer(machine.history, AccountQuestion(since=0, until=time.time()))
    assert account.recorded_s >= 280 and any(each.slowdown for each in account.events)


def test_the_captures_are_bounded_in_size_and_age(tmp_path, monkeypatch):
    monkeypatch.setattr(folder, "MAX_FOLDER_BYTES", 300)
    captures = folder.CaptureFolder(tmp_path / "h.db")
    paths = [captures.make_path(pid, "before") for pid in range(5)]
    for age, path in enumerate(paths):
        path.write_bytes(bytes(100))
        os.utime(path, (time.time() - 100 * age,) * 2)
    captures.prune(9999, in_use={paths[4]})
    assert [path.exists() for path in paths] == [True, True, False, False, True]
    captures.prune(50, in_use=set())
    assert list(captures.path.iterdir()) == paths[:1]
