"""The Python API, which docs/python.md describes. Its names are also `gputop`'s own."""

import asyncio
import atexit
import operator
import os
import threading
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import AsyncExitStack, closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gputop.base.units import SECOND
from gputop.errors.failure import Failure, GputopError
from gputop.model.capture import MAX_WINDOW_NS, MIN_WINDOW_NS, CaptureTarget, Recipe
from gputop.model.counters import Counting
from gputop.model.report import Report
from gputop.model.snapshot import Snapshot, SnapshotFilter
from gputop.service.client import Client, connect
from gputop.service.client.stream import stream_snapshots
from gputop.service.protocol import MAX_INTERVAL_S, MIN_INTERVAL_S

if TYPE_CHECKING:
    from gputop.model.trace import Trace

StrPath = str | os.PathLike[str]
RunSync = Callable[[Coroutine[Any, Any, Any]], Any]


@dataclass(frozen=True)
class Profile:
    report: Report = field(repr=False)
    trace: "Trace" = field(repr=False)
    file: Path | None = None
    earlier_file: Path | None = None  # where the capture that had that name is now


def _check_range(name: str, seconds: float, low: float, high: float) -> float:
    if not low <= seconds <= high:
        raise ValueError(f"{name} is {seconds!r}, and must be from {low:g} to {high:g} seconds")
    return seconds


@contextmanager
def _connect_sync(
    socket: StrPath | None, interval_s: float = 1.0
) -> Iterator[tuple[Client, RunSync]]:
    """On a loop of its own, so that it also works where one is running, as in a notebook."""
    loop, stack = asyncio.new_event_loop(), AsyncExitStack()
    thread = threading.Thread(target=loop.run_forever, name="gputop", daemon=True)
    thread.start()

    def wait(coroutine: Coroutine[Any, Any, Any]) -> Any:
        future = asyncio.run_coroutine_threadsafe(coroutine, loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after a Ctrl-C

    def close() -> None:
        atexit.unregister(close)
        if not loop.is_closed():
            wait(stack.aclose())
            wait(loop.shutdown_asyncgens())
            loop.call_soon_threadsafe(loop.stop)
            thread.join()
            loop.close()

    atexit.register(close)  # a watch that is left open is collected only after its thread is gone
    try:
        connection = connect(Path(socket) if socket else None, interval_s=interval_s)
        yield wait(stack.enter_async_context(connection)), wait
    finally:
        close()


def _iter_snapshots(
    interval_s: float, window_s: float, socket: StrPath | None
) -> Generator[Snapshot, None, None]:
    with _connect_sync(socket, max(interval_s, window_s)) as (client, wait):
        snapshots = stream_snapshots(client, interval_s, window_s, SnapshotFilter())
        while True:
            yield wait(snapshots.asend(None))


def watch(
    interval_s: float = 1.0, *, window_s: float = 0.25, socket: StrPath | None = None
) -> Generator[Snapshot, None, None]:
    """A snapshot every interval, without end. A slow reader skips some, but misses no event."""
    _check_range("interval_s", interval_s, MIN_INTERVAL_S, MAX_INTERVAL_S)
    if window_s:
        _check_range("window_s", window_s, MIN_INTERVAL_S, MAX_INTERVAL_S)
    return _iter_snapshots(interval_s, window_s, socket)


def snapshot(*, window_s: float = 0.25, socket: StrPath | None = None) -> Snapshot:
    """The GPUs and their processes. Rates are over `window_s`; with 0 they are None."""
    with closing(watch(window_s=window_s, socket=socket)) as snapshots:
        return next(snapshots)


def capture(
    pid: int,
    duration_s: float = 0.5,
    *,
    output: StrPath | None = None,
    force: bool = False,
    api: bool = False,
    socket: StrPath | None = None,
    recipe: Recipe | None = None,
    counting: Counting | None = None,
) -> Profile:
    """Trace a running job, without asking first. It is saved only if `output` names a file."""
    from gputop.analysis.report import analyse
    from gputop.formats.files import check_writable
    from gputop.store.captures import parse_capture, save_capture_with_fallback

    pid, file = operator.index(pid), None if output is None else Path(output)
    _check_range("duration_s", duration_s, MIN_WINDOW_NS / SECOND, MAX_WINDOW_NS / SECOND)
    (recipe := recipe or Recipe()).check()
    if counting:
        counting.check()
        if recipe.needs_kineto:
            raise ValueError("counters need the agent, and that recipe needs the Kineto route")
    if not 0 < pid < 1 << 31:
        raise GputopError("no_such_process", pid=pid)
    if pid == os.getpid():
        raise GputopError("own_process", pid=pid)
    if file:
        check_writable(file, force)
    with _connect_sync(socket) as (client, wait):
        window_ns = round(duration_s * SECOND)
        outcome = wait(
            client.capture(
                [CaptureTarget(pid)], window_ns, api=api, recipe=recipe, counting=counting
            )
        )[pid]
    if isinstance(outcome, Failure):
        raise GputopError(outcome)
    trace = parse_capture(outcome)
    saved = save_capture_with_fallback(outcome, trace, file, force=force) if file else None
    if saved and saved.error:
        raise GputopError(saved.error)
    return Profile(analyse(trace), trace, file, saved.earlier if saved else None)


def load(path: StrPath) -> Profile:
    """Any trace that `gputop report` reads, or a folder of ranks."""
    from gputop.analysis.report import analyse
    from gputop.formats.read import read
    from gputop.model.combined import combined

    trace = combined(read([Path(path)]))
    return Profile(analyse(trace), trace, Path(path))
