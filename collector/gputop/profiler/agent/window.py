"""One request to an agent: its stages, its records and what became of it."""

import itertools
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, TypeVar

from gputop.base.units import MILLISECOND, format_count
from gputop.errors.failure import GputopError
from gputop.linux.process import ProcessHandle
from gputop.model.capture import (
    EVENTS_PER_CHUNK,
    CaptureInfo,
    CaptureStage,
    Chunk,
    Device,
)
from gputop.profiler.agent import gpu_load
from gputop.profiler.agent.shared_memory import (
    RECORD_BYTES,
    AgentChannel,
    AgentOutcome,
    AgentState,
    RequestFlag,
)

if TYPE_CHECKING:
    from gputop.model.trace import Array

Item = TypeVar("Item")
Mapped = TypeVar("Mapped")

POLL_INTERVAL_S = 0.005
SLOW_ATTACH_S = 1.2
_MAX_CLOCK_STEP_NS = 10 * MILLISECOND
_DRAIN_CHECK_TIMEOUT_S = 32.0  # GRAPH_SILENCE and twice MAX_TIMEOUT, in agent/drain.c
_STAGE_BY_STATE = {
    AgentState.PREPARING: CaptureStage.PREPARING,
    AgentState.RECORDING: CaptureStage.RECORDING,
    AgentState.FLUSHING: CaptureStage.FLUSHING,
}


def _clock_offset_ns() -> int:
    """The wall clock less the monotonic one. A pause between the two readings only lowers it."""
    return max(time.time_ns() - time.monotonic_ns() for _ in range(3))


