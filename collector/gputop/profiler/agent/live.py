"""Live capture: one short window of a process each second, under one CUPTI subscription."""

import random
import threading
import time
from collections.abc import Generator, Iterator

from gputop.base.units import MILLISECOND, SECOND
from gputop.errors.failure import GputopError
from gputop.model.capture import CaptureInfo, CaptureStage, CaptureTarget, Chunk, RawCapture
from gputop.profiler.agent.outcome import leak_failure
from gputop.profiler.agent.session import UNSUBSCRIBE_TIMEOUT_S, AgentSession, open_session
from gputop.profiler.agent.shared_memory import RequestFlag
from gputop.profiler.agent.window import CaptureWindow, flat_map_items

LiveEvents = Generator[CaptureStage | RawCapture | CaptureInfo, None, None]

MAX_NEW_GRAPH_NODES = 4_000_000  # by then CUPTI has leaked about 20 MiB of the job's host memory
MAX_LEAKED_RECORDS = 500_000  # a quarter of the agent's limit, which leaves the rest for captures
_FLUSH_MARGIN_NS = 50 * MILLISECOND


def _record_window(
    session: AgentSession, window_ns: int, stopped: threading.Event, show_stages: bool
) -> Generator[CaptureStage, None, tuple[CaptureWindow, list[Chunk]]]:
    chunks: list[Chunk] = []

    def collect(item: CaptureStage | Chunk) -> Iterator[CaptureStage]:
        if isinstance(item, Chunk):
            chunks.append(item)
        elif show_stages and item != CaptureStage.FLUSHING:
            yield item

    items = session.record_window(window_ns, RequestFlag.KEEP_SUBSCRIBED, stopped)
    return (yield from flat_map_items(items, collect)), chunks


def _check_pool_leak(session: AgentSession) -> Iterator[CaptureStage]:
    """Unsubscribe and raise, if CUPTI has leaked all that live kernels may cost."""
    header = session.channel.header
    if header.leaked_records >= MAX_LEAKED_RECORDS:
        yield from session.wait_idle(UNSUBSCRIBE_TIMEOUT_S)
        raise GputopError(leak_failure(session.process, header))


def capture_live(
    target: CaptureTarget, window_ns: int, cancelled: threading.Event, stopped: threading.Event
) -> LiveEvents:
    """Yield stages, then each window, and a CaptureInfo last. Blocks, and raises GputopError."""
    yield CaptureStage.ATTACHING
    with open_session(target, cancelled, starting=False) as session:
        yield from session.prepare_cupti()
        start_ns = time.time_ns()
        began = due = time.monotonic_ns()
        ended = False
        node_counter = None
        while not (ended or cancelled.is_set() or stopped.is_set()):
            yield from _check_pool_leak(session)
            is_first = due == began
            window, chunks = yield from _record_window(session, window_ns, stopped, is_first)
            captured = RawCapture(window.info(session.command), chunks)
            session.keep_alive_until(due, stopped)
            if window.job_ended or cancelled.is_set() or stopped.is_set():
                ended = window.job_ended
                break
            if not window.clock_stepped:
                yield captured
            from gputop.profiler.agent import new_graphs  # loads numpy, so not before the attach

            node_counter = node_counter or new_graphs.NewGraphNodeCounter()
            node_counter.add(chunks)
            if node_counter.nodes >= MAX_NEW_GRAPH_NODES:
                yield from session.wait_idle(UNSUBSCRIBE_TIMEOUT_S)
                raise GputopError("graphs_rebuilt", pid=session.process.pid)
            # Start at random in the second, or a 1 s step would always show the same part.
            second_began = max(due, time.monotonic_ns() - _FLUSH_MARGIN_NS)
            due = second_began + SECOND
            delay_ns = random.randrange(SECOND - window_ns - _FLUSH_MARGIN_NS)
            session.keep_alive_until(second_began + delay_ns, stopped)
            ended = not session.channel.is_alive()
        if cancelled.is_set():
            return
        info = CaptureInfo(
            pid=session.process.pid,
            command=session.command,
            start_ns=start_ns,
            end_ns=start_ns + time.monotonic_ns() - began,
            warnings=("The job ended.",) if ended else (),
        )
        info = yield from session.unsubscribe(info, ended)
        yield info
