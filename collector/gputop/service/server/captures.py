"""Admits and runs all of the collector's captures, whoever asks for them."""

import asyncio
import logging
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import CancelledError
from contextlib import closing
from typing import TYPE_CHECKING, Any, TypeVar

from gputop.base.suppress import log_errors
from gputop.base.units import SECOND, format_ns
from gputop.errors.explain import failure_from_exception
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.linux.blocking import run_in_daemon_thread, start_daemon_thread
from gputop.linux.privileges import UserRights, check_owner
from gputop.model import capture
from gputop.model.counters import Counting
from gputop.profiler.start_barrier import StartBarrier
from gputop.service import protocol
from gputop.service.server.sampler import Sampler
from gputop.service.server.users import Quota

# The code of captures is a fifth of a collector's memory and start, so it loads with the first.
if TYPE_CHECKING:
    from gputop.service.server.capture_run import CaptureRun
    from gputop.service.workers.launch import TaskControls
    from gputop.service.workers.tasks import CaptureBackend
    from gputop.store.captures import SaveResult

logger = logging.getLogger(__name__)

_ResultT = TypeVar("_ResultT")
Deliver = Callable[[protocol.CaptureEvent], Awaitable[None]]  # raises OSError to end the capture

_CLOSE_TIMEOUT_S = 1.0


def check_start_time(start_ns: int | None) -> None:
    if (start_ns or 0) > time.time_ns() + capture.MAX_WINDOW_NS:
        raise ValueError(f"a capture starts within {capture.MAX_WINDOW_NS // SECOND} s")


def _check_request(request: protocol.StartRequest) -> None:
    if not 1 <= len(request.targets) <= capture.MAX_TARGETS:
        raise ValueError(f"a capture takes 1 to {capture.MAX_TARGETS} processes")
    if len({target.pid for target in request.targets}) < len(request.targets):
        raise ValueError("a process is named twice")
    max_window_ns = capture.MAX_LIVE_WINDOW_NS
    if isinstance(request, protocol.StartCapture):
        max_window_ns = capture.MAX_WINDOW_NS
        check_start_time(request.start_ns)
        (request.recipe or capture.Recipe()).check()
        (request.counting or Counting()).check()
    if not capture.MIN_WINDOW_NS <= request.duration_ns <= max_window_ns:
        raise ValueError(f"a window lasts from 1 ms to {format_ns(max_window_ns)}")


class ManagedRun(ABC):
    """One process's capture, of any kind, as the manager runs it. Make it on the event loop."""

    def __init__(self, request_id: int, pid: int, controls: "TaskControls") -> None:
        self.request_id = request_id
        self.pid = pid
        self.controls = controls
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()

    @abstractmethod
    def events(self) -> Generator[protocol.CaptureEvent, None, None]:
        """Do the capture, on its own thread. Blocks, and raises GputopError."""

    @abstractmethod
    def log(self, final: protocol.FinalEvent | None) -> None:
        """Publish how it ended, on the loop."""

    def call_on_loop(self, coroutine: Coroutine[Any, Any, _ResultT]) -> _ResultT:
        """Run a coroutine on the loop, from the capture's thread, and return its result."""
        try:
            return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()
        except (RuntimeError, CancelledError):
            coroutine.close()
            raise ConnectionResetError("the collector is shutting down") from None


