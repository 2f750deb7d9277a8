"""One capture of one process, from the attach to the last record."""

import threading
import time
import uuid
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from gputop.capture import cupti
from gputop.capture.attach import attach
from gputop.capture.job import Job
from gputop.capture.link import RECORD_BYTES, Link, Outcome, State
from gputop.capture.permission import explain_refusal
from gputop.model.capture import (
    ATTACHING,
    CHUNK_EVENTS,
    FLUSHING,
    MOST_EVENTS,
    PREPARING,
    RECORDING,
    CaptureInfo,
    Chunk,
    Device,
    Target,
)
from gputop.model.failure import GputopError
from gputop.model.units import MILLISECOND, SECOND, counted, duration

if TYPE_CHECKING:
    from gputop.model.trace import Array

Events = Generator[str | Chunk | CaptureInfo, None, None]

STAGE_PATIENCE_S = 15.0
_POLL_S = 0.005
_STAGES = {State.PREPARING: PREPARING, State.RECORDING: RECORDING, State.FLUSHING: FLUSHING}


class _Session:
    def __init__(self, job: Job, link: Link, cancelled: threading.Event) -> None:
        self._job, self._link, self._cancelled = job, link, cancelled
        self._header = link.header
        self._command = job.command()
        self._mappings = job.mappings()
        self._taken = self._events = self._unfinished = 0
        self._ended = False

    def _pause(self, deadline: float, stage: str) -> None:
        if time.monotonic() > deadline:
            self._job.check()
            raise GputopError("agent_silent", pid=self._job.pid, stage=stage)
        self._cancelled.wait(_POLL_S)

    def _clock_offset(self) -> int:
        """CUPTI's clock is CLOCK_REALTIME unless the job or WSL chose another."""
        offset: int = self._header.clock_offset
        return offset if abs(offset) > 100 * MILLISECOND else 0

    def run(self, duration_ns: int, start_ns: int | None) -> Events:
        self._link.release()
        deadline = time.monotonic() + STAGE_PATIENCE_S
        while not self._link.idle() and self._link.alive() and not self._cancelled.is_set():
            self._pause(deadline, "ending an earlier capture")
        cupti_path = cupti.find_cupti(self._job, self._mappings)
        if self._cancelled.wait(max(0, (start_ns or 0) - time.time_ns()) / SECOND):
            return
        leftovers = self._header.unfinished > 0
        self._link.request(duration_ns, cupti_path)
        yield from self._follow(duration_ns, leftovers)
        if not self._cancelled.is_set():
            self._check_outcome(duration_ns)
            yield self._info()

    def _read(self, duration_ns: int) -> Iterator[str | bytes]:
        """Stages and raw records, until the agent is done or the job is gone."""
        stage, deadline = None, 0.0
        while not self._cancelled.is_set():
            # State first, records second: none can then arrive after the last look.
            alive, state = self._link.alive(), self._link.state()
            if _STAGES.get(state, stage) != stage:
                stage = _STAGES[state]
                window = duration_ns / SECOND if state == State.RECORDING else 0
                deadline = time.monotonic() + window + STAGE_PATIENCE_S
                yield stage
            if records := self._link.take_records(min(CHUNK_EVENTS, MOST_EVENTS - self._taken)):
                self._taken += len(records) // RECORD_BYTES
                if self._taken == MOST_EVENTS:
                    self._link.stop()
                yield records
            elif state in (State.DONE, State.IDLE) or not alive:
                self._check_held()
                self._ended = state != State.DONE or self._header.outcome == Outcome.JOB_EXITING
                return
            else:
                self._pause(deadline, stage or PREPARING)

    def _check_held(self) -> None:
        """What was read counts only if the agent has not since freed it."""
        if self._link.state() == State.IDLE:
            raise GputopError("capture_interrupted", pid=self._job.pid)

    def _follow(self, duration_ns: int, leftovers: bool) -> Events:
        # numpy loads here, while the job is already being recorded.
        from gputop.capture.edges import Edges
        from gputop.capture.records import Decoder, parse

        header, decoder, edges = self._header, Decoder(self._link.name_at), Edges(leftovers)

        def chunks(*batches: "Array") -> Iterator[Chunk]:
            for records in filter(len, batches):
                chunk = decoder.decode(records, self._clock_offset())
                self._check_held()
                self._events += len(records)
                yield chunk

        for item in self._read(duration_ns):
            if isinstance(item, str):
                yield item
            else:
                yield from chunks(edges.sound(parse(item), header.window_start, header.window_end))
        yield from chunks(*edges.rest())
        self._unfinished = header.unfinished + edges.removed

    def _check_outcome(self, duration_ns: int) -> None:
        header, pid = self._header, self._job.pid
        outcome = Outcome.JOB_EXITING if self._ended else header.outcome
        detail = header.detail.decode(errors="surrogateescape")
        if outcome == Outcome.NO_CUPTI:
            cause = f"could not load {detail}" if detail else "none was found that fits its driver"
            install = cupti.install_command(cupti.driver_major(self._mappings))
            raise GputopError("no_cupti", pid=pid, cause=cause, install=install)
        if outcome == Outcome.OLD_CUPTI:
            raise GputopError("old_cupti", pid=pid, path=detail)
        if outcome == Outcome.PROFILER_BUSY:
            raise GputopError("profiler_busy", pid=pid)
        if outcome == Outcome.CUPTI_ERROR:
            status = header.cupti_status
            fix = cupti.fix_for(status)
            raise GputopError("cupti_error", pid=pid, call=detail, status=status, fix=fix)
        if outcome == Outcome.NO_MEMORY:
            raise GputopError("job_out_of_memory", pid=pid)
        if not self._events:
            code = "kernels_unfinished" if self._unfinished else "no_kernels"
            code = "job_ended" if self._ended else code
            raise GputopError(code, pid=pid, window=duration(duration_ns))

    def _info(self) -> CaptureInfo:
        header, offset = self._header, self._clock_offset()
        warnings = []
        if self._ended:
            warnings.append("The job ended during the capture; this is what had arrived.")
        if self._taken == MOST_EVENTS:
            warnings.append(f"The capture was cut short at {MOST_EVENTS:,} events, its limit.")
        if header.dropped:
            warnings.append(
                f"{counted(header.dropped, 'event')} came too fast to be kept, "
                "so some gaps are not real. Try a shorter window."
            )
        if header.unfinished:
            warnings.append(
                f"Left out: {counted(self._unfinished, 'event')} still queued or running "
                "when the capture ended."
            )
        return CaptureInfo(
            pid=self._job.pid,
            command=self._command,
            start_ns=header.window_start + offset,
            end_ns=header.window_end + offset if header.window_end else time.time_ns(),
            devices=tuple(
                Device(number, f"GPU-{uuid.UUID(bytes=bytes(raw))}")
                for number, raw in enumerate(header.device_uuids[: header.device_count])
            ),
            cupti_version=header.cupti_version,
            dropped=header.dropped,
            unfinished=self._unfinished,
            warnings=tuple(warnings),
        )


def capture(
    target: Target, duration_ns: int, start_ns: int | None, cancelled: threading.Event
) -> Events:
    """Yield stages and chunks, and the CaptureInfo last. Blocks, and raises GputopError."""
    yield ATTACHING
    try:
        job = Job(target.pid, target.start_ticks)
        try:
            with closing(attach(job)) as link:
                yield from _Session(job, link, cancelled).run(duration_ns, start_ns)
        except PermissionError:
            job.check()
            raise GputopError(explain_refusal(job)) from None
    except (FileNotFoundError, ProcessLookupError, ChildProcessError):
        raise GputopError("no_such_process", pid=target.pid) from None
