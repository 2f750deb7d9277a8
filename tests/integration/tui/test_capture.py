"""The capture keys, through the real socket and agent."""

import itertools
from pathlib import Path

import pytest

from gputop.errors.codes import FAILURES
from gputop.formats.chrome.saved import load_capture
from gputop.model.capture import MAX_WINDOW_NS, Recipe
from gputop.model.snapshot import SnapshotFilter
from gputop.sources.processes import table
from gputop_tui.monitor import screen as monitor_screen
from gputop_tui.profile.capture.status import CaptureStatusPane
from tests.integration.tui.driver import open_app
from tests.support.kineto_jobs import (
    events_in,
    start_fake_kineto,
    start_fake_kineto_on_gpu,
    wait_for_polls,
)
from tests.support.tracing import trace_of


def has_agent(job):
    return "gputop-agent" in job.threads().values()


@pytest.fixture
def was_shown(monkeypatch):
    """Say whether the status pane has ever had a text. A stage can pass between two frames."""
    show, drawn = CaptureStatusPane.show, set()

    def show_and_record(pane, *status):
        show(pane, *status)
        drawn.update("".join(part.text for part in line.segments) for line in pane.draw(80, 10))

    monkeypatch.setattr(CaptureStatusPane, "show", show_and_record)
    return lambda text: any(text in line for line in drawn)


async def launch_until_captured(user, job, names):
    """Launch a kernel of each name in turn. If a stall leaves the window empty, capture again."""
    status = user.app.monitor.captures.status

    def launch_and_check():
        job.order(f"named {next(names)}")
        if status.pids and not status.stage:
            assert status.failure.code == "no_kernels"
            user.app.monitor.action_capture()
        return user.view

    await user.until(launch_and_check, "a capture with a kernel")


async def test_c_asks_once_then_shows_and_saves_the_timeline(machine, open_monitor, tmp_path):
    job = machine.running("train")
    async with open_monitor(job) as user:
        await user.type("c")
        await user.sees(f"Attach to process {job.pid}?", "returns to full speed")
        await user.type("n")
        await user.sees(without=["Attach to"])
        assert not has_agent(job)

        await user.type("c")
        await user.sees("Attach to")
        await user.type("y")
        await user.choose_top_kernel()
        lanes = "overview", "stream 7", "stream 9", "copies"
        await user.sees("Saved", *lanes, "gemm", "grid 4×16×32", "step 2 ms")
        (file,) = (tmp_path / "data/gputop/captures").iterdir()
        assert user.app.saved_paths == [str(file)]
        assert len(load_capture(file)) == len(user.view.trace)

        await user.type("c")
        await user.sees("[2/2]")
        await user.type("left_square_bracket")
        await user.sees("[1/2]")
    job.finish()


async def test_the_screen_stays_live_in_a_capture_and_esc_cancels(machine, open_monitor):
    job = machine.running("loader")  # holds the attach up
    async with open_monitor(job) as user:
        await user.confirm("c")
        await user.sees("Attaching")
        machine.set("utilization", 17)
        await user.sees("Attaching", "17%")
        await user.type("c")
        await user.sees("A capture is running")
        await user.type("escape")
        await user.sees("Choose a job. Press c")
    job.order("")
    job.finish()


async def test_a_refusal_shows_its_reason_and_fix(machine, open_monitor):
    job = machine.job(FAKE_CUPTI_SUBSCRIBE="39")
    async with open_monitor(job, size=(80, 24)) as user:
        await user.confirm("c", answer="enter")
        await user.sees("Another profiler is at work", "that profiler's trace")
        await user.type("escape")
        await user.sees(without=["Another profiler"])


async def test_a_capture_that_cannot_be_saved_is_still_shown(machine, open_monitor, tmp_path):
    (tmp_path / "data").write_text("")
    async with open_monitor(machine.running("train")) as user:
        await user.confirm("c")
        await user.sees("Not saved", "Cannot write", "gemm")