class CaptureManager:
    """Allows one capture of a process at a time, within each user's quota, each on a thread."""

    def __init__(self, sampler: Sampler, backend: "CaptureBackend | None" = None) -> None:
        self._sampler = sampler
        self._backend = backend
        self._quota = Quota("captures", max_per_user=16, max_total=64)
        self._runs: dict[int, ManagedRun] = {}

    def is_running(self, pid: int) -> bool:
        return pid in self._runs

    def start(
        self, request: protocol.StartRequest, deliver: Deliver, rights: UserRights | None = None
    ) -> "tuple[list[CaptureRun], list[protocol.CaptureFailed]]":
        """Start capturing each target. Return those that started, and why the others did not.

        `rights` are those of another user who asks. Raises ValueError for a bad request.
        """
        from gputop.service.server.capture_run import CaptureRun

        _check_request(request)
        pids = [target.pid for target in request.targets]
        gated = isinstance(request, protocol.StartCapture) and request.gated
        barrier = StartBarrier(pids, gated=gated) if gated or len(pids) > 1 else None
        requested_ns = time.time_ns()
        started, refused = [], []
        for target in request.targets:
            run = CaptureRun(
                request,
                target,
                barrier=barrier,
                requested_ns=requested_ns,
                rights=rights,
                sampler=self._sampler,
                backend=self._backend,
            )
            try:
                self.launch(run, deliver, rights.uid if rights else 0)
                started.append(run)
            except GputopError as error:
                run.leave_barrier()
                refused.append(protocol.CaptureFailed(request.id, target.pid, error.failure))
        return started, refused

    def launch(self, run: ManagedRun, deliver: Deliver, uid: int) -> None:
        """Admit a run for that user and start it. Raises GputopError, and then holds nothing."""
        check_owner(uid, run.pid, "capture")
        if self.is_running(run.pid):
            raise GputopError("capture_running", pid=run.pid)
        self._quota.acquire(uid)
        try:
            start_daemon_thread(lambda: self._work(run, deliver, uid), "capture")
        except GputopError:
            self._quota.release(uid)
            raise
        self._runs[run.pid] = run

    def _work(self, run: ManagedRun, deliver: Deliver, uid: int) -> None:
        """Relay a run's events from its thread. Each waits for its receiver, so none pile up."""

        async def relay(event: protocol.CaptureEvent) -> bool:
            with log_errors(logger, f"deliver the capture of process {run.pid}", OSError):
                await deliver(event)
                return True
            return False

        async def finish(final: protocol.FinalEvent | None) -> None:
            del self._runs[run.pid]
            self._quota.release(uid)
            try:
                run.log(final)
                if final:
                    await relay(final)
            finally:
                run.ended.set_result(None)

        final: protocol.FinalEvent | None = None
        try:
            with closing(run.events()) as events:
                for event in events:
                    if isinstance(event, protocol.CaptureDone):
                        final = event
                    elif not run.call_on_loop(relay(event)):
                        break
        except Exception as error:  # the process must be released all the same
            final = protocol.CaptureFailed(run.request_id, run.pid, failure_from_exception(error))
        with log_errors(logger, "finish a capture", ConnectionError):
            run.call_on_loop(finish(final))

    async def capture(
        self, request: protocol.StartCapture
    ) -> dict[int, capture.RawCapture | Failure]:
        """Capture for the collector itself, with no client. Cancelling the task cancels it."""
        from gputop.service.protocol.assembler import RequestOutcomes

        results = RequestOutcomes(request.targets)

        async def deliver(event: protocol.CaptureEvent) -> None:
            if event.pid in results.pending:
                results.add(event)

        runs, refused = self.start(request, deliver)
        for failed in refused:
            results.add(failed)
        try:
            for run in runs:
                await asyncio.shield(run.ended)
        finally:
            for run in runs:
                run.controls.cancelled.set()
        results.fail_pending(make_failure("collector_lost", cause="it has stopped"))
        return results.outcomes()

    async def capture_and_save(self, request: protocol.StartCapture) -> "dict[int, SaveResult]":
        """Capture with no client, and save each trace in the collector's own captures folder."""
        outcomes = await self.capture(request)

        def save() -> "dict[int, SaveResult]":
            from gputop.store.captures import save_all  # loads numpy

            return save_all(outcomes)

        return await run_in_daemon_thread(save)

    async def close(self) -> None:
        """Cancel all captures, and wait a moment: agents not released would record on for 5 s."""
        runs = list(self._runs.values())
        for run in runs:
            run.controls.cancelled.set()
        if runs:
            await asyncio.wait([run.ended for run in runs], timeout=_CLOSE_TIMEOUT_S)
