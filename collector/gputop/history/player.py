"""Plays a recording in place of a collector, with pause, seek and speed."""

import asyncio
import itertools
import statistics
from array import array
from bisect import bisect_right
from contextlib import suppress

from msgspec.structs import replace

from gputop.base.timeouts import wait_for
from gputop.history.events import MAX_LOG_EVENTS
from gputop.history.recording import SeekableRecordingReader
from gputop.history.series import MAX_HISTORY_S, History
from gputop.model.snapshot import Snapshot

MIN_SPEED, MAX_SPEED = 1 / 8, 1024.0
_MIN_FRAME_INTERVAL_S = 0.1
# After a seek, the history is rebuilt from this many latest samples and as many earlier ones.
_SEEK_HISTORY_SAMPLES = 300


class RecordingPlayer:
    """Gives a recording's snapshots in time. `history` leads up to the one given last."""

    def __init__(self, recording: SeekableRecordingReader, speed: float = 1.0) -> None:
        self.recording = recording
        self.speed = speed
        self.paused = False
        self.history = History()
        gaps = [later - earlier for earlier, later in itertools.pairwise(recording.times)]
        self.spacing_s = statistics.median([gap for gap in gaps if gap > 0] or [1.0])
        # Runs that were appended to one file follow each other without a wait.
        played = (gap if 0 < gap < 10 * self.spacing_s else self.spacing_s for gap in gaps)
        self._offsets_s = array("d", itertools.accumulate(played, initial=0.0))
        self.position_s = 0.0
        self._shown_index = -1
        self._changed = asyncio.Event()

    @property
    def length_s(self) -> float:
        return self._offsets_s[-1]

    @property
    def ended(self) -> bool:
        return self._shown_index == len(self.recording) - 1

    def seek(self, seconds: float) -> None:
        """Move forwards by this much, or backwards if it is negative."""
        self.position_s = max(0.0, min(self.position_s + seconds, self.length_s))
        self._changed.set()

    def pause(self, paused: bool) -> None:
        self.paused = paused
        self._changed.set()

    def change_speed(self, factor: float) -> None:
        self.speed = max(MIN_SPEED, min(self.speed * factor, MAX_SPEED))
        self._changed.set()

    async def _wait_for_next_index(self) -> int:
        loop = asyncio.get_running_loop()
        while True:
            index = bisect_right(self._offsets_s, self.position_s + 1e-6) - 1
            if index != self._shown_index:
                return index
            started, speed = loop.time(), self.speed
            wait_s = None
            if not self.paused and not self.ended:
                gap_s = self._offsets_s[index + 1] - self.position_s
                wait_s = max(_MIN_FRAME_INTERVAL_S, gap_s / speed)
            self._changed.clear()
            with suppress(asyncio.TimeoutError):
                await wait_for(self._changed.wait(), wait_s)
            if wait_s:
                played_s = (loop.time() - started) * speed
                self.position_s = min(self.position_s + played_s, self.length_s)

    def _history_up_to(self, index: int) -> History:
        recent = max(0, index - _SEEK_HISTORY_SAMPLES)
        oldest = max(0, index - round(MAX_HISTORY_S / self.spacing_s))
        older = range(oldest, recent, 1 + (recent - oldest) // _SEEK_HISTORY_SAMPLES)
        history = History()
        for earlier in (*older, *range(recent, index)):
            history.add(self.recording[earlier])
        return history

    async def snapshot(self) -> Snapshot:
        """Wait for the next snapshot to show. Its `events` are all those up to it."""
        index = await self._wait_for_next_index()
        if 0 < index - self._shown_index <= _SEEK_HISTORY_SAMPLES:
            for passed in range(self._shown_index + 1, index):
                self.history.add(self.recording[passed])
                await asyncio.sleep(0)
        else:
            self.history = await asyncio.to_thread(self._history_up_to, index)
        self._shown_index, snapshot = index, self.recording[index]
        self.history.add(snapshot)
        events = self.recording.events
        stop = bisect_right(events, index, key=lambda numbered: numbered[0])
        latest = events[max(0, stop - MAX_LOG_EVENTS) : stop]
        return replace(snapshot, events=tuple(event for _, event in latest))
