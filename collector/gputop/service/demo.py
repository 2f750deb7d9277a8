"""A collector that plays a recording of real jobs. screenshots/record.py makes it."""

import threading
from pathlib import Path

from gputop.capture.session import Events
from gputop.model.capture import Target
from gputop.model.failure import GputopError
from gputop.service.collector import Collector
from gputop.sources.replay import ReplaySource

RECORDING = Path(__file__).with_name("recording")


def _recorded_capture(
    target: Target, duration_ns: int, start_ns: int | None, cancelled: threading.Event
) -> Events:
    from gputop.formats.saved import load  # loads numpy

    path = RECORDING / f"{target.pid}.json.gz"
    if not path.exists():
        raise GputopError("not_recorded", pid=target.pid)
    trace = load(path)
    yield from trace.to_chunks()
    yield trace.info


def demo_collector(interval_s: float) -> Collector:
    return Collector(interval_s, ReplaySource(RECORDING / "snapshots.jsonl.gz"), _recorded_capture)
