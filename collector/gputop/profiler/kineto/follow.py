"""Follows one request to its file, or to the reason why none comes.

Kineto acknowledges nothing. Its state shows only in the busy bit of its polls, and in its files.
"""

import os
import threading
import time
from collections.abc import Generator
from contextlib import suppress

from gputop.base import monotonic
from gputop.base.units import SECOND, format_ns
from gputop.errors.failure import GputopError
from gputop.linux.process import ProcessHandle
from gputop.linux.procfs import parse_stat, read_proc
from gputop.model.capture import CaptureStage
from gputop.profiler.kineto.address import KinetoAddress, PollStatus, TraceRequest
from gputop.profiler.kineto.config import ITERATIONS_KEY, KinetoConfig, parse_config
from gputop.profiler.kineto.connection import (
    RequestConnection,
    address_in_use_error,
    not_polling_error,
)
from gputop.profiler.kineto.output import TraceOutput

Stages = Generator[str, None, bool]  # whether it came to its end, rather than being cancelled

_POLL_INTERVAL_S = 0.01
_FIRST_STATUS_TIMEOUT_S = 1.0  # a station answers at once, and dyno is told what follows from that
_IDLE_GRACE_S = (
    2.0  # Kineto's thread wakes once a second, and says idle until its warm-up has begun
)
_EXIT_TIMEOUT_S = 3.0
_MIN_BUSY_CPU_TICKS = 2
_KINETO_THREAD_NAME = b"Kineto Activity\n"
_TIMEOUT_PER_ITERATION_S = 2.0
_STILL_TRACING_CODES = ("kineto_not_stepping", "kineto_stalled")


