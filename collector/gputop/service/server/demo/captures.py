"""Plays the demo's captures back.

Each is part of a default capture of a real job, with PyTorch 2.11. The two of
tests/gpu/jobs/slowing.py are of one process on an H100, with its loader slow and fast. The third
is of benchmarks/findings/jobs/busy.py on an H200. Only their pids, commands, folders, host and GPU
numbers were replaced.
"""

import threading

from msgspec.structs import replace

from gputop.errors.failure import GputopError
from gputop.model.capture import CaptureTarget, RawCapture
from gputop.profiler.agent.live import LiveEvents
from gputop.profiler.agent.session import CaptureItems
from gputop.service.server.demo.jobs import CAPTURE_DIR, JOBS
from gputop.service.workers.tasks import CaptureBackend

_FILES = {job.pid: CAPTURE_DIR / job.capture for job in JOBS if job.capture}


def _load_capture(target: CaptureTarget) -> RawCapture:
    from gputop.formats.chrome.saved import load_capture  # loads numpy

    if target.pid not in _FILES:
        raise GputopError("not_recorded", pid=target.pid, others=", ".join(map(str, _FILES)))
    trace = load_capture(_FILES[target.pid])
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
    yield replace(captured.info, cupti_attached=None)  # no tracer was put in, or taken out


BACKEND = CaptureBackend(_replay_capture, _replay_live_windows)
