"""Drives the agent in this very process."""

import ctypes
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from gputop.errors.failure import GputopError
from gputop.linux.process import ProcessHandle
from gputop.model.capture import MAX_TRACE_EVENTS, MAX_WINDOW_NS, Chunk
from gputop.model.trace import Trace
from gputop.profiler.agent import find_cupti
from gputop.profiler.agent.outcome import outcome_failure
from gputop.profiler.agent.session import STAGE_TIMEOUT_S, AgentSession
from gputop.profiler.agent.shared_memory import AgentChannel, AgentState, RequestFlag
from gputop.profiler.agent.window import CaptureWindow
from gputop.profiler.inject import attach

_AGENT_OPTIONS = RequestFlag.OWN | RequestFlag.KEEP | RequestFlag.CALLS
_POLL_INTERVAL_S = 0.0002


def _load_agent(job: ProcessHandle) -> AgentChannel:
    if link := AgentChannel.find(job):
        return link
    # As after an attach: the agent starts when it is loaded from /proc, and the file stays open.
    descriptor = attach.create_memfd("gputop-agent")
    with open(descriptor, "wb", closefd=False) as library:
        library.write(attach.read_library(attach.AGENT_PATH))
    try:
        ctypes.CDLL(attach.fd_path_in_process(job, job.proc / "fd" / str(descriptor)))
    except OSError:
        os.close(descriptor)
    if link := AgentChannel.find(job):
        return link
    raise GputopError("agent_not_loaded", pid=job.pid)


class InProcessRecorder:
    """One window. The agent stays subscribed for 5 s after it, so that the next opens at once."""

    def __init__(self, job: ProcessHandle, link: AgentChannel) -> None:
        self._job, self._link = job, link
        self._stopped, self._cancelled = threading.Event(), threading.Event()
        self._session = AgentSession(job, link, self._cancelled)
        self._window = CaptureWindow(
            job, link, self._cancelled, self._stopped, STAGE_TIMEOUT_S, MAX_TRACE_EVENTS
        )
        self._reader = threading.Thread(target=self._read, name="gputop-trace", daemon=True)
        self._records: list[bytes] = []
        self._error: GputopError | None = None
        self.whole = False  # whether nothing was lost

    def _read(self) -> None:
        try:
            self._records = [r for r in self._window.read(math.inf) if isinstance(r, bytes)]
        except GputopError as error:
            self._error = error
        except OSError:
            if not self._cancelled.is_set():  # otherwise the link was closed under us
                raise
        while not self._stopped.wait(1):  # a window that ended early must still be kept for us
            self._link.state()

    def start(self) -> None:
        job, link = self._job, self._link
        if link.header.state not in (AgentState.IDLE, AgentState.DONE):
            list(self._session.wait_idle())
        path = (
            "" if link.header.cupti_version else find_cupti.find_library_path(job, job.mappings())
        )
        link.request(MAX_WINDOW_NS, path, _AGENT_OPTIONS)
        self._reader.start()
        while link.state() == AgentState.PREPARING and not self._error:
            time.sleep(_POLL_INTERVAL_S)
        if link.state() != AgentState.RECORDING:
            self.stop()
            busy = GputopError("profiler_busy", pid=job.pid)
            raise self._error or GputopError(outcome_failure(job, link.header) or busy.failure)

    def stop(self) -> None:
        if os.getpid() != self._job.pid:  # a forked child shares the link, and must leave it be
            return
        self._stopped.set()
        self._link.stop()
        if self._reader.is_alive():
            self._reader.join()

    def close(self) -> None:
        if os.getpid() != self._job.pid:
            return
        try:
            self.stop()
        finally:  # also after a second Ctrl-C
            self._cancelled.set()
            self._link.close_without_release()

    def trace(self) -> Trace:
        """Once it has stopped."""
        if self._error:
            raise self._error
        window, records = self._window, b"".join(self._records)
        chunks = [c for c in window.decode(iter([records])) if isinstance(c, Chunk)]
        info = window.info(self._session.command)
        self.whole = not (info.dropped or window.preempted or window.hit_event_limit)
        return Trace.from_chunks(info, chunks)


@contextmanager
def record_this_process() -> Iterator[InProcessRecorder]:
    """Raises GputopError if CUPTI cannot be had."""
    job = ProcessHandle(os.getpid())
    with closing(InProcessRecorder(job, _load_agent(job))) as recorder:
        recorder.start()
        yield recorder
