"""Turns what the detector finds into events, and has slow jobs captured."""

import logging
from collections.abc import Callable, Coroutine
from typing import Any

from msgspec.structs import replace

from gputop.history.slowdowns.detector import JobTurn, SlowdownDetector
from gputop.history.slowdowns.level import Turn
from gputop.history.slowdowns.servers import is_server
from gputop.history.store.recorder import Recorder
from gputop.linux.blocking import run_in_daemon_thread
from gputop.model.gpu import Severity
from gputop.model.slowdown import Figure, Slowdown, name_job
from gputop.model.snapshot import Event, Snapshot
from gputop.service.server.captures import CaptureManager
from gputop.service.server.sampler import Sampler
from gputop.service.server.slowdowns.capturer import Comparison, NotCaptured, SlowdownCapturer
from gputop.service.server.slowdowns.folder import CaptureFolder

logger = logging.getLogger(__name__)

_TIDY_EVERY_S = 3600


def _make_event(
    found: JobTurn, snapshot: Snapshot, kind: str, text: str, slowdown: Slowdown | None = None
) -> Event:
    first = found.processes[0]
    return Event(
        round(snapshot.time - (snapshot.steady_time - found.time), 3),
        kind,
        Severity.WARNING if slowdown else Severity.INFO,
        f"{name_job([process.pid for process in found.processes])} {text}",
        first.gpu,
        first.pid,
        monotonic_s=round(found.time, 3),
        slowdown=slowdown,
    )


def _add_comparison(slowdown: Slowdown, evidence: str, found: Comparison) -> tuple[Slowdown, str]:
    steps, cause, where = found.explanation
    if slowdown.figure is Figure.STEP_TIME or not steps:  # the samples cover far more steps
        text = f"{evidence}; {cause}." if cause else f"{evidence}."
    else:
        text = f"{steps}; {cause}." if cause else f"{steps}."
        text += f" Its {evidence.removeprefix('the ')}."
    text += "" if cause else " Its two captures show no one cause."
    text += " CUPTI could not be detached afterwards." if found.has_stayed else ""
    files = {"before_file": str(found.before), "after_file": str(found.after)}
    return replace(slowdown, where=where, **files), text


class SlowdownWatcher:
    """Follows a sampler's snapshots. With `captures`, it also captures the jobs."""

    def __init__(
        self,
        sampler: Sampler,
        recorder: Recorder,
        captures: CaptureManager | None,
        spawn: Callable[[Coroutine[Any, Any, None]], None],
    ) -> None:
        self._sampler = sampler
        self._recorder = recorder
        self._spawn = spawn
        self._detector = SlowdownDetector()
        self._folder = CaptureFolder(recorder.path)
        self._capturer = SlowdownCapturer(captures, self._folder) if captures else None
        self._tidied_at: float | None = None

    def add(self, snapshot: Snapshot) -> None:
        for found in self._detector.add(snapshot):
            if found.turn is not Turn.SETTLED or self._capturer:
                self._spawn(self._handle(found, snapshot))
        now = snapshot.steady_time
        if self._recorder.keep_s and now - (self._tidied_at or 0) >= _TIDY_EVERY_S:
            self._tidied_at = now
            self._spawn(self._tidy())

    async def _tidy(self) -> None:
        if self._capturer:
            self._capturer.forget_ended(self._detector.is_following)
        in_use = self._capturer.baselines if self._capturer else set()
        if keep_s := self._recorder.keep_s:
            await run_in_daemon_thread(lambda: self._folder.prune(keep_s, in_use))

    def _publish(self, event: Event) -> None:
        self._sampler.events.publish((event,))

    async def _handle(self, found: JobTurn, snapshot: Snapshot) -> None:
        if await run_in_daemon_thread(lambda: is_server(found.processes, snapshot.ancestors)):
            logger.debug(
                "Process %d is a server, so its speed is not judged", found.processes[0].pid
            )
            return
        # Of two collectors, only the one that keeps the history captures.
        capturer = None if self._recorder.is_standing_by else self._capturer
        if found.slowdown:
            await self._report_fall(found, found.slowdown, snapshot, capturer)
        elif found.turn is Turn.RECOVERED:
            self._publish(
                _make_event(found, snapshot, "slowdown_ended", "is at its usual speed again.")
            )
        elif capturer:
            try:
                await capturer.take_baseline(found)
            except NotCaptured as reason:
                text = f"will not be captured if it slows down: {reason}."
                self._publish(event := _make_event(found, snapshot, "capture_skipped", text))
                logger.info("%s", event.message)
        if capturer:
            await self._tidy()

    async def _report_fall(
        self,
        found: JobTurn,
        slowdown: Slowdown,
        snapshot: Snapshot,
        capturer: SlowdownCapturer | None,
    ) -> None:
        text, comparison = f"{found.evidence}.", None
        try:
            if capturer:
                comparison = await capturer.compare(found)
                slowdown, text = _add_comparison(slowdown, found.evidence, comparison)
        except NotCaptured as reason:
            slowdown = replace(slowdown, not_captured=str(reason))
            text += f" It was not captured: {reason}."
        finally:  # also as the collector stops
            event = _make_event(found, snapshot, "slowdown", f"slowed down: {text}", slowdown)
            if comparison:
                self._recorder.attach_diff(event, comparison.diff)
            self._publish(event)
