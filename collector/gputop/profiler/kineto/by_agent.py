"""Serves a request from `dyno` with the agent, for a job that its own trace could crash."""

import threading
from collections.abc import Generator
from contextlib import closing

from gputop.base.units import MILLISECOND, SECOND
from gputop.errors.failure import GputopError
from gputop.formats.chrome.writer import base_time, json_pieces
from gputop.model.capture import (
    LONGEST_WINDOW_NS,
    READY,
    SHORTEST_WINDOW_NS,
    CaptureInfo,
    Chunk,
    Target,
)
from gputop.model.trace import Trace
from gputop.profiler.agent.session import Manner, capture
from gputop.profiler.inject.permission import reaching
from gputop.profiler.kineto.config import LOG_FILE, START_TIME, Config
from gputop.profiler.kineto.output import named_output


def relay(
    target: Target, config: Config, cancelled: threading.Event
) -> Generator[str | CaptureInfo, None, None]:
    """Write the job's kernels to the file that Kineto would. Blocks, and raises GputopError.

    Yields READY once the agent has accepted the job, and the CaptureInfo last.
    """
    duration_ns = round(config.duration_s * SECOND)
    if not SHORTEST_WINDOW_NS <= duration_ns <= LONGEST_WINDOW_NS:
        cause = f"the agent, which this job's PyTorch needs, takes {LONGEST_WINDOW_NS // SECOND} s"
        raise GputopError("bad_request", cause=f"{cause} at most, and 1 ms at least")
    start_ns = config.number(START_TIME) * MILLISECOND
    manner = Manner(unready=set(), gated=True)
    with (
        reaching(target.pid, target.start_ticks) as job,
        named_output(job, config.values.get(LOG_FILE, "")) as output,
        closing(capture(target, duration_ns, start_ns, cancelled, manner)) as items,
    ):
        chunks = []
        for item in items:
            if isinstance(item, Chunk):
                chunks.append(item)
            elif isinstance(item, CaptureInfo):
                trace = Trace.from_chunks(item, chunks)
                output.write(json_pieces(trace, base_time(trace)))
                yield item
            elif item == READY:
                yield item
