"""Lets the captures of several processes open their windows together."""

import threading
from collections.abc import Iterable

from gputop.base.units import SECOND


def max_drain_check_s(duration_ns: int) -> float:
    """Return how long an agent may watch its GPU before it attaches, for a window this long.

    agent/safety/drain.c waits for NVML and for 2 s without a new graph, then for two steps.
    """
    step_s = min(max(3.0, 2 * duration_ns / SECOND), 15.0)
    return 2.25 + 2 * step_s


class StartBarrier:
    """Opens once every process has arrived, or if it is `gated`, only when `open` is called."""

    def __init__(self, pids: Iterable[int] = (), *, gated: bool = False) -> None:
        self._pending = set(pids)
        self._gated = gated
        self._opened = threading.Event()
        if not (self._pending or gated):
            self.open()

    def arrive(self, pid: int) -> None:
        """Stop waiting for a process, which is ready or has given up. It may be called again."""
        self._pending.discard(pid)
        if not (self._pending or self._gated):
            self.open()

    def open(self) -> None:
        """Release those that are ready now, and any that arrive later."""
        self._opened.set()

    def wait(self, timeout_s: float) -> bool:
        """Wait until it opens, and return whether it has."""
        return self._opened.wait(timeout_s)