async def test_readonly_and_unverified_pids_are_never_attached_to(machine, open_monitor):
    job, ended = machine.job(), machine.job()
    ended.finish()
    machine.job().finish()  # in a container, a lone unknown pid is matched with any unlisted job
    async with open_monitor(job, readonly=True) as user:
        await user.type("c")
        await user.sees("started with --readonly")
    assert not has_agent(job)
    async with open_monitor(ended) as user:
        # The first sample may be from before its end, or from while it was a zombie.
        note = table.OUTSIDE_CONTAINER_NOTE if table.is_in_container() else table.GONE_NOTE
        await user.sees(str(ended.pid), note)
        await user.type("c")
        await user.sees("names no process here")


async def test_a_pid_from_outside_is_not_attached_to(machine):
    machine.list_process(pid := 2**22 - 1)
    machine.serve()
    selection = SnapshotFilter(pids=frozenset([pid]))
    _, fix = FAILURES["unverified_process"]
    async with open_app(socket=machine.socket, selection=selection) as user:
        await user.sees(str(pid))
        for key in "cl":
            await user.type(key)
            await user.sees(fix)
            await user.type("escape")
            await user.sees(without=[fix])


async def test_a_hostile_command_line_and_kernel_name_are_text(machine, open_monitor):
    job = machine.job("[/data]", "[bold]\x1b[2J", "模型", "\udcff")
    command = "./job [/data] [bold]\\x1b[2J 模型 \\xff"
    async with open_monitor(job) as user:
        await user.sees(command)
        await user.type("enter")
        await user.sees(f"Process {job.pid}", command)
        await user.type("escape")
        await user.confirm("c")
        await launch_until_captured(user, job, itertools.repeat("[/k]\x1b模"))
        await user.choose_top_kernel()
        await user.sees("[/k]\\x1b模")
        await user.type("enter")
        assert "\x1b" not in await user.sees("Full name")


async def test_marked_processes_share_one_timeline(machine, open_monitor):
    first, second, idle = machine.running("train"), machine.running("steps"), machine.job()
    async with open_monitor(first, second, idle, size=(140, 50)) as user:
        await user.type("m")
        await user.sees("1 marked")
        await user.type("a", "c")
        await user.sees("Attach to 3 processes?")
        await user.type("y")
        lanes = f"{first.pid} GPU 1 stream 9", f"{second.pid} GPU 1 stream 7"
        await user.sees("and 1 more", *lanes, f"Process {idle.pid} launched nothing")
        traces = [load_capture(Path(path)) for path in user.app.saved_paths]
        assert sum(map(len, traces)) == len(user.view.trace)
        assert user.view.pids == [first.pid, second.pid]
        await user.type("escape", "escape")
        await user.sees(without=["3 marked"])


async def test_quitting_in_a_capture_would_warn_of_every_process(
    machine, open_monitor, monkeypatch
):
    monkeypatch.setattr(monitor_screen, "DEFAULT_WINDOW_NS", MAX_WINDOW_NS)
    first, second = machine.running("train"), machine.running("steps")
    async with open_monitor(first, second) as user:
        await user.type("a")
        await user.confirm("c")
        await user.sees("Recording for", without=["500 ms"])
        assert user.app.traced_pids == [first.pid, second.pid]
        await user.type("escape")
        await user.until(lambda: user.app.traced_pids == [])


async def test_g_goes_from_a_kernel_to_its_launch_and_back(machine, open_monitor):
    async with open_monitor(machine.running("steps"), api=True) as user:
        await user.confirm("c")
        await user.choose_top_kernel()
        await user.sees("g: its launch", " calls ")
        kernel = user.view.selected
        await user.type("g")
        await user.sees("g: gemm", "cuLaunchKernel")
        await user.type("enter")
        await user.sees("the host, thread")
        await user.type("escape", "g")
        await user.until(lambda: user.view.selected == kernel)
        await user.type("2", "g")  # from a tab too
        await user.sees("━ Timeline", "g: gemm", "cuLaunchKernel")


