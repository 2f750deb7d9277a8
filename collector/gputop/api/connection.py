"""Connects to a collector from code that is not asynchronous."""

import asyncio
import atexit
import threading
from collections.abc import Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, contextmanager
from pathlib import Path
from typing import Any

from gputop.api.arguments import StrPath
from gputop.service.client import Client, connect

RunSync = Callable[[Coroutine[Any, Any, Any]], Any]


@contextmanager
def connect_sync(
    socket: StrPath | None, interval_s: float = 1.0
) -> Iterator[tuple[Client, RunSync]]:
    """Yield a client, and a function that runs one of its coroutines to the end.

    They use an event loop on a thread of its own, and so also work where a loop is running, as in
    a notebook.
    """
    loop = asyncio.new_event_loop()
    stack = AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, name="gputop", daemon=True)
    thread.start()

    def run_sync(coroutine: Coroutine[Any, Any, Any]) -> Any:
        future = asyncio.run_coroutine_threadsafe(coroutine, loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after a Ctrl-C

    def close() -> None:
        atexit.unregister(close)
        if not loop.is_closed():
            run_sync(stack.aclose())
            run_sync(loop.shutdown_asyncgens())
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    atexit.register(close)  # a watch that is left open is collected only after its thread is gone
    try:
        connection = connect(Path(socket) if socket else None, interval_s=interval_s)
        yield run_sync(stack.enter_async_context(connection)), run_sync
    finally:
        close()
