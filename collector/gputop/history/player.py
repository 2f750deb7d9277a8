"""Plays a recording in place of a collector, with pause, seek and speed."""

import asyncio
import itertools
import statistics
from array import array
from bisect import bisect_right
from contextlib import suppress

from msgspec.structs import replace

from gputop.history.recording import SeekableRecordingReader
from gputop.history.series import MAX_HISTORY_S, MAX_LOG_EVENTS, History
from gputop.model.snapshot import Snapshot

MIN_SPEED, MAX_SPEED = 1 / 8, 1024.0
_MIN_FRAME_INTERVAL_S = 0.1
_SEEK_HISTORY_SAMPLES = (
    300  # samples to rebuild the history from: so many in full, and as many before
)


class RecordingPlayer:
    """`history` always leads up to the snapshot that was given last."""

    def __init__(self, recording: SeekableRecordingReader, speed: float = 1.0) -> None:
        self.recording, self.speed = recording, speed
        self.paused = False
        self.history = History()
        gaps = [later - earlier for earlier, later in itertools.pairwise(recording.times)]
        self.spacing_s = statistics.median([gap for gap in gaps if gap > 0] or [1.0])
        # Runs that were appended to one file follow each other without a wait.
        played = (gap if 0 < gap < 10 * self.spacing_s else self.spacing_s for gap in gaps)
        self._clock = array("d", itertools.accumulate(played, initial=0.0))
        self.position_s = 0.0
        self._shown = -1
        self._moved = asyncio.Event()

    @property
    def length_s(self) -> float:
        return self._clock[-1]

    @property
    def ended(self) -> bool:
        return self._shown == len(self.recording) - 1

    def seek(self, seconds: float) -> None:
        self.position_s = max(0.0, min(self.position_s + seconds, self.length_s))
        self._moved.set()

    def pause(self, paused: bool) -> None:
        self.paused = paused
        self._moved.set()

    def change_speed(self, factor: float) -> None:
        self.speed = max(MIN_SPEED, min(self.speed * factor, MAX_SPEED))
        self._moved.set()

    async def _next_number(self) -> int:
        loop = asyncio.get_running_loop()
        while (number := bisect_right(self._clock, self.position_s + 1e-6) - 1) == self._shown:
            wait_s, began, speed = None, loop.time(), self.speed
            if not self.paused and not self.ended:
                wait_s = max(
                    _MIN_FRAME_INTERVAL_S, (self._clock[number + 1] - self.position_s) / speed
                )
            self._moved.clear()
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(self._moved.wait(), wait_s)
            if wait_s:
                self.position_s = min(
                    self.position_s + (loop.time() - began) * speed, self.length_s
                )
        return number

    def _history_up_to(self, number: int) -> History:
        recent = max(0, number - _SEEK_HISTORY_SAMPLES)
        oldest = max(0, number - round(MAX_HISTORY_S / self.spacing_s))
        older = range(oldest, recent, 1 + (recent - oldest) // _SEEK_HISTORY_SAMPLES)
        history = History()
        for earlier in (*older, *range(recent, number)):
            history.add(self.recording[earlier])
        return history

    async def snapshot(self) -> Snapshot:
        """The next one to show. Its `events` are all those up to it."""
        number = await self._next_number()
        if 0 < number - self._shown <= _SEEK_HISTORY_SAMPLES:
            for passed in range(self._shown + 1, number):
                self.history.add(self.recording[passed])
                await asyncio.sleep(0)
        else:
            self.history = await asyncio.to_thread(self._history_up_to, number)
        self._shown, snapshot = number, self.recording[number]
        self.history.add(snapshot)
        events = self.recording.events
        stop = bisect_right(events, number, key=lambda numbered: numbered[0])
        return replace(
            snapshot, events=tuple(e for _, e in events[max(0, stop - MAX_LOG_EVENTS) : stop])
        )
