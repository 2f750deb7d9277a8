"""Follows one request to its file, or to the reason why none comes.

Kineto acknowledges nothing. Its state shows only in the busy bit of its polls, and in its files.
"""

import logging
import threading
import time
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from gputop.base import monotonic
from gputop.base.suppress import log_errors
from gputop.base.units import SECOND, format_ns
from gputop.errors.failure import GputopError
from gputop.linux import procfs
from gputop.linux.process import ProcessHandle
from gputop.model.capture import CaptureStage
from gputop.profiler.kineto.address import KinetoAddress, PollStatus, TraceRequest
from gputop.profiler.kineto.client.connection import (
    RequestConnection,
    address_in_use_error,
    not_polling_error,
)
from gputop.profiler.kineto.client.output import TraceOutput
from gputop.profiler.kineto.config import ITERATIONS_KEY, KinetoConfig, parse_config

logger = logging.getLogger(__name__)

Stages = Generator[CaptureStage, None, bool]  # returns False if it was cancelled

_POLL_INTERVAL_S = 0.01
_FIRST_STATUS_TIMEOUT_S = 1.0  # the server answers at once, and dyno's reply depends on that
# Kineto's thread wakes once a second, and says idle until its warm-up has begun.
_IDLE_GRACE_S = 2.0
_EXIT_TIMEOUT_S = 3.0
_MIN_BUSY_CPU_TICKS = 2
_KINETO_THREAD_NAME = b"Kineto Activity\n"
_TIMEOUT_PER_ITERATION_S = 2.0
_STILL_TRACING_CODES = ("kineto_not_stepping", "kineto_stalled")


