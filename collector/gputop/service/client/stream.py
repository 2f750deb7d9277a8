"""Yields snapshots one after another, for output and for the Python API."""

from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack

from msgspec.structs import replace

from gputop.errors.failure import GputopError
from gputop.model.snapshot import Snapshot, SnapshotFilter, filter_snapshot
from gputop.service.client import Client, reconnect
from gputop.service.client.connection import WarningCallback


async def stream_snapshots(
    client: Client,
    interval_s: float,
    window_s: float | None,
    selection: SnapshotFilter,
    on_stale: WarningCallback | None = None,
) -> AsyncGenerator[Snapshot, None]:
    """Yield a filtered snapshot at every interval, even across a restart of the collector.

    With a window, the first comes that long after an earlier one, so that it has rates.
    With `on_stale`, which is told of each silence, it also waits for a collector that is stopped.
    """

    async def receive() -> Snapshot:
        return await (client.snapshot_or_warn(on_stale) if on_stale else client.snapshot())

    if window_s:
        client.subscribe(window_s)
        first = filter_snapshot(await receive(), selection)
        snapshot = filter_snapshot(await receive(), selection)
        yield replace(snapshot, events=first.events + snapshot.events)
    client.subscribe(interval_s)
    # A subscription starts with the latest sample, which has then been given already.
    events = selection.apply(await receive()).events if window_s else ()
    async with AsyncExitStack() as stack:
        while True:
            try:
                snapshot = await receive()
            except GputopError as error:
                await stack.aclose()
                if error.failure.code != "collector_lost" or not client.address:
                    raise
                if not (reconnected := await reconnect(stack, client.address)):
                    raise
                client = reconnected
                client.subscribe(interval_s)
                continue
            snapshot = filter_snapshot(snapshot, selection)
            yield replace(snapshot, events=events + snapshot.events)
            events = ()
