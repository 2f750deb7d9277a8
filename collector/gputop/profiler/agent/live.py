"""Short windows of one process, one a second, under one subscription."""

import random
import threading
import time
from collections.abc import Generator, Iterator

from gputop.base.units import MILLISECOND, SECOND
from gputop.errors.failure import GputopError
from gputop.model.capture import CaptureInfo, CaptureStage, CaptureTarget, Chunk, RawCapture
from gputop.profiler.agent.session import UNSUBSCRIBE_TIMEOUT_S, AgentSession, open_session
from gputop.profiler.agent.shared_memory import RequestFlag
from gputop.profiler.agent.window import CaptureWindow, flat_map_items

LiveEvents = Generator[str | RawCapture | CaptureInfo, None, None]

MAX_NEW_GRAPH_NODES = 4_000_000  # by then CUPTI has leaked about 20 MiB of the job's host memory
_FLUSH_MARGIN_NS = 50 * MILLISECOND


def _record_window(
    session: AgentSession,
    window_ns: int,
    stopped: threading.Event,
    chunks: list[Chunk],
    quiet: bool,
) -> Generator[str, None, CaptureWindow]:
    def shown(item: str | Chunk) -> Iterator[str]:
        if isinstance(item, Chunk):
            chunks.append(item)
        elif not quiet and item != CaptureStage.FLUSHING:
            yield item

    return flat_map_items(session.open(window_ns, RequestFlag.KEEP, stopped), shown)


def capture_live(
    target: CaptureTarget, window_ns: int, cancelled: threading.Event, stopped: threading.Event
) -> LiveEvents:
    """Yield stages, then each window, and a CaptureInfo last. Blocks, and raises GputopError."""
    yield CaptureStage.ATTACHING
    with open_session(target, cancelled, starting=False) as session:
        yield from session.prepare()
        began_ns = time.time_ns()
        began = due = time.monotonic_ns()
        ended, new_graphs = False, None
        while not (ended or cancelled.is_set() or stopped.is_set()):
            chunks: list[Chunk] = []
            window = yield from _record_window(
                session, window_ns, stopped, chunks, quiet=due != began
            )
            captured = RawCapture(window.info(session.command), chunks)
            session.rest_until(due, stopped)
            if window.job_ended or cancelled.is_set() or stopped.is_set():
                ended = window.job_ended
                break
            if not window.clock_stepped:
                yield captured
            from gputop.profiler.agent.new_graphs import (
                NewGraphNodeCounter,  # loads numpy, so not before the attach
            )

            new_graphs = new_graphs or NewGraphNodeCounter()
            new_graphs.add(chunks)
            if new_graphs.nodes >= MAX_NEW_GRAPH_NODES:
                yield from session.wait_idle(UNSUBSCRIBE_TIMEOUT_S)
                raise GputopError("graphs_rebuilt", pid=session.job.pid)
            # Anywhere in its second, or a step of about a second would always show the same part.
            second = max(due, time.monotonic_ns() - _FLUSH_MARGIN_NS)
            due = second + SECOND
            session.rest_until(
                second + random.randrange(SECOND - window_ns - _FLUSH_MARGIN_NS), stopped
            )
            ended = not session.link.alive()
        if cancelled.is_set():
            return
        info = CaptureInfo(
            pid=session.job.pid,
            command=session.command,
            start_ns=began_ns,
            end_ns=began_ns + time.monotonic_ns() - began,
            warnings=("The job ended.",) * ended,
        )
        info = yield from session.leave(info, ended)
        yield info
