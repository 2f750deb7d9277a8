import asyncio
from contextlib import asynccontextmanager

import pytest

from gputop.model.snapshot import Selection
from gputop_tui.app import GputopApp
from gputop_tui.settings import Settings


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
        selection = Selection(pids=frozenset(job.pid for job in jobs))
        return open_app(socket=machine.socket, selection=selection, **settings)

    return opened
