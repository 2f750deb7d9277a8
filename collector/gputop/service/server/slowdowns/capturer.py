"""Captures a job once it has settled and again when it slows, and compares the two."""

import asyncio
import logging
import os
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from gputop.base.units import MILLISECOND, SECOND
from gputop.errors.explain import failure_from_exception
from gputop.errors.failure import Failure, GputopError
from gputop.history.slowdowns.detector import JobTurn
from gputop.linux.blocking import run_in_daemon_thread
from gputop.model.capture import (
    MAX_STEPS_WINDOW_NS,
    CaptureRoute,
    CaptureTarget,
    RawCapture,
    Recipe,
)
from gputop.model.snapshot import Process
from gputop.service import protocol
from gputop.service.server.captures import CaptureManager
from gputop.service.server.slowdowns.folder import CaptureFolder

if TYPE_CHECKING:
    from gputop.history.slowdowns.cause import Explanation

logger = logging.getLogger(__name__)

MAX_CAPTURES_PER_JOB = 5  # the agent detaches CUPTI only so often, and some are left for the user
MAX_CAPTURES_PER_HOUR = 20
MIN_SPACING_S = 600  # between two captures of one job that are of the same kind
_MIN_WINDOW_NS = 2 * SECOND
_STEPS_WANTED = 12
_RECIPE = Recipe(via=CaptureRoute.AGENT, whole_steps=True, must_detach=True)
_PASSING_CODES = "capture_running", "profiler_busy", "no_kernels", "job_ended"


class NotCaptured(Exception):
    """Its text is the reason, as part of a sentence. Every user may read it."""


class Comparison(NamedTuple):
    before: Path
    after: Path
    diff: dict[str, Any]
    explanation: "Explanation"
    has_stayed: bool  # CUPTI could not be detached after all


@dataclass
class _JobCaptures:
    baseline: Path | None = None
    refusal: str | None = None  # why it will never be captured again
    last_problem: str = "it had not been captured before it slowed"
    count: int = 0
    baseline_at: float | None = None
    slowed_at: float | None = None


def _find_refusal(processes: Sequence[Process]) -> str | None:
    """Return what the snapshots alone show against capturing a job."""
    process = processes[0]
    if process.start_ticks is None:
        return "it is outside this container"
    if os.geteuid() not in (0, process.uid):
        return "it is another user's"
    if (process.world_size or 1) > 1 or len(processes) > 1:
        return "CUPTI could stay attached and slow it, since it uses several GPUs"
    return None


def _choose_window_ns(process: Process) -> int:
    """A loader with several workers stalls only once in as many steps, so three would not do."""
    steps_ns = round(_STEPS_WANTED * (process.step_ms or 0) * MILLISECOND)
    return max(_MIN_WINDOW_NS, min(steps_ns, MAX_STEPS_WINDOW_NS))


def _describe_failure(failure: Failure, pid: int) -> str:
    """Other failures' texts may hold the job's paths."""
    if failure.code == "would_stay_attached":
        return failure.message.partition(": ")[2].rstrip(".")
    stayed = ", and CUPTI stays attached" if failure.lasting_cost else ""
    return f"the capture failed with {failure.code}{stayed} (see gputop doctor {pid})"


def _save(capture: RawCapture, folder: CaptureFolder, label: str) -> Path:
    from gputop.formats.chrome.writer import save_trace  # loads numpy
    from gputop.store.captures import parse_capture

    return save_trace(parse_capture(capture), folder.make_path(capture.info.pid, label)).path


def _compare(before: Path, after: Path, has_stayed: bool) -> Comparison:
    from gputop.analysis.diff import diff  # loads numpy
    from gputop.formats.chrome.saved import load_capture
    from gputop.history.slowdowns.cause import explain, trim_diff

    changes = diff(load_capture(before), load_capture(after))
    return Comparison(before, after, trim_diff(changes), explain(changes), has_stayed)


