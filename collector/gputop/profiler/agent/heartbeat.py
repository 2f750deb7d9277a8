"""Keeps the agent from giving a capture up while its reader is busy loading code."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gputop.linux.blocking import start_daemon_thread
from gputop.profiler.agent.shared_memory import AgentChannel

HEARTBEAT_INTERVAL_S = 0.05
_MAX_BUSY_S = 10.0  # so that a reader which hangs does not keep its job traced


@contextmanager
def kept_alive(channel: AgentChannel, cancelled: threading.Event) -> Iterator[None]:
    """Send heartbeats from another thread during the block, and pass a cancel on at once.

    Importing numpy can take seconds on a busy host, or from a network disk.
    """
    done = threading.Event()
    deadline = time.monotonic() + _MAX_BUSY_S

    def beat() -> None:
        while not done.wait(HEARTBEAT_INTERVAL_S):
            if cancelled.is_set():
                channel.release()
            elif time.monotonic() < deadline:
                channel.state()

    thread = start_daemon_thread(beat, "heartbeat")
    try:
        yield
    finally:
        done.set()
        thread.join()  # the channel may be closed next