class RequestTracker:
    def __init__(
        self,
        job: ProcessHandle,
        place: KinetoAddress,
        output: TraceOutput,
        wait_s: float,
        cancelled: threading.Event,
    ) -> None:
        self._job, self._place, self._output = job, place, output
        self._wait_s, self._cancelled = wait_s, cancelled
        self._last = PollStatus()
        self._was_busy, self._looked_s = False, 0.0
        self._ticks: int | None = None
        self.start_s = self.end_s = 0.0  # Unix times, as Kineto has them

    def follow(self, order: TraceRequest) -> Stages:
        """Yields stages, each as it begins. Raises GputopError."""
        line, settled, stage = RequestConnection(self._job, self._place, order), False, None
        try:
            for now in self._stages(line, order):
                if self._cancelled.is_set():
                    return False
                if now != stage:
                    yield (stage := now)
            settled = True
            return True
        except GputopError as error:
            settled = error.failure.code not in _STILL_TRACING_CODES
            raise
        finally:
            line.close(settled)

    def _error(self, code: str) -> GputopError:
        return GputopError(code, pid=self._job.pid, wait=format_ns(self._wait_s * SECOND))

    def _stages(self, line: RequestConnection, order: TraceRequest) -> Generator[str, None, None]:
        deadline, taken, look_s = time.monotonic() + self._wait_s, None, _FIRST_STATUS_TIMEOUT_S
        while taken is None:
            self._job.check()
            line.open()
            for self._last in line.listen(look_s):
                taken = taken or self._last.config
            look_s = _POLL_INTERVAL_S
            if taken is None and time.monotonic() > deadline:
                raise self._why_not_taken(line)
            yield (
                CaptureStage.POLLING
                if taken or not self._last.busy
                else CaptureStage.QUEUED
                if self._last.ours
                else CaptureStage.HELD
            )
        if not (
            config := parse_config(taken)
        ).memory_snapshot:  # that can take minutes, and is no trace
            yield from self._await_file(line, config)

    def _why_not_taken(self, line: RequestConnection) -> GputopError:
        if line.stranger is not None:
            return address_in_use_error(self._place, line.stranger)
        if self._last.busy:
            return self._error("kineto_stalled" if self._last.ours else "kineto_own_profiler")
        return not_polling_error(
            self._job,
            f"no poll of it was answered at {self._place} in {format_ns(self._wait_s * SECOND)}",
            "It may not have imported PyTorch yet: try again, or with a longer --wait. "
            "PyTorch before 2.7 often fails to register at all, and 1.13 never does.",
        )

    def _await_file(
        self, line: RequestConnection, config: KinetoConfig
    ) -> Generator[str, None, None]:
        changed_s, size, self._was_busy = monotonic.now(), None, False
        if config.by_iterations:
            self.start_s = self.end_s = time.time()
            patience_s = self._wait_s + _TIMEOUT_PER_ITERATION_S * config.number(ITERATIONS_KEY)
        else:
            self.start_s = config.start_s(time.time())
            self.end_s = self.start_s + config.duration_s
            patience_s = self._wait_s
        start_s, end_s = monotonic.from_wall(self.start_s), monotonic.from_wall(self.end_s)
        polled_s = 0.0
        while True:
            # The polls and the job first: the file is whole before either tells of the end.
            for self._last in line.listen(_POLL_INTERVAL_S):
                self._was_busy |= self._last.busy
                polled_s = monotonic.from_wall(self._last.time_s or 0)
            lives, written, now = self._job.is_alive(), self._output.partial_size, monotonic.now()
            if self._output.finished:
                if config.by_iterations:
                    self.end_s += now - start_s
                return
            if not lives:
                raise self._error("kineto_job_ended")
            if written != size or (size == 0 and now > end_s and self._works(now)):
                size, changed_s = written, now
            settled_s = max(start_s, changed_s) + _IDLE_GRACE_S
            idle = not self._last.busy and polled_s > settled_s
            late = now > max(end_s, changed_s) + patience_s
            awaits_step = config.by_iterations and size is None and not self._was_busy
            if late or (idle and not awaits_step):
                raise self._verdict(config, size, idle)
            if size or (size == 0 and not config.by_iterations and now > end_s):
                yield CaptureStage.WRITING
            else:
                yield (
                    CaptureStage.RECORDING if size == 0 and now >= start_s else CaptureStage.WARMING
                )

    def _works(self, now: float) -> bool:
        """Whether Kineto's thread is working a trace up, which can take long and writes nothing."""
        if now < self._looked_s + 1:
            return False
        pid, before, self._looked_s = self._job.pid, self._ticks, now
        with suppress(OSError):
            threads = (f"task/{thread}" for thread in os.listdir(self._job.proc / "task"))
            own = (
                task for task in threads if read_proc(pid, f"{task}/comm") == _KINETO_THREAD_NAME
            )
            stats = (parse_stat(read_proc(pid, f"{task}/stat")) for task in own)
            self._ticks = sum(stat.cpu_ticks for stat in stats if stat)
        return before is not None and (self._ticks or 0) - before >= _MIN_BUSY_CPU_TICKS

    def _is_dying(self) -> bool:
        """On its way out a job says idle, as after a trace that it has cancelled."""
        deadline = time.monotonic() + _EXIT_TIMEOUT_S
        while self._job.is_alive() and time.monotonic() < deadline:
            if self._cancelled.wait(_POLL_INTERVAL_S):
                break
        with suppress(OSError):
            return not self._job.is_alive() or self._job.status().get("CoreDumping") == "1"
        return True

    def _verdict(self, config: KinetoConfig, size: int | None, idle: bool) -> GputopError:
        if self._was_busy and self._is_dying():
            return self._error("kineto_job_ended")
        self._output.check_writable()
        if size and idle:
            self._output.remove()
            return self._output.unwritable("the job stopped part of the way; is the disk full?")
        if size or (size == 0 and not idle and config.by_iterations):
            return self._error("kineto_stalled")
        if idle:
            self._output.remove()
        if self._was_busy:
            return self._error("kineto_cancelled")
        if config.by_iterations:
            return self._error("kineto_not_stepping" if size is None else "kineto_never_stepped")
        return self._error("kineto_ignored" if size is None else "kineto_missed_start")
