"""Live kernels, through the real socket and agent."""

import os
import re
import signal

from gputop_tui.profile.capture import live_kernels
from tests.fakes.machine import wait_for


async def test_l_shows_live_kernels_until_it_is_pressed_again(machine, open_monitor):
    job = machine.running("steps")
    async with open_monitor(job) as user:
        await user.type("l")
        await user.sees("Attach to process")
        await user.type("y")
        await user.sees("Live kernels", "CALLS/S", "100%", "gemm", "tracer on")
        await user.until(lambda: re.search("in the last [2-5] s", user.screen))
        await user.type("enter")
        await user.sees("void blas::gemm<float, 128>")
        await user.type("escape", "l")
        await user.sees("tracer was removed again", without=["Live kernels"])
        await user.sees(without=["tracer on"])
    job.finish()


async def test_c_takes_over_from_live_kernels_and_quitting_stops_them(machine, open_monitor):
    job = machine.running("train")
    async with open_monitor(job, size=(80, 24)) as user:
        await user.confirm("l")
        await user.sees("adam_step")
        await user.type("slash", *"sof", "enter")
        await user.sees("/sof", without=["adam_step"])
        await user.type("c")
        await user.sees("Saved", "[tracer on]")
        await user.choose_top_kernel()
        await user.type("g")
        await user.sees("capture with gputop --api")
        await user.type("l")
        await user.sees("CALLS/S")
    assert wait_for(lambda: job.order("subscribed") == 0)
    job.finish()


async def test_live_kernels_give_a_refusal_and_the_jobs_end(machine, open_monitor):
    busy, job = machine.job(FAKE_CUPTI_SUBSCRIBE="39"), machine.running("train")
    async with open_monitor(busy, job) as user:
        await user.confirm("l")
        await user.sees("Another profiler is at work", "━ Processes", without=["Attach to"])
        await user.type("down")
        await user.confirm("l")
        await user.sees("adam_step")
        job.finish()
        await user.sees("The job ended.", "adam_step")


async def test_readonly_forbids_live_kernels(machine, open_monitor):
    job = machine.running("train")
    async with open_monitor(job, readonly=True) as user:
        assert "l live" not in await user.sees("enter details")
        await user.type("l")
        await user.sees("Captures are off: gputop")
    assert "gputop-agent" not in job.threads().values()


async def test_the_row_loses_its_mark_with_the_detach_not_with_the_next_sample(
    machine, open_monitor
):
    async with open_monitor(machine.running("steps")) as user:
        await user.confirm("l")
        await user.sees("tracer on", "CALLS/S")
        await user.type("space", "c")  # paused, so that no sample comes
        await user.sees("PAUSED", "Saved", without=["tracer on"])


async def test_live_rates_that_stop_coming_are_called_old(machine, open_monitor, monkeypatch):
    monkeypatch.setattr(live_kernels, "_STALE_TIMEOUT_S", 1.5)
    job = machine.running("train")
    async with open_monitor(job, size=(60, 15)) as user:
        await user.type("l")
        await user.sees("keeps running")
        await user.type("y")
        await user.sees("gemm")
        os.kill(job.pid, signal.SIGSTOP)
        await user.sees("These figures are old")
        assert user.app.traced_pids == [job.pid]
        os.kill(job.pid, signal.SIGCONT)
