"""Follows one request to the agent: its stages, its records and its result."""

import importlib
import itertools
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import TypeVar

from gputop.base.units import MILLISECOND, SECOND, format_count
from gputop.errors.failure import GputopError
from gputop.linux.process import ProcessHandle
from gputop.model.capture import (
    EVENTS_PER_CHUNK,
    MAX_TIME_NS,
    CaptureInfo,
    CaptureStage,
    Chunk,
    Device,
)
from gputop.profiler.agent import gpu_load, shared_memory
from gputop.profiler.agent.heartbeat import kept_alive
from gputop.profiler.agent.outcome import describe_stack_notes
from gputop.profiler.agent.shared_memory import AgentChannel, AgentOutcome, AgentState, RequestFlag
from gputop.profiler.agent.window_length import Iterations, WholeSteps

Item = TypeVar("Item")
Mapped = TypeVar("Mapped")

POLL_INTERVAL_S = 0.005
SLOW_ATTACH_S = 1.2
_MAX_CLOCK_STEP_NS = 10 * MILLISECOND
_DRAIN_CHECK_TIMEOUT_S = 32.0  # MIN_GRAPH_FREE_TIME + 2 * MAX_TIMEOUT in agent/safety/drain.c
_PATIENT_DETACH_S = 35.0  # the longest waits for queued work and for a detach, in the agent
_SMALL_BATCH_BYTES = EVENTS_PER_CHUNK * shared_memory.RECORD_BYTES // 16
_STAGE_BY_STATE = {
    AgentState.PREPARING: CaptureStage.PREPARING,
    AgentState.RECORDING: CaptureStage.RECORDING,
    AgentState.FLUSHING: CaptureStage.FLUSHING,
}

_PREEMPTED_WARNINGS = {
    AgentOutcome.YIELDED: "The job started a profiler of its own, so the capture gave way early.",
    AgentOutcome.FIRST_GRAPH: (
        "The capture ended early, as the job began its first CUDA graph. Graphs can be traced "
        "safely only from CUDA 13.0 Update 1."
    ),
    AgentOutcome.BACKLOG: (
        "The capture ended early to spare the job's memory: too many events were waiting behind "
        "work that had not finished."
    ),
}


def _clock_offset_ns() -> int:
    """Return the wall clock minus the monotonic one. A pause between readings only lowers it."""
    return max(time.time_ns() - time.monotonic_ns() for _ in range(3))


