"""What can be tried on the demo's collector: the help, the timeline's keys and small screens."""

import numpy as np
import pytest
from rich.cells import cell_len
from textual import events

from gputop_tui.keyboard import bindings
from tests.integration.tui.driver import open_app


async def test_help_lists_every_key():
    listed = [key for section in bindings.HELP_SECTIONS.values() for key in section]
    async with open_app(demo=True, size=(100, 130)) as user:
        await user.sees("slowing.py")
        await user.type("question_mark")
        labels = (key.label for key in listed)
        await user.sees("Everywhere", *labels, *(key.description[:40] for key in listed))


@pytest.mark.parametrize("size", [(80, 24), (200, 60)])
async def test_c_shows_the_answer_with_no_other_key_and_enter_goes_to_its_evidence(size):
    async with open_app(demo=True, size=size) as user:
        await user.sees("slowing.py")
        await user.type("c")
        line = "slowing.py:23 in fetch_shard"
        await user.sees("▸ 1. Waiting for data  could save about 55% of the step", line, "Try: ")
        await user.type("enter")
        await user.sees("━ Timeline", f"■ {line}", "stream 7")
        await user.type("escape")
        await user.sees("━ Processes", "5 H200", "3512")


async def test_the_demo_opens_with_a_past_and_has_a_hung_job():
    async with open_app(demo=True, interval_s=3600) as user:
        await user.sees("slowing.py", "[looks hung]")
        history = user.app.monitor.history_view
        track = history.track(history.snapshot.gpus[0])
        hours = track.series("utilization_pct", history.now, 3600, 9)
        assert (hours[0] > 80, hours[-1] < 50) == (True, True)
        await user.type("down", "down", "down", "w")
        await user.sees("HUNG", "Rank 1 is in download_shard (data.py:88)")
        await user.type("escape", "N")
        await user.sees("DEMO, in the past")
        await user.type("w")
        await user.sees("That needs a live process")


async def test_esc_after_a_refused_capture_stays_on_the_processes():
    async with open_app(demo=True, size=(80, 24)) as user:
        await user.sees("slowing.py")
        await user.type("c")
        await user.sees("▸ 1. Waiting for data")
        await user.type("escape", "end", "c")
        await user.sees("The demo has no capture")
        await user.type("escape")
        await user.sees("━ Processes", "1 last capture", without=["The demo has no capture"])
        await user.type("1")
        await user.sees("━ Timeline")


async def test_the_demo_has_live_kernels():
    async with open_app(demo=True) as user:
        await user.sees("slowing.py")
        await user.type("l")
        await user.sees("CALLS/S", "DEMO")


@pytest.mark.parametrize("size", [(24, 8), (40, 10), (80, 24), (200, 60)])
async def test_every_pane_can_be_reached_at_any_size_in_ascii(size):
    async with open_app(demo=True, size=size, ascii_only=True) as user:
        monitor = user.app.monitor
        await user.until(lambda: monitor.processes.selected)
        await user.type("c")
        await user.until(lambda: user.view and any(pane.active for pane in monitor.captures.panes))
        await user.sees("Timeline" if size[1] >= 24 else "Waiting for")
        for key in "0 z tab down tab tab z question_mark escape 1 plus".split():  # noqa: SIM905
            await user.type(key)
            assert (screen := user.screen).isascii()
            assert {cell_len(line) for line in screen.split("\n")} == {size[0]}
        if size[1] >= 10:
            await user.sees("stream 7")


async def test_the_timelines_keys_and_mouse():
    async with open_app(demo=True) as user:
        await user.sees("slowing.py")
        await user.type("down", "c")
        await user.choose_top_kernel()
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

        await user.type("1", "slash", *"dropout", "enter", "n")
        await user.sees("/dropout:")
        assert "dropout" in view.name_of(view.selected)
        assert table.row_count < len(view.report.kernels)
        await user.type("escape", "escape")
        await user.sees("━ Processes", without=["/dropout"])
        assert (view.query, user.app.monitor.processes.active) == ("", True)
