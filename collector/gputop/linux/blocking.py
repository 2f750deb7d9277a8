"""Runs a call that may never return."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

from gputop.errors.failure import GputopError

Result = TypeVar("Result")


def start_daemon_thread(call: Callable[[], object], name: str | None = None) -> None:
    """Run the call on a new thread. Raises GputopError if the system has none to give."""
    try:
        threading.Thread(target=call, name=name, daemon=True).start()
    except RuntimeError:
        raise GputopError("no_thread") from None


def run_in_daemon_thread(call: Callable[[], Result]) -> "asyncio.Future[Result]":
    """An executor's thread would hold up exit, and enough stuck ones all other work."""
    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    start_daemon_thread(work)
    return asyncio.wrap_future(future)