class SlowdownCapturer:
    """Takes one capture at a time, within the limits above."""

    def __init__(self, captures: CaptureManager, folder: CaptureFolder) -> None:
        self._captures = captures
        self._folder = folder
        self._jobs: dict[Hashable, _JobCaptures] = {}
        self._times: deque[float] = deque(maxlen=MAX_CAPTURES_PER_HOUR)
        self._lock = asyncio.Lock()

    @property
    def baselines(self) -> set[Path]:
        return {job.baseline for job in self._jobs.values() if job.baseline}

    def forget_ended(self, is_running: Callable[[Hashable], bool]) -> None:
        self._jobs = {key: job for key, job in self._jobs.items() if is_running(key)}

    def _check_limits(self, job: _JobCaptures, last_at: float | None) -> None:
        now = time.monotonic()
        if job.count >= MAX_CAPTURES_PER_JOB:
            raise NotCaptured(f"it has had its {MAX_CAPTURES_PER_JOB} captures")
        if last_at is not None and now - last_at < MIN_SPACING_S:
            raise NotCaptured(f"it was captured less than {MIN_SPACING_S // 60} min ago")
        if len(self._times) == MAX_CAPTURES_PER_HOUR and now - self._times[0] < 3600:
            raise NotCaptured(f"this host has had its {MAX_CAPTURES_PER_HOUR} captures in an hour")

    async def _capture(self, job: _JobCaptures, process: Process, label: str) -> Path:
        self._times.append(time.monotonic())
        job.count += 1
        target = CaptureTarget(process.pid, process.start_ticks)
        request = protocol.StartCapture(0, [target], _choose_window_ns(process), recipe=_RECIPE)
        outcome = (await self._captures.capture(request))[process.pid]
        if isinstance(outcome, Failure):
            logger.debug("Cannot capture process %d: %s", process.pid, outcome.message)
            reason = _describe_failure(outcome, process.pid)
            if outcome.code not in _PASSING_CODES or outcome.lasting_cost:
                job.refusal = reason
            raise NotCaptured(reason)
        if outcome.info.cupti_attached and not process.cupti_attached:
            job.refusal = "CUPTI could not be detached after its last capture"
        try:
            return await run_in_daemon_thread(lambda: _save(outcome, self._folder, label))
        except (GputopError, OSError, MemoryError) as error:
            logger.debug("Cannot save a capture: %s", error)
            raise NotCaptured("its capture could not be saved") from None

    async def take_baseline(self, settled: JobTurn) -> None:
        """Capture a job at its usual speed. Raises NotCaptured, but once only for each reason."""
        async with self._lock:
            job = self._jobs.setdefault(settled.job, _JobCaptures())
            if job.refusal or (job.baseline and job.count >= MAX_CAPTURES_PER_JOB - 2):
                return
            try:
                if refusal := _find_refusal(settled.processes):
                    job.refusal = refusal
                    raise NotCaptured(refusal)
                self._check_limits(job, job.baseline_at)
                job.baseline = await self._capture(job, settled.processes[0], "before")
                job.baseline_at = time.monotonic()
                if job.refusal:
                    raise NotCaptured(job.refusal)
            except NotCaptured as reason:
                is_news = job.refusal or (not job.baseline and job.last_problem != str(reason))
                job.last_problem = str(reason)
                if is_news:
                    raise

    async def compare(self, fallen: JobTurn) -> Comparison:
        """Capture a job that has slowed down. Raises NotCaptured."""
        async with self._lock:
            job = self._jobs.setdefault(fallen.job, _JobCaptures())
            if job.refusal or not (before := job.baseline):
                raise NotCaptured(job.refusal or job.last_problem)
            self._check_limits(job, job.slowed_at)
            after = await self._capture(job, fallen.processes[0], "after")
            job.slowed_at = time.monotonic()
            try:
                return await run_in_daemon_thread(
                    lambda: _compare(before, after, bool(job.refusal))
                )
            except Exception as error:  # the slowdown must be recorded all the same
                code = failure_from_exception(error).code
                raise NotCaptured(f"its two captures could not be compared ({code})") from None
