"""Live kernels, several processes and driver calls, through the real socket and agent."""

import os
import signal
from pathlib import Path

from gputop.errors.failure import FAILURES
from gputop.formats.chrome.saved import load_capture
from gputop.model.capture import MAX_WINDOW_NS
from gputop.model.snapshot import SnapshotFilter
from tests.fakes.machine import wait_for


async def test_l_shows_live_kernels_until_it_is_pressed_again(machine, watching):
    job = machine.running("steps")
    async with watching(job) as user:
        await user.sees("./job")
        await user.press("l")
        await user.sees("Attach to process")
        await user.press("y")
        screen = await user.sees("in the last 2 s")
        assert all(text in screen for text in ("Live kernels", "CALLS/S", "100%", "gemm"))
        await user.sees("CUPTI on")
        await user.press("enter")
        await user.sees("void blas::gemm<float, 128>")
        await user.press("escape", "l")
        assert "Live kernels" not in await user.sees("CUPTI was detached again")
        await user.sees("CUPTI on", present=False)
    job.finish()


async def test_c_takes_over_from_live_kernels_and_quitting_stops_them(machine, watching):
    job = machine.running("train")
    async with watching(job, size=(80, 24)) as user:
        await user.sees("./job")
        await user.press("l", "y")
        await user.sees("adam_step")
        await user.press("slash", "s", "o", "f", "enter")
        assert "adam_step" not in await user.sees("/sof")
        await user.press("c")
        await user.sees("Saved")
        await user.sees("[CUPTI +0-40%]")
        await user.press("g")
        await user.sees("start gputop with --api")
        await user.press("l")
        await user.sees("CALLS/S")
    assert wait_for(lambda: job.order("subscribed") == 0)
    job.finish()


async def test_live_kernels_give_a_refusal_and_the_jobs_end(machine, watching):
    busy, job = machine.job(FAKE_CUPTI_SUBSCRIBE="39"), machine.running("train")
    async with watching(busy, job) as user:
        await user.sees(str(job.pid))
        await user.press("l", "y")
        await user.sees("Another profiler is at work")
        await user.press("down", "l", "y")
        await user.sees("adam_step")
        job.finish()
        assert "adam_step" in await user.sees("The job ended.")


async def test_readonly_forbids_live_kernels(machine, watching):
    job = machine.running("train")
    async with watching(job, readonly=True) as user:
        await user.sees("./job")
        await user.press("l")
        assert "l live" not in await user.sees("Captures are off: gputop")
    assert "gputop-agent" not in job.threads().values()


async def test_marked_processes_share_one_timeline(machine, watching):
    first, second, idle = machine.running("train"), machine.running("steps"), machine.job()
    async with watching(first, second, idle, size=(140, 50)) as user:
        await user.sees(str(idle.pid))
        await user.press("m")
        await user.sees("1 marked")
        await user.press("a", "c")
        await user.sees("Attach to 3 processes?")
        await user.press("y")
        screen = await user.sees("and 1 more")
        for text in (f"{first.pid} GPU 1 stream 9", f"{second.pid} GPU 1 stream 7"):
            assert text in screen
        assert f"Process {idle.pid} launched nothing" in screen
        traces = [load_capture(path) for path in map(Path, user.app.saved)]
        assert sum(map(len, traces)) == len(user.view.trace)
        assert abs(traces[0].info.start_ns - traces[1].info.start_ns) < 250_000_000
        assert user.view.pids == [first.pid, second.pid]
        await user.press("escape", "escape")
        await user.sees("3 marked", present=False)


async def test_quitting_in_a_capture_would_warn_of_every_process(machine, watching, monkeypatch):
    monkeypatch.setattr("gputop_tui.profile.capture.area.DEFAULT_WINDOW_NS", MAX_WINDOW_NS)
    first, second = machine.running("train"), machine.running("steps")
    async with watching(first, second) as user:
        await user.sees(str(second.pid))
        await user.press("a", "c", "y")
        await user.sees("Recording for")
        assert user.app.tracing == [first.pid, second.pid]
        await user.press("escape")
        assert user.app.tracing == []


async def test_g_goes_from_a_kernel_to_its_launch_and_back(machine, watching):
    job = machine.running("steps")
    async with watching(job, api=True) as user:
        await user.sees("./job")
        await user.press("c", "y")
        assert " calls " in await user.sees("g: its launch")
        kernel = user.view.selected
        await user.press("g")
        assert "cuLaunchKernel" in await user.sees("g: gemm")
        await user.press("enter")
        await user.sees("the host, thread")
        await user.press("escape", "g")
        assert user.view.selected == kernel


async def test_a_stuck_job_is_shown_with_its_threads(machine, watching):
    job = machine.job()
    machine.set("dram", 0)
    async with watching(job) as user:
        await user.sees("./job")
        await user.press("c", "y")
        assert "job (main)" in await user.sees("No kernel finished")
        await user.press("escape")
        await user.sees("keeps its GPU busy")


async def test_the_demo_has_live_kernels(open_app):
    async with open_app(demo=True) as user:
        await user.sees("train.py")
        await user.press("l")
        assert "RECORDING" in await user.sees("CALLS/S")


async def test_a_pid_from_outside_is_not_attached_to(machine, open_app):
    machine.list_process(2**22 - 1)
    machine.serve()
    selection = SnapshotFilter(pids=frozenset([2**22 - 1]))
    async with open_app(socket=machine.socket, selection=selection) as user:
        await user.sees(str(2**22 - 1))
        for key in "cl":
            await user.press("escape", key)
            await user.sees(FAILURES["unverified_process"][1])


async def test_the_row_loses_its_mark_with_the_detach_not_with_the_next_sample(machine, watching):
    job = machine.running("steps")
    async with watching(job) as user:
        await user.sees("./job")
        await user.press("l", "y")
        await user.sees("CUPTI on")
        await user.press("space", "c")  # paused, so that no sample comes
        await user.sees("Saved")
        await user.sees("CUPTI on", present=False)


async def test_live_figures_that_stop_coming_are_called_old(machine, watching):
    job = machine.running("train")
    async with watching(job, size=(60, 15)) as user:
        await user.sees("./job")
        await user.press("l")
        await user.sees("left alone")
        await user.press("y")
        await user.sees("gemm")
        os.kill(job.pid, signal.SIGSTOP)
        await user.sees("These figures are old")
        assert user.app.tracing == [job.pid]
        os.kill(job.pid, signal.SIGCONT)
