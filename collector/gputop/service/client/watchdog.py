"""Notices a collector that has fallen silent, as one does that is stopped."""

import asyncio
import math
import time
from collections.abc import Callable

from gputop.base.units import format_local_time

# Seconds of silence: before the collector is asked for a sign of life, before its data is stale,
# and before whatever waits for it gives up.
PING_S, STALE_S, TIMEOUT_S = 1.5, 3.5, 10.0
TICK_S = 0.5
MAX_SAMPLE_DELAY_S = 15.0  # one can wait 10 s for the driver to open


class Watchdog:
    """Counts a collector's silence in ticks, so that our own suspension is not held against it."""

    def __init__(self) -> None:
        self.interval_s = math.inf  # at which samples are expected
        self._since_data_s = self._since_sample_s = 0.0
        self._data_at = self._sample_at = time.time()

    def on_data(self) -> None:
        self._since_data_s = 0.0
        self._data_at = time.time()

    def expect_sample(self) -> None:
        """Start the wait for the next sample."""
        self._since_sample_s = 0.0
        self._sample_at = time.time()

    @property
    def silent_s(self) -> float:
        """How long it has sent nothing, or has answered but owed a sample."""
        return max(self._since_data_s, self._since_sample_s - self.interval_s - MAX_SAMPLE_DELAY_S)

    @property
    def silent_since(self) -> str:
        since = self._data_at if self.silent_s == self._since_data_s else self._sample_at
        return format_local_time(since)

    async def run(self, ping: Callable[[], None], on_stale: Callable[[], None]) -> None:
        """Call `ping` once in each silence, and `on_stale` at every tick of a long one."""
        while True:
            await asyncio.sleep(TICK_S)
            pinged = self._since_data_s >= PING_S
            self._since_data_s += TICK_S
            self._since_sample_s += TICK_S
            if self._since_data_s >= PING_S and not pinged:
                ping()
            if self.silent_s >= STALE_S:
                on_stale()
