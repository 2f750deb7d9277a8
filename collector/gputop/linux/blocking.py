"""Runs calls that may never return, on threads that do not hold up exit."""

import asyncio
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from functools import partial
from typing import TypeVar

from gputop.errors.failure import GputopError

T = TypeVar("T")
Item = TypeVar("Item")


def start_daemon_thread(call: Callable[[], object], name: str | None = None) -> threading.Thread:
    """Run the call on a new thread. Raise GputopError if the system has none to give."""
    thread = threading.Thread(target=call, name=name, daemon=True)
    try:
        thread.start()
    except RuntimeError:
        raise GputopError("no_thread") from None
    return thread


def _submit(call: Callable[[], T]) -> Future[T]:
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    start_daemon_thread(work)
    return future


def run_in_daemon_thread(call: Callable[[], T]) -> "asyncio.Future[T]":
    """Run the call on a new thread, and return the future of its result.

    In an executor a stuck call would hold up exit, and enough of them would block all other work.
    """
    return asyncio.wrap_future(_submit(call))


def map_with_timeout(
    function: Callable[[Item], T], items: Iterable[Item], timeout_s: float
) -> list[T | None]:
    """Call the function on each item, side by side. A call that is late gives None."""
    futures = [_submit(partial(function, item)) for item in items]
    done, _ = wait(futures, timeout_s)
    return [future.result() if future in done else None for future in futures]
