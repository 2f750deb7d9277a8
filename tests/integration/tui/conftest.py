import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from gputop.model.snapshot import SnapshotFilter
from gputop.service.server.listener import listen
from tests.fakes.host import collector_with_a_past
from tests.integration.tui import driver


@pytest.fixture
def open_monitor(machine):
    """Open the monitor on these jobs, once it lists them all, with the cursor on the first.

    The first snapshot may be older than a job, and a job has no GPU until the driver names one.
    """
    machine.serve()

    @asynccontextmanager
    async def opened(*jobs, on_gpu=True, **settings):
        pids = frozenset(job.pid for job in jobs)
        selection = SnapshotFilter(pids=pids)
        async with driver.open_app(socket=machine.socket, selection=selection, **settings) as user:

            def lists_every_job():
                rows = user.app.monitor.processes.listed()
                return pids == {row.pid for row in rows if row.gpu is not None or not on_gpu}

            await user.until(lists_every_job, "every job to be listed")
            await user.type("home")
            yield user

    return opened


@pytest.fixture
def open_fake_host():
    """Open the monitor on a made-up host with `seconds` of history, once it shows a snapshot."""

    @asynccontextmanager
    async def opened(gpus, processes, seconds, **settings):
        collector = collector_with_a_past(gpus, processes, seconds)
        with tempfile.TemporaryDirectory() as folder:
            socket = Path(folder, "socket")
            async with (
                listen(collector, socket),
                driver.open_app(socket=socket, **settings) as user,
            ):
                user.host = collector.host
                await user.sees("node1")
                yield user
        await collector.close()

    return opened
