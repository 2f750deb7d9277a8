"""A collector that plays a recording of real jobs. screenshots/record.py makes it."""

import gzip
import itertools
import threading
from pathlib import Path

import msgspec

from gputop.errors.failure import GputopError
from gputop.model.capture import CaptureTarget, RawCapture
from gputop.model.snapshot import Snapshot
from gputop.profiler.agent.live import LiveEvents
from gputop.profiler.agent.session import CaptureItems
from gputop.service.server.collector import Collector
from gputop.service.workers.tasks import CaptureBackend

DEMO_DATA_DIR = Path(__file__).parent


class _DemoSource:
    """Plays one of our own gzipped recordings in a loop, a line for each sample."""

    has_late_call = False

    def __init__(self, path: Path) -> None:
        recorded = msgspec.json.Decoder(Snapshot).decode_lines(gzip.decompress(path.read_bytes()))
        lap_s = recorded[-1].steady_time - recorded[0].steady_time + 1
        # Time runs on from one lap to the next, or the graphs would start again.
        self._snapshots = (
            msgspec.structs.replace(
                snapshot,
                time=round(snapshot.time + lap * lap_s, 3),
                monotonic_s=round(snapshot.steady_time + lap * lap_s, 3),
                recording=True,
            )
            for lap in itertools.count()
            for snapshot in recorded
        )

    async def sample(self) -> Snapshot:
        return next(self._snapshots)

    async def check_health(self) -> bool:
        return True

    def close(self) -> None:
        """Nothing is held open."""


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
    source = _DemoSource(DEMO_DATA_DIR / "snapshots.jsonl.gz")
    return Collector(interval_s, source, CaptureBackend(_replay_capture, _replay_live_windows))
