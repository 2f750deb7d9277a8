"""Runs calls that may never return."""

import queue
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

if TYPE_CHECKING:
    import asyncio

Result = TypeVar("Result")

_MAX_RESULT_AGE_S = 3.0  # an answer that lay uncollected may be as old as its question
_QUEUE_TIMEOUT_S = 0.05  # the longest that a call waits behind those of other probes
_has_loop = ContextVar("has_loop", default=True)


def run_without_loop(coroutine: Coroutine[Any, Any, Result]) -> Result:
    """Run one that waits for nothing but probes. Loading asyncio takes longer than a sample."""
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
        self._function, self.began = function, time.monotonic()
        self._error: Exception | None = None
        self._wake: Callable[[], object] | None = None
        self._running = threading.Lock()  # an Event costs several times as much
        self._running.acquire()
        self.done = False

    def run(self) -> None:
        try:
            self._result = self._function()
        except Exception as error:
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

    async def ends_within(self, seconds: float) -> bool:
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
            limit = loop.call_later(seconds, _wake_waiter, waiter)
            try:
                await waiter
            finally:
                limit.cancel()
        return self.done


def _run_after(earlier: _PendingCall[Any] | None, function: Callable[[], None]) -> None:
    if earlier:
        earlier.join()
    function()


class WorkerThread:
    """A daemon thread that takes calls in turn. An executor's thread would hold up exit.

    Waking a thread costs as much as most calls, so probes share a lane until one of them is slow.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        threading.Thread(target=self._work, name=name, daemon=True).start()

    def _work(self) -> None:
        while call := self._calls.get():
            call()

    def add(self, call: Callable[[], None]) -> None:
        self._calls.put(call)

    def overtake(self) -> None:
        """Give each call that is still waiting a thread of its own, while there are threads."""
        with suppress(queue.Empty):
            while call := self._calls.get_nowait():
                try:
                    threading.Thread(target=call, name=self._name, daemon=True).start()
                except RuntimeError:
                    self._calls.put(call)
                    return
            self._calls.put(None)

    def close(self) -> None:
        self._calls.put(None)


class TimedCall(Generic[Result]):
    """One call at a time, on a lane that it shares or else on one of its own."""

    def __init__(self, name: str, lane: WorkerThread | None = None) -> None:
        self._lane, self._shares = lane or WorkerThread(name), lane is not None
        self._pending: _PendingCall[Result] | None = None

    @property
    def waited_s(self) -> float:
        """How long the unanswered call has taken; 0 if there is none."""
        return time.monotonic() - self._pending.began if self._pending else 0.0

    def start(self, call: Callable[[], Result]) -> None:
        """Begin what `ask` will be given, so that one wait serves several probes."""
        if self._pending is None or (self._pending.done and self.waited_s > _MAX_RESULT_AGE_S):
            self._pending = _PendingCall(call)
            self._lane.add(self._pending.run)

    async def ask(self, call: Callable[[], Result], patience_s: float) -> Result | None:
        """The call's result, or None while it is late. A late call is not made again."""
        self.start(call)
        pending = cast("_PendingCall[Result]", self._pending)
        if self._shares and not await pending.ends_within(_QUEUE_TIMEOUT_S - self.waited_s):
            self._lane.overtake()
        if not await pending.ends_within(patience_s - self.waited_s):
            return None
        self._pending = None
        return pending.result()

    def close(self, last_call: Callable[[], None] | None = None) -> None:
        """`last_call` runs on another thread, after any call that is under way."""
        if last_call:
            self._lane.add(_PendingCall(partial(_run_after, self._pending, last_call)).run)
        if not self._shares:
            self._lane.close()
