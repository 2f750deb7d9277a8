"""Runs a call that may never return."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

Result = TypeVar("Result")


def on_daemon_thread(call: Callable[[], Result]) -> "asyncio.Future[Result]":
    """An executor's thread would hold up exit, and enough stuck ones all other work."""
    future: Future[Result] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    future.set_running_or_notify_cancel()
    threading.Thread(target=work, daemon=True).start()
    return asyncio.wrap_future(future)
