"""What can be tried on the demo's collector: the help, the timeline's keys and small screens."""

import numpy as np
import pytest
from rich.cells import cell_len
from textual import events

from gputop_tui.keyboard import bindings
from tests.integration.tui.driver import open_app


async def test_help_lists_every_key():
    listed = [key for section in bindings.HELP_SECTIONS.values() for key in section]
    async with open_app(demo=True, size=(100, 100)) as user:
        await user.sees("train.py")
        await user.type("question_mark")
        labels = (key.label for key in listed)
        await user.sees("Everywhere", *labels, *(key.description[:40] for key in listed))


async def test_the_demo_has_live_kernels():
    async with open_app(demo=True) as user:
        await user.sees("train.py")
        await user.type("l")
        await user.sees("CALLS/S", "RECORDING")


async def test_the_power_cap_is_named_only_where_it_fits():
    async with open_app(demo=True, size=(120, 24), interval_s=3600) as user:
        await user.sees(" power cap")
        await user.pilot.resize_terminal(80, 24)
        await user.sees("history", without=["power …"])


@pytest.mark.parametrize("size", [(24, 8), (40, 10), (80, 24), (200, 60)])
async def test_every_pane_can_be_reached_at_any_size_in_ascii(size):
    async with open_app(demo=True, size=size, ascii_only=True) as user:
        monitor = user.app.monitor
        await user.until(lambda: monitor.processes.selected)
        await user.type("c")
        await user.until(lambda: user.view and any(pane.active for pane in monitor.captures.panes))
        await user.sees("Timeline")
        for key in "0 z tab down tab tab z question_mark escape 1 plus".split():  # noqa: SIM905
            await user.type(key)
            assert (screen := user.screen).isascii()
            assert {cell_len(line) for line in screen.split("\n")} == {size[0]}
        if size[1] >= 10:
            await user.sees("stream 7")


async def test_the_timelines_keys_and_mouse():
    async with open_app(demo=True) as user:
        await user.sees("train.py")
        await user.type("c")
        await user.sees("overview", "━ Timeline")
        view = user.view
        start, span = view.start_ns, view.span_ns

        following = view.lane.events[np.searchsorted(view.lane.events, view.selected) + 1]
        await user.type("n", "n", "N")
        await user.until(lambda: view.selected == following)
        await user.type("right", "right", "left")
        await user.until(lambda: view.start_ns > start and view.span_ns == span)
        await user.type("plus")
        await user.until(lambda: view.span_ns == span // 2)
        await user.type("minus", "minus")
        await user.until(lambda: view.span_ns > span)
        await user.type("down")
        await user.sees("▸ copies")
        await user.type("up", "0")
        await user.until(lambda: (view.start_ns, view.span_ns) == (0, view.length_ns))
        await user.sees("▸ stream 7")

        timeline, table = user.app.monitor.captures.panes
        timeline.post_message(events.MouseScrollUp(timeline, 60, 3, 0, 0, 0, False, False, False))
        await user.until(lambda: view.span_ns < view.length_ns)
        await user.pilot.click(timeline, (20, 3))
        await user.until(
            lambda: 0 <= view.interval(view.selected)[0] - view.start_ns < view.span_ns / 4
        )

        second_kernel = view.report.kernels[1].raw_name
        await user.type("2", "home", "down")
        await user.until(lambda: view.name_of(view.selected) == second_kernel)
        before = view.selected
        await user.type("n")
        await user.until(lambda: view.selected > before)
        assert view.name_of(view.selected) == second_kernel

        await user.type("1", "slash", *"adam", "enter", "n")
        await user.sees("/adam:")
        assert "Adam" in view.name_of(view.selected)
        assert table.row_count < len(view.report.kernels)
        await user.type("escape", "escape")
        await user.sees("━ Processes", without=["/adam"])
        assert (view.query, user.app.monitor.processes.active) == ("", True)