@dataclass
class RequestTracker:
    """Sends a request and watches the job's polls and files. `wait_s` is the timeout of a stage."""

    job: ProcessHandle
    address: KinetoAddress
    output: TraceOutput
    wait_s: float
    cancelled: threading.Event

    def __post_init__(self) -> None:
        self._status = PollStatus()
        self._was_busy = False
        self._ticks: int | None = None
        self._ticks_read_s = 0.0
        self.start_s = self.end_s = 0.0  # Unix times, as Kineto has them

    def follow(self, request: TraceRequest) -> Stages:
        """Send the request, and yield each stage as it begins. Raises GputopError."""
        connection = RequestConnection(self.job, self.address, request)
        finished = False
        previous = None
        try:
            for stage in self._poll_stages(connection):
                if self.cancelled.is_set():
                    return False
                if stage != previous:
                    yield stage
                previous = stage
            finished = True
            return True
        except GputopError as error:
            finished = error.failure.code not in _STILL_TRACING_CODES
            raise
        finally:
            connection.close(finished)

    def _error(self, code: str) -> GputopError:
        return GputopError(code, pid=self.job.pid, wait=format_ns(self.wait_s * SECOND))

    def _poll_stages(self, connection: RequestConnection) -> Iterator[CaptureStage]:
        """Yield the current stage after each wait, until the trace is written."""
        deadline = time.monotonic() + self.wait_s
        timeout_s = _FIRST_STATUS_TIMEOUT_S
        delivered = None
        while delivered is None:
            self.job.check()
            connection.open()
            for status in connection.listen(timeout_s):
                self._status = status
                delivered = delivered or status.config
            timeout_s = _POLL_INTERVAL_S
            if delivered is None and time.monotonic() > deadline:
                raise self._undelivered_error(connection)
            if delivered or not self._status.busy:
                yield CaptureStage.POLLING
            else:
                yield CaptureStage.QUEUED if self._status.ours else CaptureStage.HELD
        config = parse_config(delivered)
        if not config.memory_snapshot:  # that can take minutes, and is no trace
            yield from self._await_file(connection, config)

    def _undelivered_error(self, connection: RequestConnection) -> GputopError:
        if connection.foreign_uid is not None:
            return address_in_use_error(self.address, connection.foreign_uid)
        if self._status.busy:
            return self._error("kineto_stalled" if self._status.ours else "kineto_own_profiler")
        return not_polling_error(
            self.job,
            f"no poll of it was answered at {self.address} in {format_ns(self.wait_s * SECOND)}",
            "It may not have imported PyTorch yet: try again, or with a longer --wait. "
            "PyTorch before 2.7 often fails to register at all, and 1.13 never does.",
        )

    def _await_file(
        self, connection: RequestConnection, config: KinetoConfig
    ) -> Iterator[CaptureStage]:
        changed_s = monotonic.now()
        size = None  # of the partial file: None before the warm-up, and 0 until it is written
        self._was_busy = False
        if config.by_iterations:
            self.start_s = self.end_s = time.time()
            timeout_s = self.wait_s + _TIMEOUT_PER_ITERATION_S * config.get_int(ITERATIONS_KEY)
        else:
            self.start_s = config.start_s(time.time())
            self.end_s = self.start_s + config.duration_s
            timeout_s = self.wait_s
        start_s, end_s = monotonic.from_wall(self.start_s), monotonic.from_wall(self.end_s)
        polled_s = 0.0
        while True:
            # Look at the file last: it is complete before the polls or the job's exit show the end.
            for status in connection.listen(_POLL_INTERVAL_S):
                self._status = status
                self._was_busy |= status.busy
                polled_s = monotonic.from_wall(status.time_s or 0)
            alive = self.job.is_alive()
            written = self.output.partial_size
            now = monotonic.now()
            if self.output.finished:
                if config.by_iterations:
                    self.end_s += now - start_s
                return
            if not alive:
                raise self._error("kineto_job_ended")
            if written != size or (size == 0 and now > end_s and self._is_processing(now)):
                size, changed_s = written, now
            grace_end_s = max(start_s, changed_s) + _IDLE_GRACE_S
            idle = not self._status.busy and polled_s > grace_end_s
            late = now > max(end_s, changed_s) + timeout_s
            awaits_step = config.by_iterations and size is None and not self._was_busy
            if late or (idle and not awaits_step):
                raise self._diagnose_failure(config, size, idle)
            if size or (size == 0 and not config.by_iterations and now > end_s):
                yield CaptureStage.WRITING
            elif size == 0 and now >= start_s:
                yield CaptureStage.RECORDING
            else:
                yield CaptureStage.WARMING

    def _is_processing(self, now: float) -> bool:
        """Return whether Kineto's thread is processing a trace, which it does before writing."""
        if now < self._ticks_read_s + 1:
            return False
        self._ticks_read_s = now
        before = self._ticks
        pid = self.job.pid
        tasks = (f"task/{thread}" for thread in procfs.list_proc(pid, "task"))
        kineto = (t for t in tasks if procfs.read_proc(pid, f"{t}/comm") == _KINETO_THREAD_NAME)
        stats = (procfs.parse_stat(procfs.read_proc(pid, f"{task}/stat")) for task in kineto)
        self._ticks = sum(stat.cpu_ticks for stat in stats if stat)
        return before is not None and self._ticks - before >= _MIN_BUSY_CPU_TICKS

    def _is_dying(self) -> bool:
        """Return whether the job is exiting. Its polls then say idle, as after a cancel."""
        deadline = time.monotonic() + _EXIT_TIMEOUT_S
        while self.job.is_alive() and time.monotonic() < deadline:
            if self.cancelled.wait(_POLL_INTERVAL_S):
                break
        with log_errors(logger, f"read the status of {self.job.pid}", OSError):
            return not self.job.is_alive() or self.job.status().get("CoreDumping") == "1"
        return True

    def _diagnose_failure(self, config: KinetoConfig, size: int | None, idle: bool) -> GputopError:
        if self._was_busy and self._is_dying():
            return self._error("kineto_job_ended")
        self.output.check_writable()
        if size and idle:
            self.output.remove_partial()
            cause = "the job stopped part of the way; is the disk full?"
            return self.output.unwritable_error(cause)
        if size or (size == 0 and not idle and config.by_iterations):
            return self._error("kineto_stalled")
        if idle:
            self.output.remove_partial()
        if self._was_busy:
            return self._error("kineto_cancelled")
        if config.by_iterations:
            return self._error("kineto_not_stepping" if size is None else "kineto_never_stepped")
        return self._error("kineto_ignored" if size is None else "kineto_missed_start")
