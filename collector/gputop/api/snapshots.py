"""`gputop.snapshot` and `gputop.watch`."""

from collections.abc import Generator
from contextlib import closing

from gputop.api.arguments import StrPath, check_range
from gputop.api.connection import connect_sync
from gputop.model.sampling import MAX_INTERVAL_S, MIN_INTERVAL_S
from gputop.model.snapshot import Snapshot, SnapshotFilter
from gputop.service.client.stream import stream_snapshots


def _iter_snapshots(
    interval_s: float, window_s: float, socket: StrPath | None
) -> Generator[Snapshot, None, None]:
    with connect_sync(socket, max(interval_s, window_s)) as (client, run_sync):
        snapshots = stream_snapshots(client, interval_s, window_s, SnapshotFilter())
        while True:
            yield run_sync(snapshots.asend(None))


def watch(
    interval_s: float = 1.0, *, window_s: float = 0.25, socket: StrPath | None = None
) -> Generator[Snapshot, None, None]:
    """Yield a snapshot every interval, for ever. A slow reader skips some, but misses no event."""
    check_range("interval_s", interval_s, MIN_INTERVAL_S, MAX_INTERVAL_S)
    if window_s:
        check_range("window_s", window_s, MIN_INTERVAL_S, MAX_INTERVAL_S)
    return _iter_snapshots(interval_s, window_s, socket)


def snapshot(*, window_s: float = 0.25, socket: StrPath | None = None) -> Snapshot:
    """Return the GPUs and their processes. Rates are over `window_s`; with 0 they are None."""
    with closing(watch(window_s=window_s, socket=socket)) as snapshots:
        return next(snapshots)
