"""Types the tutorial's keys into the demo, and checks what it says that they show."""

import re

from tests.fakes.machine import ROOT
from tests.integration.tui.driver import open_app

TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
KEY_NAMES = {"Enter": "enter", "Esc": "escape", "↓": "down"}


def quoted(cell):
    return re.findall(r"`([^`]+)`", cell)


async def test_each_row_of_keys_shows_what_the_tutorial_says():
    rows = re.findall(r"^\| (`.*?) \| (.*) \|$", TUTORIAL, re.MULTILINE)
    assert len(rows) > 5
    async with open_app(demo=True, size=(80, 24)) as user:
        await user.sees("guest", "96.0G", "[idle")
        for keys, shown in rows:
            await user.type(*(KEY_NAMES.get(key, key) for key in quoted(keys)))
            await user.sees(*quoted(shown))
