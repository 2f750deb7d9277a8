"""Serves a request from `dyno` with the agent, for a job that its own trace could crash."""

import threading
from collections.abc import Generator
from contextlib import closing

from gputop.base.units import MILLISECOND, SECOND
from gputop.errors.failure import GputopError
from gputop.formats.chrome.writer import base_time_ns, encode_trace
from gputop.model.capture import (
    MAX_WINDOW_NS,
    MIN_WINDOW_NS,
    CaptureInfo,
    CaptureStage,
    CaptureTarget,
    Chunk,
)
from gputop.model.trace import Trace
from gputop.profiler.agent.session import CaptureOptions, capture
from gputop.profiler.inject.permission import open_process
from gputop.profiler.kineto.client.output import open_named_output
from gputop.profiler.kineto.config import LOG_FILE_KEY, START_TIME_KEY, KinetoConfig
from gputop.profiler.start_barrier import StartBarrier


def serve_dyno_request(
    target: CaptureTarget, config: KinetoConfig, cancelled: threading.Event
) -> Generator[CaptureStage | CaptureInfo, None, None]:
    """Write the job's kernels to the file that Kineto would. Blocks, and raises GputopError.

    Yields READY once the agent has accepted the job, and the CaptureInfo last.
    """
    duration_ns = round(config.duration_s * SECOND)
    if not MIN_WINDOW_NS <= duration_ns <= MAX_WINDOW_NS:
        cause = f"the agent, which this job's PyTorch needs, takes {MAX_WINDOW_NS // SECOND} s"
        raise GputopError("bad_request", cause=f"{cause} at most, and 1 ms at least")
    start_ns = config.get_int(START_TIME_KEY) * MILLISECOND
    recipe = config.to_recipe()
    try:
        recipe.check()
    except ValueError as error:
        raise GputopError("bad_request", cause=error) from None
    options = CaptureOptions(recipe=recipe, barrier=StartBarrier(), gated=True)
    with (
        open_process(target.pid, target.start_ticks) as job,
        open_named_output(job, config.values.get(LOG_FILE_KEY, "")) as output,
        closing(capture(target, duration_ns, start_ns, cancelled, options)) as items,
    ):
        chunks = []
        for item in items:
            if isinstance(item, Chunk):
                chunks.append(item)
            elif isinstance(item, CaptureInfo):
                trace = Trace.from_chunks(item, chunks)
                output.write(encode_trace(trace, base_time_ns(trace)))
                yield item
            elif item == CaptureStage.READY:
                yield item
