"""Drives the TUI in tests: in this process through Textual's pilot, or in a pseudo-terminal."""

import asyncio
import fcntl
import os
import select
import struct
import termios
import time
from contextlib import asynccontextmanager

import pyte
from textual import events
from textual.keys import REPLACED_KEYS, key_to_character

from gputop_tui.app import GputopApp
from gputop_tui.settings import Settings
from tests.fakes.machine import GPUTOP, wait_for

TIMEOUT_S = 40


class User:
    """Types keys into a running app, and waits for what they bring to its screen."""

    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app

    @property
    def screen(self):
        return "\n".join(strip.text for strip in self.app.screen._compositor.render_strips())

    @property
    def view(self):
        """The capture that the monitor shows."""
        return self.app.monitor.captures.view

    async def type(self, *keys):
        """Send keys by Textual's names, each once the screen has handled the one before.

        Work that a key leaves to a thread, a worker or the next refresh is not waited for.
        """
        for key in keys:
            self.app.post_message(events.Key(key, key_to_character(REPLACED_KEYS.get(key, key))))
            await self.pilot.pause(0)  # the app hands it to the screen
            await self.pilot.pause(0)  # the screen acts on it

    async def confirm(self, key, answer="y"):
        """Type a key that asks before it traces a job, and answer once the question shows."""
        await self.type(key)
        await self.sees("n/esc cancel")
        await self.type(answer)
        await self.sees(without=["n/esc cancel"])

    async def choose_top_kernel(self):
        """Wait for a capture, and go to its costliest kernel in the timeline."""
        await self.sees("overview")
        await self.until(lambda: any(pane.active for pane in self.app.screen.captures.panes))
        await self.pilot.pause()  # a finding's tab takes the keys after the timeline has
        await self.type("2", "home", "1")
        await self.sees("━ Timeline")

    async def until(self, condition, description="the condition to hold"):
        """Wait for the condition's first true value, and return it."""
        deadline = time.monotonic() + TIMEOUT_S
        while not (value := condition()):
            assert time.monotonic() < deadline, f"waited in vain for {description}:\n{self.screen}"
            await asyncio.sleep(0.02)
        return value

    async def sees(self, *texts, without=()):
        """Wait for a screen with all of `texts` and none of `without`, and return it."""

        def matching_screen():
            screen = self.screen
            found = all(text in screen for text in texts)
            return screen if found and not any(text in screen for text in without) else None

        return await self.until(matching_screen, f"{texts} without {without}")


@asynccontextmanager
async def open_app(size=(120, 40), **settings):
    """Run the app with these fields of `Settings`, and yield its user."""
    app = GputopApp(Settings(**{"interval_s": 0.2} | settings))
    async with app.run_test(size=size) as pilot:
        yield User(pilot)


class Terminal:
    """The gputop command in a pseudo-terminal of 100 columns and 30 rows."""

    def __init__(self, machine, *arguments, controlling=True, **variables):
        self.master, self.slave = os.openpty()
        self.resize(30)
        self.screen = pyte.Screen(100, 30)
        self.stream = pyte.ByteStream(self.screen)
        self.raw = b""
        self.process = machine.start(
            *arguments,
            program=["setsid", "--ctty", *GPUTOP] if controlling else GPUTOP,
            env=machine.environment | {"TERM": "xterm-256color"} | variables,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self.slave),
        )

    def resize(self, rows):
        fcntl.ioctl(self.slave, termios.TIOCSWINSZ, struct.pack("4H", rows, 100, 0, 0))

    def read(self):
        while select.select([self.master], [], [], 0)[0]:
            data = os.read(self.master, 65536)
            self.raw += data
            self.stream.feed(data)
        return "\n".join(self.screen.display)

    def sees(self, text):
        try:
            wait_for(lambda: text in self.read(), TIMEOUT_S)
        except AssertionError:
            raise AssertionError(f"{text!r} is not in:\n{self.read()}") from None

    def type(self, keys):
        os.write(self.master, keys.encode())

    def wait_for_exit(self):
        """Return the exit status. The output is read meanwhile, or the command would block."""
        wait_for(lambda: self.read() and self.process.poll() is not None, TIMEOUT_S)
        return self.process.returncode