async def test_a_stuck_job_is_shown_with_its_threads(machine, open_monitor):
    machine.set("dram", 0)  # before the job, so that a sample which lists the job has it
    async with open_monitor(machine.job()) as user:
        await user.confirm("c")
        await user.sees("No kernel finished", "job (main)")
        await user.type("escape")
        await user.sees("keeps its GPU busy", without=["job (main)"])


async def test_too_few_steps_offer_a_longer_capture(machine, open_monitor, was_shown):
    job = machine.job()
    async with open_monitor(job) as user:
        await user.confirm("c")
        await user.sees("Still recording")
        job.order("named only")
        await user.sees("Press L to capture for longer")
        assert was_shown("Recording for 500 ms")
        assert was_shown("Still recording, to see three whole steps (10 s at most)")
        first_ns = user.view.trace.info.end_ns - user.view.trace.info.start_ns
        job.order("train")
        await user.type("L")
        await user.sees("[2/2]", "step 2 ms")
        assert user.view.trace.info.end_ns - user.view.trace.info.start_ns > 1.5 * first_ns
    job.finish()


async def test_the_counters_key_states_the_hold_each_time_and_opens_the_tab(machine, open_monitor):
    job = machine.running()
    async with open_monitor(job) as user:
        await user.type("C")
        await user.sees("then read counters?", "at most 2 s")
        await user.type("f")
        await user.sees("job held for", "compute")
        assert user.view.report.counter_summary.metrics == ["flops"]
        await user.type("z")
        await user.sees("FP32 64 TFLOP/s")
        await user.type("C")
        await user.sees("then read counters?")
        await user.type("n")
    job.finish()


async def test_c_traces_it_through_pytorch_and_shows_each_stage(machine, open_monitor, was_shown):
    job = wait_for_polls(start_fake_kineto(machine))
    job.order("profile")
    recipe = Recipe(shapes=True)
    async with open_monitor(job, on_gpu=False, recipe=recipe, size=(80, 24)) as user:
        await user.sees("[Kineto]")
        await user.type("c")
        question = await user.sees("through PyTorch?", "A job that exits", "by 80%")
        assert "Before PyTorch 2.14" not in question
        await user.type("y")
        await user.sees("own profiler to end")
        job.order("unprofile")
        screen = await user.sees("tid 1 ops", "stream 7")
        assert screen.index("tid 1 ops") < screen.index("stream 7")
        assert was_shown("Warming up")
        (path,) = await user.until(lambda: user.app.saved_paths)
        (operator,) = events_in(path, "cpu_op")
        assert operator["args"]["config"]["PROFILE_REPORT_INPUT_SHAPES"] == "true"


async def test_c_takes_the_agent_to_an_old_pytorch(machine, open_monitor):
    job = start_fake_kineto_on_gpu(machine, "2.11.0")
    async with open_monitor(job, size=(80, 24)) as user:
        await user.sees("[Kineto]")
        await user.type("c")
        await user.sees("Attach to process")
        await user.type("y")
        await user.sees("stream 7")
    assert job.order("configs") == 0


async def test_a_saved_capture_reopens_and_a_damaged_one_says_why(machine, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(machine.captures.parents[1]))
    machine.json("capture", machine.running().pid)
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
        await user.sees("Opened ", "gemm")


async def test_the_question_promises_no_full_speed_where_cupti_has_stayed(machine, open_monitor):
    job = machine.running("train")
    assert trace_of(job, "graph 1", seconds=0.1).info.cupti_attached
    async with open_monitor(job) as user:
        await user.sees("[tracer")
        await user.type("c")
        await user.sees("Attach to", "stays loaded until the job ends", without=["full speed"])
    job.finish()
