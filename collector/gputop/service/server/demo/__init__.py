"""A collector that plays a recording of real jobs. screenshots/record.py makes it."""

import threading
from pathlib import Path

from gputop.errors.failure import GputopError
from gputop.model.capture import Captured, Target
from gputop.profiler.agent.live import Windows
from gputop.profiler.agent.session import Events
from gputop.service.server.collector import Collector
from gputop.sources.replay import ReplaySource

RECORDING = Path(__file__).parent


def _recorded(target: Target) -> Captured:
    from gputop.formats.chrome.saved import load  # loads numpy

    path = RECORDING / f"{target.pid}.json.gz"
    if not path.exists():
        raise GputopError("not_recorded", pid=target.pid)
    trace = load(path)
    return Captured(trace.info, trace.to_chunks())


def _recorded_capture(
    target: Target, duration_ns: int, start_ns: int | None, cancelled: threading.Event
) -> Events:
    captured = _recorded(target)
    yield from captured.chunks
    yield captured.info


def _recorded_windows(
    target: Target, window_ns: int, cancelled: threading.Event, stopped: threading.Event
) -> Windows:
    captured = _recorded(target)
    while not (cancelled.is_set() or stopped.is_set()):
        yield captured
        stopped.wait(1)
    yield captured.info


def demo_collector(interval_s: float) -> Collector:
    source = ReplaySource(RECORDING / "snapshots.jsonl.gz")
    return Collector(interval_s, source, _recorded_capture, _recorded_windows)
