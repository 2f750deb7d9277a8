"""A collector that plays a recording of real jobs. screenshots/record.py makes it."""

import threading
from pathlib import Path

from gputop.errors.failure import GputopError
from gputop.model.capture import CaptureTarget, RawCapture
from gputop.profiler.agent.live import LiveEvents
from gputop.profiler.agent.session import CaptureItems
from gputop.service.server.collector import Collector
from gputop.service.server.demo.source import DemoSource
from gputop.service.workers.tasks import CaptureBackend

DEMO_DATA_DIR = Path(__file__).parent


def _load_capture(target: CaptureTarget) -> RawCapture:
    from gputop.formats.chrome.saved import load_capture  # loads numpy

    path = DEMO_DATA_DIR / f"{target.pid}.json.gz"
    if not path.exists():
        raise GputopError("not_recorded", pid=target.pid)
    trace = load_capture(path)
    return RawCapture(trace.info, trace.to_chunks())


def _replay_capture(target: CaptureTarget, *_: object) -> CaptureItems:
    captured = _load_capture(target)
    yield from captured.chunks
    yield captured.info


def _replay_live_windows(
    target: CaptureTarget, window_ns: int, cancelled: threading.Event, stopped: threading.Event
) -> LiveEvents:
    captured = _load_capture(target)
    while not (cancelled.is_set() or stopped.is_set()):
        yield captured
        stopped.wait(1)
    yield captured.info


def start_demo_collector(interval_s: float) -> Collector:
    source = DemoSource(DEMO_DATA_DIR / "snapshots.jsonl.gz")
    return Collector(interval_s, source, CaptureBackend(_replay_capture, _replay_live_windows))
