"""Ends a command in order on a signal, or when the reader of its output leaves."""

import os
import select
import signal
import stat
import sys
from collections.abc import Awaitable, Callable
from typing import TypeVar

Result = TypeVar("Result")


def _not_ignored(*signums: int) -> list[int]:
    """Leave out the signals that the caller ignores, as nohup does."""
    return [signum for signum in signums if signal.getsignal(signum) != signal.SIG_IGN]


def handle_exit_signals(callback: Callable[[int], None]) -> None:
    """Have the running loop call back with the number of a SIGINT, SIGTERM or SIGHUP."""
    import asyncio  # here and below, since it is slow to load and `report` has no use for it

    for signum in _not_ignored(signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(signum, callback, signum)


def unwind_on_exit_signals() -> None:
    """Raise SystemExit on SIGTERM and SIGHUP, so that tracing ends and no partial file is left."""
    for signum in _not_ignored(signal.SIGTERM, signal.SIGHUP):
        signal.signal(signum, lambda received, _: sys.exit(128 + received))


async def _cancel_on_closed_pipe(work: Awaitable[Result]) -> Result:
    import asyncio

    task = asyncio.current_task()
    if task and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode):
        loop = asyncio.get_running_loop()
        poller = select.epoll()
        poller.register(sys.stdout, 0)  # errors are always reported

        def cancel() -> None:
            loop.remove_reader(poller)
            task.cancel()

        loop.add_reader(poller, cancel)
    return await work


def run_until_pipe_closes(work: Awaitable[Result]) -> Result:
    """Run `work`. Raise BrokenPipeError as stdout's reader leaves, and not at the next write."""
    import asyncio

    try:
        return asyncio.run(_cancel_on_closed_pipe(work))
    except asyncio.CancelledError:
        raise BrokenPipeError from None