@dataclass
class CaptureWindow:
    """Reads the result of one request. Create it before the request is made.

    `cancelled` abandons the window. `stopped` ends it early, and keeps what was recorded.
    """

    job: ProcessHandle
    channel: AgentChannel
    cancelled: threading.Event
    stopped: threading.Event
    timeout_s: float
    max_events: int
    length: WholeSteps | Iterations | None = None  # what may keep it open past its duration

    def __post_init__(self) -> None:
        self._header = self.channel.header
        self._has_stale_records = self._header.unfinished > 0
        self._record_count = 0
        self._held_s = 0.0  # for how long `length` has kept the window open
        self._chunks: list[Chunk] = []
        self._clock_offset_ns = _clock_offset_ns()
        self.gpu_events = self.unfinished = 0
        self.job_ended = self._repeated_ids = False

    @property
    def preempted(self) -> bool:
        """Whether the agent ended the window early, for the job's sake."""
        return self._header.outcome in _PREEMPTED_WARNINGS and not self.job_ended

    @property
    def hit_event_limit(self) -> bool:
        return self._record_count == self.max_events

    @property
    def clock_stepped(self) -> bool:
        """Whether the system's clock, which stamps the records, has been set since the request."""
        return abs(_clock_offset_ns() - self._clock_offset_ns) > _MAX_CLOCK_STEP_NS

    def _end_ns(self) -> int:
        header = self._header
        if 0 < header.iterations < header.steps:
            return min(int(header.last_step_end), MAX_TIME_NS - 1)
        return min(int(header.window_end or time.time_ns()), MAX_TIME_NS - 1)

    def _hold_if_needed(self, open_s: float) -> bool:
        """Keep the window open if it needs more. Return whether it is now being extended."""
        if not self.length:
            return False
        if self._header.hold_open:
            self._held_s = open_s
        self.channel.hold_open(hold := self.length.needs_more(self._header, self._chunks, open_s))
        is_overdue = open_s * SECOND > self._header.duration_ns
        return hold and is_overdue and isinstance(self.length, WholeSteps)

    def read(self, window_s: float) -> Iterator[CaptureStage | bytes]:
        """Yield stages and raw records, until the agent is done or the job is gone."""
        stage = None
        since = time.monotonic()
        reported_slow = reported_longer = checking = False
        while not self.cancelled.is_set():
            # Read the state before the records, so that none can arrive after the last read.
            alive, state = self.channel.is_alive(), self.channel.state()
            if _STAGE_BY_STATE.get(state, stage) != stage:
                stage = _STAGE_BY_STATE[state]
                since = time.monotonic()
                yield stage
            if checking != self.channel.is_checking_drain():
                checking = not checking
                since = time.monotonic()
                if checking:
                    gpu_load.start_reporting(self.job, self.channel)
            if self.hit_event_limit or self.stopped.is_set():
                self.channel.stop()
            waited = time.monotonic() - since
            is_open = stage == CaptureStage.RECORDING and not self._header.window_end
            if is_open and not checking and self._hold_if_needed(waited) and not reported_longer:
                reported_longer = True
                yield CaptureStage.EXTENDING
            attaching = stage == CaptureStage.PREPARING and not checking
            room = self.max_events - self._record_count
            if records := self.channel.take_records(min(EVENTS_PER_CHUNK, room)):
                self._record_count += len(records) // shared_memory.RECORD_BYTES
                yield records
                if len(records) < _SMALL_BATCH_BYTES:  # calls arrive singly; batches cost less
                    self.cancelled.wait(POLL_INTERVAL_S)
            elif state in (AgentState.DONE, AgentState.IDLE) or not alive:
                self._check_not_freed()
                exiting = self._header.outcome == AgentOutcome.JOB_EXITING
                self.job_ended = state != AgentState.DONE or exiting
                return
            elif waited > self.timeout_s + self._stage_allowance_s(stage, checking, window_s):
                self.job.check()
                raise GputopError("agent_silent", pid=self.job.pid, stage=stage)
            elif attaching and waited > SLOW_ATTACH_S and not reported_slow:
                reported_slow = True
                yield CaptureStage.DRAINING
            else:
                self.cancelled.wait(POLL_INTERVAL_S)

    def _stage_allowance_s(
        self, stage: CaptureStage | None, checking: bool, window_s: float
    ) -> float:
        """Return how long the agent may stay in this stage before the timeout starts to run."""
        if checking:
            return _DRAIN_CHECK_TIMEOUT_S
        if stage == CaptureStage.RECORDING:
            return max(window_s, self._held_s)
        return _PATIENT_DETACH_S if self._header.options & RequestFlag.MUST_DETACH else 0

    def _check_not_freed(self) -> None:
        """Raise if the agent has freed its memory, since what was just read may then be zeros."""
        if self.channel.state() == AgentState.IDLE:
            raise GputopError("capture_interrupted", pid=self.job.pid)

    def read_chunks(self, window_s: float) -> Iterator[CaptureStage | Chunk]:
        """Yield stages and chunks. `window_s` is the longest that it stays open unless held."""
        items = self.read(window_s)
        for item in items:  # put off `decode`, which loads numpy, until recording has begun
            if isinstance(item, bytes):
                items = itertools.chain([item], items)
                break
            yield item
            if item == CaptureStage.RECORDING:
                break
        with kept_alive(self.channel, self.cancelled):
            importlib.import_module("gputop.profiler.agent.chunks")
        if not self.cancelled.is_set():
            yield from self.decode(items)

    def decode(self, items: Iterator[CaptureStage | bytes]) -> Iterator[CaptureStage | Chunk]:
        """Turn the raw records among these items into chunks, and pass the stages on."""
        from gputop.profiler.agent.chunks import ChunkMaker

        maker = ChunkMaker(self.channel, self.job, self._has_stale_records)

        def counted(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
            for chunk in chunks:
                self._check_not_freed()
                self.gpu_events += len(chunk.columns["kind"])
                if isinstance(self.length, WholeSteps):
                    self._chunks.append(chunk)
                yield chunk

        for item in items:
            yield from [item] if isinstance(item, CaptureStage) else counted(maker.add(item))
        yield from counted(maker.finish(self._end_ns()))
        self.unfinished = self._header.unfinished + maker.edges.removed
        self._repeated_ids = maker.saw_repeated_ids

    def info(self, command: str) -> CaptureInfo:
        """Describe the finished window, with a warning for each way in which it is incomplete."""
        header = self._header
        warnings = []
        if self.preempted:
            warnings.append(_PREEMPTED_WARNINGS[header.outcome])
        if header.borrowed and header.options & RequestFlag.RECORD_CALLS:
            warnings.append(
                "No calls were recorded: that takes CUPTI's one subscription, which PyTorch keeps "
                "once torch.profiler has run."
            )
        if self.hit_event_limit:
            warnings.append(f"The capture was cut short at {self.max_events:,} events, its limit.")
        if self._repeated_ids:
            warnings.append(
                "Some calls cannot be linked to their kernels: CUPTI gave them one id, as it can "
                "before CUDA 13.1 Update 1."
            )
        if header.dropped:
            warnings.append(
                f"{format_count(header.dropped, 'event')} came too fast to be kept, "
                "so some gaps are not real. Try a shorter window."
            )
        if header.unfinished:
            warnings.append(
                f"Left out: {format_count(self.unfinished, 'event')} still queued or running "
                "when the capture ended."
            )
        return CaptureInfo(
            pid=self.job.pid,
            command=command,
            start_ns=(header.iterations and header.first_step_end) or header.window_start,
            end_ns=self._end_ns(),
            devices=tuple(Device(number, uuid) for number, uuid in enumerate(header.gpu_uuids())),
            cupti_version=header.cupti_version,
            dropped=header.dropped,
            unfinished=self.unfinished,
            warnings=tuple(warnings),
            notes=describe_stack_notes(header),
        )


def flat_map_items(
    items: Generator[Item, None, CaptureWindow], transform: Callable[[Item], Iterable[Mapped]]
) -> Generator[Mapped, None, CaptureWindow]:
    """Yield what `transform` makes of each of a window's items, and return the window."""
    with closing(items):
        while True:
            try:
                item = next(items)
            except StopIteration as end:
                window: CaptureWindow = end.value
                return window
            yield from transform(item)
