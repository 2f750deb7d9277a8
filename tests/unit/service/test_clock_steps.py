"""The host's clock is set, forwards or back, while gputop runs."""

import os
import threading
import time
from types import SimpleNamespace

import msgspec
import pytest
from msgspec.structs import replace

from gputop.base import monotonic
from gputop.base.units import format_local_time
from gputop.errors.failure import GputopError
from gputop.history.player import RecordingPlayer
from gputop.history.recording import RecordingReader, SeekableRecordingReader
from gputop.linux.procfs import read_stat
from gputop.model.gpu import GRAPHED_GPU_METRICS, Gpu
from gputop.model.snapshot import Process, Snapshot
from gputop.profiler.kineto.address import TraceRequest
from gputop.profiler.kineto.client import tracking
from gputop.profiler.kineto.config import parse_config
from gputop.profiler.kineto.server import wire
from gputop.profiler.kineto.server.poll_socket import Sender
from gputop.profiler.kineto.server.registry import PollerRegistry
from gputop.service.server.sampler import Sampler
from gputop.sources.health.tracker import HealthTracker
from gputop.sources.local import LiveSource
from gputop_tui.monitor.charts import draw_large_chart
from gputop_tui.monitor.history_view import HistoryView
from tests.fakes.host import START

HOLDER = Process(7, 0, gpu_memory_bytes=8 << 30, sm_pct=0, start_ticks=1, type="compute")


@pytest.fixture(params=[3600, -3600, -20], ids=str)
def step_s(request):
    return request.param


@pytest.fixture
def set_clock(monkeypatch, step_s):
    real = time.time
    return lambda: monkeypatch.setattr(time, "time", lambda: real() + step_s)


def judged(step_s, seconds=40):
    """A sample a second. An Xid and a slowdown come at 10 s, and the step at 30 s."""
    health = HealthTracker(600)
    for second in range(1, seconds + 1):
        gpu = Gpu(0, utilization_pct=second % 100)
        gpu = replace(gpu, throttle_reasons=("thermal slowdown",) if second == 10 else ())
        wall = START + second + (step_s if second > 30 else 0)
        snapshot = Snapshot(
            time=wall, monotonic_s=START + second, host="", gpus=(gpu,), processes=(HOLDER,)
        )
        yield health.annotate(snapshot, [(0, wall, 31)] if second in (10, 35) else [])


def test_alerts_and_idle_times_take_no_notice(step_s):
    def summary(snapshot):
        alerts = [alert.kind for alert in snapshot.gpus[0].alerts]
        return alerts, snapshot.processes, [(e.kind, e.monotonic_s) for e in snapshot.events]

    stepped = list(judged(step_s, 640))
    assert list(map(summary, stepped)) == list(map(summary, judged(0, 640)))
    events = [event for snapshot in stepped for event in snapshot.events]
    assert [(e.kind, e.monotonic_s - START, e.time - e.monotonic_s) for e in events] == [
        *(("xid", 10, 0), ("throttled", 10, 0), ("xid", 35, step_s)),
        *(("throttled", 70, step_s), ("idle_process", 601, step_s)),
    ]


def test_graphs_stay_whole_and_their_axis_follows_the_clock(step_s):
    past = HistoryView(1)
    for past.snapshot in judged(step_s):
        past.add(past.snapshot)
    (gpu,), metric = past.snapshot.gpus, GRAPHED_GPU_METRICS[0]
    assert past.series(gpu, metric, 40, 1) == list(range(1, 41))
    assert [event.monotonic_s - START for event in past.events] == [10, 10, 35]
    lines, _ = draw_large_chart(past, gpu, metric, 0, 80, 10)
    assert lines[-1].segments[-1].text.endswith(format_local_time(past.snapshot.time))


async def test_a_recording_plays_through_a_step_and_without_the_monotonic_clock(step_s, tmp_path):
    async def played(snapshots):
        (path := tmp_path / "saved").write_bytes(msgspec.json.Encoder().encode_lines(snapshots))
        player = RecordingPlayer(recording := SeekableRecordingReader(path))
        player.seek(99)
        last = await player.snapshot()
        recording.close()
        track = player.history.track_for(last.gpus[0])
        return player.length_s, track.series("utilization_pct", last.steady_time, 1, 40)

    wall_only = msgspec.to_builtins(list(judged(0)))
    for each in wall_only:
        del each["monotonic_s"]
        each["events"] = ()
    assert await played(judged(step_s)) == await played(wall_only) == (39, list(range(1, 41)))


def test_a_recording_with_an_absurd_monotonic_time_is_refused(tmp_path):
    (path := tmp_path / "saved").write_text('{"time": 1, "host": "", "monotonic_s": -1e18}')
    with pytest.raises(GputopError, match="`monotonic_s` is out of range"):
        list(RecordingReader(path))


async def test_samples_and_notes_have_both_clocks(set_clock, step_s):
    sampler = Sampler(source := LiveSource(), 1)
    before = await source.sample()
    set_clock()
    events = []
    sampler.events.add_listener(events.extend)
    sampler.publish_event("capture", "", 1, time.time())
    after = await source.sample()
    source.close()
    (event,) = events
    assert before.monotonic_s - 0.01 <= event.monotonic_s <= after.monotonic_s + 0.01
    aheads = [each.time - each.monotonic_s for each in (before, event, after)]
    assert [round(ahead - aheads[0]) for ahead in aheads] == [0, step_s, step_s]


def test_a_poller_is_kept_and_its_start_time_is_the_wall_clocks(set_clock, monkeypatch):
    replies, pid = [], os.getpid()
    registry = PollerRegistry(lambda _, reply: not replies.append(reply[40:].decode()))
    monkeypatch.setattr(wire, "decode", lambda _: SimpleNamespace(busy=False))
    registry.handle_datagram(b"", Sender(b"", pid, os.getuid(), time.time() - 2))
    set_clock()
    registry.drop_stale()
    registry.add_request(
        TraceRequest([pid], read_stat(pid).start_ticks, "A=1", lead_s=5), os.getuid(), id
    )
    registry.handle_datagram(b"", Sender(b"", pid, os.getuid(), time.time() + 0.2))
    assert [poller.interval_s for poller in registry.pollers()] == [2]
    assert parse_config(replies[-1]).start_s(0) == pytest.approx(time.time() + 5, abs=1)


def test_the_wait_for_a_trace_is_neither_cut_short_nor_prolonged(set_clock, monkeypatch):
    clock = SimpleNamespace(ahead_s=0)
    now, wall = monotonic.now, time.time()
    monkeypatch.setattr(monotonic, "now", lambda: now() + clock.ahead_s)

    def listen(_):
        set_clock()
        clock.ahead_s += 1
        return []

    output = SimpleNamespace(partial_size=None, finished=False, check_writable=lambda: None)
    job = SimpleNamespace(pid=1, is_alive=lambda: True)
    follower = tracking.RequestTracker(job, None, output, 10, threading.Event())
    config = parse_config(f"PROFILE_START_TIME={wall * 1000:.0f}\nACTIVITIES_DURATION_MSECS=900")
    with pytest.raises(GputopError):
        for _ in follower._await_file(SimpleNamespace(listen=listen), config):
            assert clock.ahead_s < 12
    assert clock.ahead_s in (10, 11)
    assert follower.start_s == pytest.approx(wall, abs=0.01)
