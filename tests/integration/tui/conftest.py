import asyncio
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from textual import events
from textual.keys import REPLACED_KEYS, key_to_character

from gputop.model.snapshot import SnapshotFilter
from gputop.service.server.listener import listen
from gputop_tui.app import GputopApp
from gputop_tui.settings import Settings
from tests.fakes.host import collector_with_a_past


class User:
    """Presses keys through Textual's pilot, and reads the screen."""

    def __init__(self, pilot):
        self.pilot, self.app, self.press = pilot, pilot.app, pilot.press

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def view(self):
        return self.app.monitor.captures.view

    async def type(self, *keys):
        """Quicker than `press`, which waits for the processor to fall idle."""
        for key in keys:
            self.app.post_message(events.Key(key, key_to_character(REPLACED_KEYS.get(key, key))))
            await self.pilot.pause(0)
        await self.pilot.pause(0)

    async def sees(self, text, present=True):
        for _ in range(1000):
            if (text in self.screen) == present:
                return self.screen
            await asyncio.sleep(0.02)
        raise AssertionError(f"{text!r} is {'not' if present else 'still'} in:\n{self.screen}")


@pytest.fixture
def open_app():
    @asynccontextmanager
    async def opened(size=(120, 40), **settings):
        app = GputopApp(Settings(**{"interval_s": 0.2} | settings))
        async with app.run_test(size=size) as pilot:
            yield User(pilot)

    return opened


@pytest.fixture
def watching(machine, open_app):
    machine.serve()

    def opened(*jobs, **settings):
        selection = SnapshotFilter(pids=frozenset(job.pid for job in jobs))
        return open_app(socket=machine.socket, selection=selection, **settings)

    return opened


@pytest.fixture
def made_up(open_app):
    @asynccontextmanager
    async def opened(gpus, processes, seconds, **settings):
        collector = collector_with_a_past(gpus, processes, seconds)
        with tempfile.TemporaryDirectory() as folder:
            socket = Path(folder, "socket")
            async with listen(collector, socket), open_app(socket=socket, **settings) as user:
                user.host = collector.host
                yield user
        await collector.close()

    return opened
