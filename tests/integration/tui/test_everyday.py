"""Sorting, the tree, details, signals, saved captures, replay and the config, on the screen."""

import signal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gputop.model.config import ColumnsConfig, Config
from gputop.model.snapshot import Process
from gputop.sources.processes.table import OUTSIDE_CONTAINER_NOTE, is_in_container
from gputop_tui.monitor.panes.process_list import (
    PROCESS_COLUMNS_BY_NAME,
    build_tree,
    matches_filter,
    sort_processes,
)
from tests.fakes.host import FIRST_PID, recorded, snapshot_at

ENDED = OUTSIDE_CONTAINER_NOTE if is_in_container() else "ended, or hidden"


def order(user):
    words = (word for word in user.screen.replace("▸", " ").split() if word.startswith("500000"))
    return [int(word) - FIRST_PID for word in words if word.isdigit()]


async def test_sort_filter_and_tree(made_up):
    async with made_up(8, 8, seconds=20, config=Config(panes=("processes",))) as user:
        await user.sees("vllm")
        await user.type("s", "down", "down", "enter")
        await user.sees("MEM▼")
        assert order(user) == [4, 5, 0, 1, 2, 3, 7, 6]
        await user.type("S")
        await user.sees("MEM▲")
        assert order(user)[0] == 6
        await user.pilot.click(user.app.monitor.processes, (8, 1))
        await user.sees("PID▲")
        await user.type("slash", *"ben", "space", *"gpu", "colon", "5", "enter", "t")
        assert "└ vllm" in await user.sees("bash serve.sh")
        assert order(user) == [5]


@pytest.mark.parametrize("column", PROCESS_COLUMNS_BY_NAME)
def test_every_column_sorts_with_unknown_figures_last(column):
    rows = (Process(9_000_000), *snapshot_at(20, 8, 8).processes)
    value = PROCESS_COLUMNS_BY_NAME[column].value or (
        lambda row: PROCESS_COLUMNS_BY_NAME[column].text(row).casefold()
    )
    for falling in (False, True):
        values = [
            value(row) for row in sort_processes(rows, PROCESS_COLUMNS_BY_NAME[column], falling)
        ]
        known = sorted((each for each in values if each is not None), reverse=falling)
        assert values == known + [None] * (len(rows) - len(known))


def test_filters():
    row = Process(711, 1, "ana", "python http://x", slurm_job="81234", type="graphics")
    found = ("81234", "user:an", "gpu:1", "type:graphics", "http://x", "job:812")
    assert all(matches_filter(row, [word]) for word in found)
    assert not any(
        matches_filter(row, ["ana", word]) for word in ("gpu:11", "pid:71", "user:python")
    )


@given(st.lists(st.integers(0, 8), min_size=1, max_size=8))
def test_a_tree_lists_every_row_once_whatever_the_parents(parents):
    rows = [Process(pid, start_ticks=1, parent_pid=p) for pid, p in enumerate(parents, 1)]
    assert sorted(row.pid for _, row in build_tree(rows, rows)) == [row.pid for row in rows]


async def test_details_graph_the_past_that_the_collector_kept(made_up):
    async with made_up(8, 8, seconds=200, interval_s=1) as user:
        await user.sees("thermal slowdown")
        await user.type("enter")
        assert "81234" in await user.sees("◆ capture")
        await user.type("escape", "shift+tab", "enter", "down")
        screen = await user.sees("SM active 8")
        assert ("peak 8" in screen, "gpm" in screen, "·" in screen) == (True, True, False)
        await user.type("right_square_bracket", "right_square_bracket", "minus")
        assert "it is too hot" in await user.sees("last 10 min")
        await user.type("E", "slash", *"idle", "enter")
        assert "too hot" not in await user.sees("without using the GPU")
        await user.type("escape", "escape")
        await user.sees("GPU 2 H200")


async def test_the_environment_and_a_signal(machine, watching):
    job = machine.job(HF_TOKEN="hf_hidden", NOTE="[/bold]")
    async with watching(job) as user:
        await user.sees("./job")
        await user.type("e")
        screen = await user.sees("HF_TOKEN=********")
        assert ("hf_hidden" in screen, "NOTE=[/bold]" in screen) == (False, True)
        await user.type("v")
        await user.sees("hf_hidden")
        await user.type("E")
        await user.sees("newest first")
        await user.type("escape")
        await user.sees("HF_TOKEN=********")
        await user.type("v", "escape", "e")
        await user.sees("HF_TOKEN=********")

        await user.type("escape", "K", "enter", "n")  # neither sends
        assert job.order("check") == 1
        await user.type("K")
        assert "./job" in await user.sees(f"Send a signal to {job.pid}?")
        await user.type("down", "down", "y")
        await user.sees("Sent SIGKILL")
        assert job.process.wait(20) == -signal.SIGKILL
        await user.sees(ENDED)
        await user.type("K")
        await user.sees("names no process here")


