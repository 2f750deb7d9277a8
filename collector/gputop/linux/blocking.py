"""Runs calls that may never return, on threads that do not hold up exit."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from gputop.errors.failure import GputopError

T = TypeVar("T")


def start_daemon_thread(call: Callable[[], object], name: str | None = None) -> None:
    """Run the call on a new thread. Raise GputopError if the system has none to give."""
    try:
        threading.Thread(target=call, name=name, daemon=True).start()
    except RuntimeError:
        raise GputopError("no_thread") from None


def run_in_daemon_thread(call: Callable[[], T]) -> "asyncio.Future[T]":
    """Run the call on a new thread, and return the future of its result.

    In an executor a stuck call would hold up exit, and enough of them would block all other work.
    """
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    start_daemon_thread(work)
    return asyncio.wrap_future(future)
