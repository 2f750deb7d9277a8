"""Runs calls that may never return on other threads, and waits for them with a timeout."""

import logging
import queue
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from gputop.base.suppress import log_once

if TYPE_CHECKING:
    import asyncio

logger = logging.getLogger(__name__)

Result = TypeVar("Result")

_MAX_RESULT_AGE_S = 3.0  # an answer that lay uncollected may be as old as its question
_QUEUE_TIMEOUT_S = 0.05  # the longest that a call waits behind others on a shared thread
_has_loop = ContextVar("has_loop", default=True)


def run_without_loop(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run a coroutine that awaits only TimedCalls. Loading asyncio takes longer than a sample."""
    before = _has_loop.set(False)
    try:
        coroutine.send(None)
    except StopIteration as end:
        return cast(Result, end.value)
    finally:
        _has_loop.reset(before)
    raise RuntimeError(f"{coroutine} needs an event loop")


def _wake_waiter(waiter: "asyncio.Future[None]") -> None:
    if not waiter.done():
        waiter.set_result(None)


class _PendingCall(Generic[Result]):
    def __init__(self, function: Callable[[], Result]) -> None:
        self._function = function
        self.started_at = time.monotonic()
        self._error: Exception | None = None
        self._wake: Callable[[], object] | None = None
        self._running = threading.Lock()  # an Event costs several times as much
        self._running.acquire()
        self.done = False

    def run(self) -> None:
        try:
            self._result = self._function()
        except Exception as error:  # logged here, since nobody may be waiting
            log_once(logger, "finish", "a timed call", f"{type(error).__name__}: {error}")
            self._error = error
        self.done = True
        self._running.release()
        if wake := self._wake:
            with suppress(RuntimeError):  # the loop has closed
                wake()

    def result(self) -> Result:
        if self._error:
            raise self._error
        return self._result

    def join(self, seconds: float = -1) -> None:
        if self._running.acquire(timeout=seconds):
            self._running.release()

    async def wait(self, seconds: float) -> bool:
        """Wait at most this long, and return whether the call has ended."""
        if self.done:
            return True
        if not _has_loop.get():
            self.join(max(0.0, seconds))
            return self.done
        import asyncio

        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        self._wake = lambda: loop.call_soon_threadsafe(_wake_waiter, waiter)
        if not self.done:  # it may have ended too soon to see that
            alarm = loop.call_later(seconds, _wake_waiter, waiter)
            try:
                await waiter
            finally:
                alarm.cancel()
        return self.done


def _run_after(earlier: _PendingCall[Any] | None, function: Callable[[], None]) -> None:
    if earlier:
        earlier.join()
    function()


class WorkerThread:
    """A daemon thread that takes calls in turn. An executor's thread would hold up exit.

    Waking a thread costs as much as most calls, so TimedCalls share one until a call is slow.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        threading.Thread(target=self._work, name=name, daemon=True).start()

    def _work(self) -> None:
        while call := self._calls.get():
            call()

    def submit(self, call: Callable[[], None]) -> None:
        self._calls.put(call)

    def spawn_for_queued(self) -> None:
        """Give each call that is still waiting a thread of its own, while there are threads."""
        with suppress(queue.Empty):
            while call := self._calls.get_nowait():
                try:
                    threading.Thread(target=call, name=self._name, daemon=True).start()
                except RuntimeError as error:
                    log_once(logger, "start", "a thread", error)
                    self._calls.put(call)
                    return
            self._calls.put(None)

    def close(self) -> None:
        self._calls.put(None)


class TimedCall(Generic[Result]):
    """Makes one call at a time, on a shared worker or else on one of its own."""

    def __init__(self, name: str, worker: WorkerThread | None = None) -> None:
        self._worker = worker or WorkerThread(name)
        self._is_shared = worker is not None
        self._pending: _PendingCall[Result] | None = None

    @property
    def elapsed_s(self) -> float:
        """How long the unanswered call has taken; 0 if there is none."""
        return time.monotonic() - self._pending.started_at if self._pending else 0.0

    def start(self, call: Callable[[], Result]) -> None:
        """Begin what `ask` will be given, so that one wait serves several calls."""
        if self._pending is None or (self._pending.done and self.elapsed_s > _MAX_RESULT_AGE_S):
            self._pending = _PendingCall(call)
            self._worker.submit(self._pending.run)

    async def ask(self, call: Callable[[], Result], timeout_s: float) -> Result | None:
        """Return the call's result, or None while it is late. A late call is not made again."""
        self.start(call)
        pending = cast("_PendingCall[Result]", self._pending)
        if self._is_shared and not await pending.wait(_QUEUE_TIMEOUT_S - self.elapsed_s):
            self._worker.spawn_for_queued()
        if not await pending.wait(timeout_s - self.elapsed_s):
            return None
        self._pending = None
        return pending.result()

    def close(self, cleanup: Callable[[], None] | None = None) -> None:
        """Stop. `cleanup` runs on another thread, after any call that is under way."""
        if cleanup:
            self._worker.submit(_PendingCall(partial(_run_after, self._pending, cleanup)).run)
        if not self._is_shared:
            self._worker.close()
