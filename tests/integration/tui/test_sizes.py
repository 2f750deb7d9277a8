"""Any number of GPUs and processes, at any size. GPUTOP_TEST_SWEEP=full tries many more."""

import os
import time
from pathlib import Path

import pytest
from rich.cells import cell_len

from tests.fakes.host import FIRST_PID

FULL = os.environ.get("GPUTOP_TEST_SWEEP") == "full"
HOSTS = [(0, 0), (1, 0), (2, 7), (7, 50), (16, 2000)]
SIZES = [(40, 10), (61, 17), (300, 80)]
if FULL:
    HOSTS = [(0, 0), *((gpus, count) for gpus in range(1, 17) for count in (0, 1, 50, 2000))]
    SIZES += [(40, 80), (300, 10), (80, 24), (99, 31), (120, 40), (160, 45)]
SCREENS = Path(__file__).with_name("screens")


async def reach_everything(user, gpus, count):
    """Go to every page and to both ends of every list, and check that each shows."""
    steps = [("E", "Events"), ("escape", "gputop"), ("o", "Saved captures"), ("escape", "gputop")]
    steps += [("H end", "CUDA"), ("escape", "gputop")]
    if gpus:
        steps += [
            ("shift+tab end", f"▸{gpus - 1} H200"),
            ("enter home down down", f"GPU {gpus - 1} H200"),
            ("end", "Decoder"),
            ("z minus minus minus minus", "last 24 h"),
            ("escape home", "▸0 H200"),
            ("tab", "Processes"),
        ]
    if count:
        last = max(range(count), key=lambda number: (number % gpus, number))
        steps += [
            ("end", f"▸ {FIRST_PID + last}"),
            ("enter end", "Memory busy"),
            ("escape K end", "▸ CONT"),
            ("escape s end", "▸ COMMAND"),
            ("escape t home", f"▸ {FIRST_PID - 1}"),
            ("t home", f"▸ {FIRST_PID}"),
        ]
    for keys, text in steps:
        await user.type(*keys.split())
        screen = await user.sees(text)
        assert {cell_len(line) for line in screen.split("\n")} == {user.app.size.width}


@pytest.mark.timeout(600)
@pytest.mark.parametrize(("gpus", "count"), HOSTS)
async def test_everything_can_be_reached(open_fake_host, gpus, count):
    async with open_fake_host(gpus, count, seconds=5, interval_s=3600) as user:
        for size in SIZES:
            await user.pilot.resize_terminal(*size)
            await user.until(lambda size=size: user.app.screen.size == size)
            await reach_everything(user, gpus, count)
        # Every width, at heights that take turns.
        monitor = user.app.monitor
        panes = monitor.gpus, monitor.processes, monitor.host, monitor.events
        panes += monitor.details, monitor.host_details
        for width in range(40, 301, 1 if FULL else 7):
            for pane in panes:
                lines = pane.draw(width, 2 + width * 5 % 77)
                assert all(line.width <= width for line in lines)


@pytest.fixture
def in_utc(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize("gpus", [1, 8])
@pytest.mark.parametrize("size", [(80, 24), (160, 45)])
async def test_the_screen_is_as_it_was_last_looked_at(open_fake_host, in_utc, gpus, size):
    """After a change, delete the file, run this twice, and look at the new one."""
    path = SCREENS / f"{gpus}-gpus-{size[0]}x{size[1]}.txt"
    async with open_fake_host(gpus, gpus, seconds=150, size=size, interval_s=1) as user:
        await user.sees("opens the log")

        def screen():
            return "".join(line.rstrip() + "\n" for line in user.screen.split("\n"))

        if path.exists():
            stored = path.read_text(encoding="utf-8")
            await user.until(lambda: screen() == stored, f"the screen in {path.name}")
        else:
            await user.pilot.pause()
            path.write_text(screen(), encoding="utf-8")
            pytest.fail(f"{path} is new")
