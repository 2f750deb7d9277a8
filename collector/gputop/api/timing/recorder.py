"""Loads the agent into the current process, and records a window with it."""

import ctypes
import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from msgspec.structs import replace

from gputop.base.text import safe_text
from gputop.errors.failure import GputopError, make_failure
from gputop.linux.process import ProcessHandle
from gputop.model.capture import MAX_TRACE_EVENTS, MAX_WINDOW_NS, Chunk
from gputop.model.trace import Trace
from gputop.profiler.agent import find_cupti
from gputop.profiler.agent.outcome import outcome_failure
from gputop.profiler.agent.session import STAGE_TIMEOUT_S, AgentSession
from gputop.profiler.agent.shared_memory import AgentChannel, AgentState, RequestFlag
from gputop.profiler.agent.window import CaptureWindow
from gputop.profiler.inject import attach

_AGENT_OPTIONS = RequestFlag.IN_PROCESS | RequestFlag.KEEP_SUBSCRIBED | RequestFlag.RECORD_CALLS
_POLL_INTERVAL_S = 0.0002


def _load_agent(process: ProcessHandle) -> AgentChannel:
    if channel := AgentChannel.find(process):
        return channel
    # As after an attach: the agent starts when it is loaded from /proc, and the file stays open.
    descriptor = attach.create_memfd("gputop-agent")
    with open(descriptor, "wb", closefd=False) as library:
        library.write(attach.read_library(attach.AGENT_PATH))
    failure = make_failure("agent_not_loaded", pid=process.pid)
    try:
        ctypes.CDLL(attach.fd_path_in_process(process, process.proc / "fd" / str(descriptor)))
    except OSError as error:
        os.close(descriptor)
        message = f"Process {process.pid} could not load the agent: {safe_text(str(error))}."
        failure = replace(failure, message=message)
    if channel := AgentChannel.find(process):
        return channel
    raise GputopError(failure)


class InProcessRecorder:
    """Records one window. The agent stays subscribed for 5 s more, so the next opens at once."""

    def __init__(self, process: ProcessHandle, channel: AgentChannel) -> None:
        self._process = process
        self._channel = channel
        self._stopped = threading.Event()
        self._cancelled = threading.Event()
        self._session = AgentSession(process, channel, self._cancelled)
        self._window = CaptureWindow(
            process, channel, self._cancelled, self._stopped, STAGE_TIMEOUT_S, MAX_TRACE_EVENTS
        )
        self._reader = threading.Thread(target=self._read, name="gputop-trace", daemon=True)
        self._records: list[bytes] = []
        self._error: GputopError | None = None
        self.is_complete = False  # whether nothing was lost

    def _read(self) -> None:
        try:
            self._records = [r for r in self._window.read(math.inf) if isinstance(r, bytes)]
        except GputopError as error:
            self._error = error
        except OSError:
            if not self._cancelled.is_set():  # otherwise the channel was closed under us
                raise
        while not self._stopped.wait(1):  # a window that ended early must still be kept for us
            self._channel.state()

    def start(self) -> None:
        process, channel = self._process, self._channel
        if channel.header.state not in (AgentState.IDLE, AgentState.DONE):
            list(self._session.wait_idle())
        path = ""
        if not channel.header.cupti_version:
            path = find_cupti.find_library_path(process, process.mappings())
        channel.request(MAX_WINDOW_NS, path, _AGENT_OPTIONS)
        self._reader.start()
        while channel.state() == AgentState.PREPARING and not self._error:
            time.sleep(_POLL_INTERVAL_S)
        if channel.state() != AgentState.RECORDING:
            self.stop()
            busy = make_failure("profiler_busy", pid=process.pid)
            raise self._error or GputopError(outcome_failure(process, channel.header) or busy)

    def stop(self) -> None:
        if os.getpid() != self._process.pid:  # a forked child must leave the shared channel alone
            return
        self._stopped.set()
        self._channel.stop()
        if self._reader.is_alive():
            self._reader.join()

    def close(self) -> None:
        if os.getpid() != self._process.pid:
            return
        try:
            self.stop()
        finally:  # also after a second Ctrl-C
            self._cancelled.set()
            self._channel.close_without_release()

    def trace(self) -> Trace:
        """Return what was recorded. Call it after `stop`."""
        if self._error:
            raise self._error
        window = self._window
        records = b"".join(self._records)
        chunks = [c for c in window.decode(iter([records])) if isinstance(c, Chunk)]
        info = window.info(self._session.command)
        self.is_complete = not (info.dropped or window.preempted or window.hit_event_limit)
        return Trace.from_chunks(info, chunks)


@contextmanager
def record_this_process() -> Iterator[InProcessRecorder]:
    """Start recording. Raise GputopError if CUPTI is not available."""
    process = ProcessHandle(os.getpid())
    with closing(InProcessRecorder(process, _load_agent(process))) as recorder:
        recorder.start()
        yield recorder
