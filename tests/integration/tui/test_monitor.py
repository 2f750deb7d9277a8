import pytest
from rich.cells import cell_len

from gputop.model.snapshot import Process, SnapshotFilter
from gputop_tui import keys
from gputop_tui.monitor.layout import allocate_rows
from gputop_tui.monitor.panes.processes import ProcessPane


@pytest.mark.parametrize(
    ("samples", "expected"),
    [
        ([[(20, 1), (30, 1)]], (20, 1)),  # the driver now says which GPU it is on
        ([[(5, None), (10, None), (20, 1)]], (20, 1)),
        ([[], [(10, None), (20, None)]], (20, None)),  # the collector was silent
        ([[(20, 1)], [(20, 0), (20, 1), (30, 1)]], (20, 1)),  # it opened a second GPU
        ([[(10, None), (30, None)]], (30, None)),  # it ended
    ],
)
def test_the_cursor_keeps_its_process_when_the_row_changes(samples, expected):
    pane = ProcessPane(narrowed=False)
    pane.redraw = lambda: None
    pane.show(tuple(Process(pid) for pid in (10, 20, 30)))
    pane.choose(1)
    for rows in samples:
        pane.show(tuple(Process(pid, gpu) for pid, gpu in rows))
    assert (pane.chosen.pid, pane.chosen.gpu) == expected


async def test_the_cursor_follows_its_process_and_the_filter_narrows(machine, open_app):
    machine.serve()
    jobs = [machine.job(name) for name in ("alpha", "beta", "gamma")]
    selection = SnapshotFilter(pids=frozenset(job.pid for job in jobs))
    async with open_app(socket=machine.socket, selection=selection) as user:
        await user.sees("gamma")
        processes = user.app.monitor.processes
        await user.press("j", "down", "k")
        assert processes.chosen.command == "./job beta"
        jobs[0].finish()
        await user.sees("alpha", present=False)
        assert processes.chosen.command == "./job beta"

        await user.press("/", *"GAM", "enter")
        await user.sees("beta", present=False)
        assert processes.chosen.command == "./job gamma"
        await user.press("/", "q", "c")  # typed, not obeyed
        await user.sees("None matches")
        await user.press("escape")
        await user.sees("beta")


async def test_pause_holds_the_figures(machine, open_app):
    machine.serve()
    async with open_app(socket=machine.socket) as user:
        await user.sees("96%")
        await user.press("space")
        machine.set("utilization", 17)
        await user.pilot.pause(0.8)
        assert "17% " not in (await user.sees("PAUSED")).partition("\n")[2]
        await user.press("space")
        await user.sees("17%")


async def test_a_lost_gpu_and_a_restarted_collector(machine, open_app):
    server = machine.serve()
    async with open_app(socket=machine.socket, size=(80, 24)) as user:
        await user.sees("96%")
        machine.set("error", 15)
        screen = await user.sees("The GPU is lost")
        assert "96%" in screen
        assert "GPU 0 failed" in screen
        await user.press("shift+tab", "enter")
        await user.sees("dmesg")
        await user.press("escape")
        server.terminate()
        await user.sees("gputop serve")
        server.wait()
        machine.serve()
        await user.sees("96%")


async def test_with_no_gpu_the_demo_is_offered_and_marked_on_every_screen(machine, open_app):
    machine.set("init", 9)
    machine.serve()
    async with open_app(socket=machine.socket, size=(80, 24)) as user:
        assert "--demo" in await user.sees("No NVIDIA driver was found")
        await user.press("d")
        assert "RECORDING" in await user.sees("train.py")
        await user.press("c")
        assert "RECORDING" in await user.sees("A recorded capture")
        assert user.view.report.kernel_count > 1000
        for key in ("enter", "question_mark"):
            await user.press(key)
            assert "RECORDING" in await user.sees("esc close")
            await user.press("escape")
        await user.press("z")
        assert "RECORDING" in await user.sees("Processes", present=False)
        assert user.app.saved == []


async def test_help_lists_every_key(open_app):
    async with open_app(demo=True, size=(100, 100)) as user:
        await user.sees("train.py")
        await user.press("question_mark")
        screen = await user.sees("Everywhere")
    listed = [key for section in keys.HELP_SECTIONS.values() for key in section]
    assert all(key.label in screen and key.meaning[:40] in screen for key in listed)


@pytest.mark.parametrize("size", [(24, 8), (40, 10), (80, 24), (200, 60)])
async def test_every_pane_can_be_reached_at_any_size_in_ascii(open_app, size):
    async with open_app(demo=True, size=size, ascii_only=True) as user:
        await user.pilot.pause(0.3)
        await user.press("c")
        await user.sees("Timeline")
        while user.view is None:
            await user.pilot.pause(0.05)
        for key in (
            "0",
            "z",
            "tab",
            "down",
            "tab",
            "tab",
            "z",
            "question_mark",
            "escape",
            "1",
            "+",
        ):
            await user.press(key)
            await user.pilot.pause()
            assert user.screen.isascii()
            assert {cell_len(line) for line in user.screen.split("\n")} == {size[0]}
        assert size[1] < 10 or "stream 7" in user.screen


async def test_sixteen_gpus_scroll_at_80x24(machine, open_app):
    machine.set("count", 16)
    machine.serve()
    async with open_app(socket=machine.socket, size=(80, 24)) as user:
        await user.sees("0 Stand-in")
        await user.press("shift+tab", "end")
        assert "Processes" in await user.sees("15 Stand")


def test_the_panes_always_fill_the_screen():
    for rows in range(8, 80):
        for gpus in (0, 1, 2, 8, 16):
            for processes in (0, 1, 2000):
                for capturing in (False, True):
                    heights = allocate_rows(rows, gpus, processes, capturing)
                    assert sum(heights) == rows
                    assert heights.gpus >= 2
                    assert heights.processes >= 3
                    assert not capturing or heights.capture >= min(12, rows - 5)
