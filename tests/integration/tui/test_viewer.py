import threading

import pytest
from textual import events

from gputop.formats.chrome.writer import save_trace
from gputop.model.trace import EventKind
from gputop_tui.profile.timeline import load, paint
from gputop_tui.profile.timeline.view import TraceView
from tests.support.chrome_files import document, on_host
from tests.support.traces import captured, launched
from tests.unit.analysis.test_findings import serving, training

_RANGE_BADGE = ", busy "  # the word "range" is among the timeline's key hints too


@pytest.fixture
def viewing(open_app, tmp_path):
    def opened(*contents, **settings):
        paths = tuple(tmp_path / f"{number}.json" for number in range(len(contents)))
        for path, content in zip(paths, contents, strict=True):
            path.write_bytes(content) if isinstance(content, bytes) else save_trace(content, path)
        return open_app(files=paths, **settings)

    return opened


async def test_a_finding_leads_to_its_place_and_a_range_limits_the_tabs(viewing):
    async with viewing(training(load=20_000).trace()) as user:
        await user.sees("1. Long host gaps")
        view, timeline = user.app.screen.traces.view, user.app.screen.traces.panes[0]
        await user.press("4", "enter")
        assert "DataLoader" in (await user.sees("━ Timeline")).partition("4 Findings")[0]
        assert view.start < view.highlight[0] < view.highlight[1] < view.start + view.span

        await user.press("r", "2")
        await user.sees(_RANGE_BADGE)
        assert 0 < view.range_report.kernel_count < view.report.kernel_count / 3
        assert f" {view.range_report.kernels[0].calls} " in user.screen.partition("SHARE")[2]
        await user.press("escape")
        assert view.range_report is view.report
        await user.sees(_RANGE_BADGE, present=False)

        for kind, x in ((events.MouseDown, 40), (events.MouseUp, 60)):
            timeline.post_message(kind(timeline, x, 3, 0, 0, 1, False, False, False))
        await user.sees(_RANGE_BADGE)
        assert view.range[1] - view.range[0] < view.span / 4


@pytest.mark.parametrize("size", [(80, 24), (30, 8)])
async def test_every_tab_draws_and_moves(viewing, size):
    async with viewing(serving(burst=3).trace(), size=size, ascii_only=True) as user:
        await user.sees("Timeline")
        for key, text in zip(
            "234567",
            ("attention", "Eager work", "No findings", "no hardware", "Time by kind", "cudaLaunch"),
            strict=True,
        ):
            await user.press(key)
            assert size != (80, 24) or text in await user.sees(text)
            await user.press("end", "up")
            assert user.screen.isascii()
        await user.press("3", "end", "enter")
        view = user.app.screen.traces.view
        assert view.name_of(view.selected) == "attention"
        assert view.lanes[0].label == "graphs"


async def test_a_progress_bar_shows_while_it_loads(viewing, monkeypatch):
    going_on, read = threading.Event(), load.read

    def slow(paths, progress):
        progress(0.5)
        going_on.wait(30)
        return read(paths)

    monkeypatch.setattr(load, "read", slow)
    async with viewing(document([on_host("aten::mm", 1, 5, "cpu_op")])) as user:
        await user.sees("Reading… 50%")
        await user.press("2", "tab", "slash", "a", "escape", "z", "z")
        going_on.set()
        assert "aten::mm" in await user.sees("holds no kernels")


async def test_recordings_of_different_times_open_apart(viewing):
    first, second = (document([on_host(name, ts, 5)]) for name, ts in (("early", 1), ("late", 99)))
    async with viewing(first, second) as user:
        assert "early" in await user.sees("[1/2]")
        await user.press("]")
        assert "late" in await user.sees("[2/2]")


async def test_a_trace_with_nothing_in_it_ends_the_app_with_the_cause(viewing):
    async with viewing(document([])) as user:
        while user.app.failure is None:
            await user.pilot.pause(0.02)
    assert user.app.failure.code == "nothing_to_show"


def test_operators_nest_and_link_to_their_kernels():
    scopes = [("aten::linear", 0, 30_000), ("aten::mm", 4000, 9000)]
    made = [(*scope, {"kind": EventKind.OPERATOR, "stream": 1}) for scope in scopes]
    view = TraceView(captured(made + launched("gemm", 5, 20, 10)), {}, 80)
    view.fit()
    assert [lane.label for lane in view.lanes] == [
        "stream 7",
        "tid 1 ops",
        "tid 1 ops 2",
        "tid 1 calls",
    ]
    (call,) = view.linked_events(view.selected)
    assert view.trace.kind[call] == EventKind.CALL
    assert list(map(view.name_of, view.links.enclosing_scopes(call))) == [
        "aten::linear",
        "aten::mm",
    ]
    assert view.linked_events(0).tolist() == [view.selected]
    assert paint.marker_row(view, 30, call)[0][0] == "     ◆" + "·" * 14 + "└────────┘"


async def test_too_few_steps_offer_a_longer_capture(machine, watching):
    job = machine.job()
    async with watching(job) as user:
        await user.sees("./job")
        await user.press("c", "y")
        await user.sees("Recording for 500 ms")
        job.order("burst 2")
        await user.sees("Press L to capture for longer")
        job.order("train")
        await user.press("L")
        await user.sees("Recording for 2 s")
        assert "step 2 ms" in await user.sees("[2/2]")
    job.finish()