class CaptureWindow:
    """Make it before the request, and follow it after."""

    def __init__(
        self,
        job: ProcessHandle,
        link: AgentChannel,
        cancelled: threading.Event,
        stopped: threading.Event,
        patience_s: float,
        most_events: int,
    ) -> None:
        self._job, self._link, self._header = job, link, link.header
        self._cancelled, self._stopped = cancelled, stopped
        self._patience_s, self._most_events = patience_s, most_events
        self._leftovers = link.header.unfinished > 0
        self._taken, self._clock_offset_ns = 0, _clock_offset_ns()
        self.gpu_events = self.unfinished = 0
        self.job_ended = self._repeated_ids = False

    @property
    def preempted(self) -> bool:
        return bool(self._header.outcome == AgentOutcome.YIELDED and not self.job_ended)

    @property
    def hit_event_limit(self) -> bool:
        return self._taken == self._most_events

    @property
    def clock_stepped(self) -> bool:
        """Whether the system's clock, which stamps the records, has been set since the request."""
        return abs(_clock_offset_ns() - self._clock_offset_ns) > _MAX_CLOCK_STEP_NS

    def _end_ns(self) -> int:
        return int(self._header.window_end or time.time_ns())

    def read(self, seconds: float) -> Iterator[str | bytes]:
        """Stages and raw records, until the agent is done or the job is gone."""
        stage, since, slow, checking = None, time.monotonic(), False, False
        while not self._cancelled.is_set():
            # State first, records second: none can then arrive after the last look.
            alive, state = self._link.alive(), self._link.state()
            if _STAGE_BY_STATE.get(state, stage) != stage:
                stage, since = _STAGE_BY_STATE[state], time.monotonic()
                yield stage
            if checking != self._link.checking():
                checking, since = not checking, time.monotonic()
                if checking:
                    gpu_load.start_reporting(self._job, self._link)
            if self.hit_event_limit or self._stopped.is_set():
                self._link.stop()
            waited = time.monotonic() - since
            if records := self._link.take_records(
                min(EVENTS_PER_CHUNK, self._most_events - self._taken)
            ):
                self._taken += len(records) // RECORD_BYTES
                yield records
                # Calls arrive one by one, and are cheaper by the thousand.
                self._cancelled.wait(
                    POLL_INTERVAL_S * (len(records) < EVENTS_PER_CHUNK * RECORD_BYTES // 16)
                )
            elif state in (AgentState.DONE, AgentState.IDLE) or not alive:
                self._check_held()
                self.job_ended = (
                    state != AgentState.DONE or self._header.outcome == AgentOutcome.JOB_EXITING
                )
                return
            elif waited > self._patience_s + self._longest_s(stage, checking, seconds):
                self._job.check()
                raise GputopError("agent_silent", pid=self._job.pid, stage=stage)
            elif (
                stage == CaptureStage.PREPARING
                and waited > SLOW_ATTACH_S
                and not (slow or checking)
            ):
                slow = True
                yield CaptureStage.DRAINING
            else:
                self._cancelled.wait(POLL_INTERVAL_S)

    @staticmethod
    def _longest_s(stage: CaptureStage | None, checking: bool, window_s: float) -> float:
        """How long the agent may rightly stay in this stage."""
        return (
            _DRAIN_CHECK_TIMEOUT_S
            if checking
            else window_s
            if stage == CaptureStage.RECORDING
            else 0
        )

    def _check_held(self) -> None:
        """What was read counts only if the agent has not since freed it."""
        if self._link.state() == AgentState.IDLE:
            raise GputopError("capture_interrupted", pid=self._job.pid)

    def follow(self, seconds: float) -> Iterator[str | Chunk]:
        """`seconds` is the longest that the window may stay open."""
        items = self.read(seconds)
        for item in items:
            if isinstance(item, bytes):
                items = itertools.chain([item], items)
                break
            yield item
            if item == CaptureStage.RECORDING:
                break
        yield from self.decode(items)

    def decode(self, items: Iterator[str | bytes]) -> Iterator[str | Chunk]:
        # numpy loads here, while the job is already being recorded.
        from gputop.model.trace import EventKind
        from gputop.profiler.agent.edges import WindowEdgeFilter
        from gputop.profiler.agent.nvtx_ranges import NvtxRangeMatcher
        from gputop.profiler.agent.records import RecordDecoder, parse_records

        header, decoder = self._header, RecordDecoder(self._link.name_at)
        edges, ranges = WindowEdgeFilter(self._leftovers), NvtxRangeMatcher()

        def chunks(*batches: "Array") -> Iterator[Chunk]:
            for records in filter(len, batches):
                chunk = decoder.decode(records)
                self._check_held()
                self.gpu_events += len(chunk.columns["kind"])
                yield chunk

        for item in items:
            if isinstance(item, str):
                yield item
                continue
            records = parse_records(item)
            kind = records["kind"]
            on_gpu = edges.filter_valid(
                records[kind < EventKind.CALL], header.window_start, header.window_end
            )
            calls = records[kind == EventKind.CALL]
            self._repeated_ids |= len(set(calls["correlation"].tolist())) < len(calls)
            yield from chunks(on_gpu, calls, *ranges.ended(records[kind > EventKind.CALL]))
        yield from chunks(*edges.flush(), *ranges.flush(self._end_ns()))
        self.unfinished = header.unfinished + edges.removed

    def info(self, command: str) -> CaptureInfo:
        header, warnings = self._header, []
        if self.preempted:
            warnings.append("The job started a profiler of its own, so the capture gave way early.")
        if header.borrowed and header.options & RequestFlag.CALLS:
            warnings.append(
                "No calls were recorded: that takes CUPTI's one subscription, which PyTorch keeps "
                "once torch.profiler has run."
            )
        if self.hit_event_limit:
            warnings.append(f"The capture was cut short at {self._taken:,} events, its limit.")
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
            pid=self._job.pid,
            command=command,
            start_ns=header.window_start,
            end_ns=self._end_ns(),
            devices=tuple(Device(number, uuid) for number, uuid in enumerate(header.gpu_uuids())),
            cupti_version=header.cupti_version,
            dropped=header.dropped,
            unfinished=self.unfinished,
            warnings=tuple(warnings),
        )


def flat_map_items(
    items: Generator[Item, None, CaptureWindow], shown: Callable[[Item], Iterable[Mapped]]
) -> Generator[Mapped, None, CaptureWindow]:
    """Yields what `shown` makes of each of a window's items, and still gives the window."""
    with closing(items):
        while True:
            try:
                item = next(items)
            except StopIteration as end:
                window: CaptureWindow = end.value
                return window
            yield from shown(item)
