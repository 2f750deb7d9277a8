"""The screen of `gputop view`."""

import threading

import pytest
from textual import events

from gputop.formats.chrome.writer import save_trace
from gputop_tui.profile.timeline import load
from tests.integration.tui.driver import open_app
from tests.support.chrome_files import document, on_host
from tests.support.paths import DATA
from tests.support.simulated_jobs import serving, training

RANGE_BADGE = ", busy "  # the word "range" is among the timeline's key hints too
TEXT_BY_TAB = {
    "2": "attention",
    "3": "Eager work",
    "4": "No findings",
    "5": "no hardware",
    "6": "Time by kind",
    "7": "cudaLaunch",
    "8": "with_stack=True",
    "9": "with_stack=True",
}


@pytest.fixture
def open_viewer(tmp_path):
    """Open the viewer on files of these contents, each a trace or bytes."""

    def opened(*contents, **settings):
        paths = tuple(tmp_path / f"{number}.json" for number in range(len(contents)))
        for path, content in zip(paths, contents, strict=True):
            if isinstance(content, bytes):
                path.write_bytes(content)
            else:
                save_trace(content, path)
        return open_app(files=paths, **settings)

    return opened


async def test_a_finding_leads_to_its_time_and_a_range_limits_the_tabs(open_viewer):
    async with open_viewer(training(load=20_000).trace()) as user:
        await user.sees("▸ 1. Waiting for data", without=["━ Timeline"])
        view, timeline = user.app.screen.traces.view, user.app.screen.traces.panes[0]
        await user.type("enter")
        await user.sees("━ Timeline")
        await user.until(lambda: "DataLoader" in user.screen.partition("4 Findings")[0])
        assert view.start_ns < view.highlight[0] < view.highlight[1] < view.end_ns

        await user.type("r", "2")
        screen = await user.sees(RANGE_BADGE, "SHARE")
        assert 0 < view.range_report.kernel_count < view.report.kernel_count / 3
        assert f" {view.range_report.kernels[0].calls} " in screen.partition("SHARE")[2]
        await user.type("escape")
        await user.sees(without=[RANGE_BADGE])
        assert view.range_report is view.report

        for kind, x in ((events.MouseDown, 40), (events.MouseUp, 60)):
            timeline.post_message(kind(timeline, x, 3, 0, 0, 1, False, False, False))
        await user.sees(RANGE_BADGE)
        assert view.time_range[1] - view.time_range[0] < view.span_ns / 4


@pytest.mark.parametrize("size", [(80, 24), (30, 8)])
async def test_every_tab_draws_and_moves(open_viewer, size):
    async with open_viewer(serving(burst=3).trace(), size=size, ascii_only=True) as user:
        await user.sees("= Timeline")
        for key, text in TEXT_BY_TAB.items():
            await user.type(key)
            if size == (80, 24):
                await user.sees(text)
            await user.type("end", "up")
            assert user.screen.isascii()
        await user.type("3", "end", "enter")
        view = user.app.screen.traces.view
        await user.until(lambda: view.name_of(view.selected) == "attention")
        assert view.lanes[0].label == "graphs"


async def test_a_progress_bar_shows_while_it_loads(open_viewer, monkeypatch):
    may_go_on, read = threading.Event(), load.read

    def read_slowly(paths, progress):
        progress(0.5)
        may_go_on.wait(60)
        return read(paths)

    monkeypatch.setattr(load, "read", read_slowly)
    async with open_viewer(document([on_host("aten::mm", 1, 5, "cpu_op")])) as user:
        await user.sees("Reading… 50%")
        await user.type("2", "tab", "slash", "a", "escape", "z", "z")
        may_go_on.set()
        await user.sees("holds no kernels", "aten::mm")


async def test_recordings_of_different_times_open_apart(open_viewer):
    first, second = (document([on_host(name, ts, 5)]) for name, ts in (("early", 1), ("late", 99)))
    async with open_viewer(first, second) as user:
        await user.sees("[1/2]", "early")
        await user.type("right_square_bracket")
        await user.sees("[2/2]", "late")


async def test_a_trace_with_nothing_in_it_ends_the_app_with_the_cause(open_viewer):
    async with open_viewer(document([])) as user:
        failure = await user.until(lambda: user.app.failure)
    assert failure.code == "nothing_to_show"


async def test_a_saved_capture_opens_on_its_counters_in_ascii_too():
    async with open_app(size=(80, 24), files=(DATA / "counters.json.gz",), ascii_only=True) as user:
        await user.sees("launches measured")
        await user.type("5", "z", *["down"] * 14)
        assert "??" not in await user.sees("DRAM 3.35 TB/s")