async def test_a_job_that_ends_during_the_question_is_not_replaced_by_its_neighbour(
    machine, watching
):
    first, second = machine.job("first"), machine.job("second")
    async with watching(first, second) as user:
        await user.sees("second")
        await user.type("K")
        first.finish()
        await user.sees(ENDED)
        await user.type("y")
        await user.sees("SIGTERM was not sent")
    second.finish()


async def test_only_what_is_listed_is_signalled_or_stepped_through(made_up):
    async with made_up(8, 8, seconds=5) as user:
        await user.sees("vllm")
        await user.type("m", "slash", *"chi", "enter", "K")
        await user.sees(f"Send a signal to {FIRST_PID + 6}?")
        await user.type("escape", "enter", "right_square_bracket", "L")
        assert f"Process {FIRST_PID + 6}" in await user.sees("Go back to the timeline")
        await user.type("escape", "t", "home", "K")
        await user.sees("It uses no GPU itself")


async def test_an_ended_process_keeps_its_graph_and_a_pause_hides_no_fault(made_up):
    async with made_up(1, 2, seconds=100, interval_s=0.1) as user:
        await user.sees("train.py")
        await user.type("end", "enter", "minus")
        await user.sees("peak 99%")
        user.host.size, user.host.step = (1, 1), 30
        assert "peak 99%" in await user.sees("no longer listed")
        await user.type("space")
        user.host.xids = [(0, 79)]
        await user.sees("1 new alert")


async def test_readonly_forbids_signals(machine, watching):
    job = machine.job()
    async with watching(job, readonly=True) as user:
        assert "K signal" not in await user.sees("./job")
        await user.type("K", "y")
        await user.sees("Signals are off")
    job.finish()


async def test_mig_instances_have_rows(machine, watching):
    machine.set("mig", 1)
    async with watching(size=(100, 30)) as user:
        assert "2.0/39.0G" in await user.sees("MIG 2 3g.40gb")


async def test_a_saved_capture_reopens_and_a_damaged_one_says_why(machine, open_app, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(machine.captures.parents[1]))
    machine.json("capture", machine.running().pid, "-d", "100ms")
    (machine.captures / "cut.json.gz").write_bytes(b"\x1f\x8b")
    async with open_app(demo=True) as user:
        await user.sees("train.py")
        await user.type("o")
        await user.sees("2 captures")
        await user.type("enter")
        await user.sees("Not opened")
        await user.type("escape", "o")
        await user.sees("2 captures")
        await user.type("down", "enter")
        assert "gemm" in await user.sees("Opened ")


async def test_replay(tmp_path, open_app):
    (tmp_path / "log").write_bytes(recorded(2, 2, 301) + b'{"schema": 1, "ti')
    async with open_app(replay=tmp_path / "log", speed=0.125) as user:
        assert "RECORDING" in await user.sees("Skipped 1 line")
        await user.type("space", "shift+right", "shift+right")
        assert "Paused" in await user.sees(" 1:00 ")
        await user.type("left", "K")
        assert "this is a recording" in await user.sees(" 0:50 ")
        await user.type(*["right_curly_bracket"] * 13, "space")
        assert "1024×" in await user.sees("Ended")


async def test_the_config_moves_keys_and_chooses_panes_columns_and_graphs(made_up):
    config = Config(
        panes=("gpus", "processes"),
        graphs=("temperature_c",),
        sort="-mem",
        columns=ColumnsConfig(("energy",), ("pid", "mem")),
        keys={"tree": "x", "sort": "t", "help": "f1", "filter": "@"},
    )
    async with made_up(1, 2, seconds=5, config=config) as user:
        screen = await user.sees("Temperature")
        assert all(
            text in screen for text in ("Energy", "MEM▲", "x tree", "t sort", "f1 help", "@ filter")
        )
        assert not any(text in screen for text in ("Host", "Events", "Power", "USER"))
        await user.type("s", "x")
        assert "Sort by" not in await user.sees("torchrun")
        await user.type("at")
        await user.sees("Filter processes")
        await user.type("escape", "t")
        await user.sees("Sort by")


async def test_the_power_cap_is_named_only_where_it_fits(open_app):
    async with open_app(demo=True, size=(120, 24), interval_s=3600) as user:
        await user.sees(" power cap")
        await user.pilot.resize_terminal(80, 24)
        assert "power …" not in await user.sees("history")
