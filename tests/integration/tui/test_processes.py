"""The process pane: sorting, the tree, details, the environment and signals."""

import signal

from gputop.model.config import Config
from gputop.sources.processes.table import OUTSIDE_CONTAINER_NOTE, is_in_container
from tests.fakes.host import FIRST_PID

ENDED = OUTSIDE_CONTAINER_NOTE if is_in_container() else "ended, or hidden"


def order(screen):
    """Return the numbers of the made-up host's processes, as the screen lists them."""
    words = (word for word in screen.replace("▸", " ").split() if word.startswith("500000"))
    return [int(word) - FIRST_PID for word in words if word.isdigit()]


async def test_sort_filter_and_tree(open_fake_host):
    async with open_fake_host(8, 8, seconds=20, config=Config(panes=("processes",))) as user:
        await user.sees("vllm")
        await user.type("s", "down", "down", "down", "enter")
        assert order(await user.sees("MEM▼", without=["Sort by"])) == [4, 5, 0, 1, 2, 3, 7, 6]
        await user.type("S")
        assert order(await user.sees("MEM▲"))[0] == 6
        await user.pilot.click(user.app.monitor.processes, (8, 1))
        await user.sees("PID▲")
        await user.type("slash", *"ben", "space", *"gpu", "colon", "5", "enter", "t")
        assert order(await user.sees("bash serve.sh", "└ vllm")) == [5]


async def test_the_cursor_follows_its_process_and_the_filter_narrows(machine, open_monitor):
    jobs = [machine.job(name) for name in ("alpha", "beta", "gamma")]
    async with open_monitor(*jobs) as user:
        processes = user.app.monitor.processes
        await user.type("j", "down", "k")
        await user.until(lambda: processes.selected.command == "./job beta")
        jobs[0].finish()
        await user.sees(without=["alpha"])
        assert processes.selected.command == "./job beta"

        await user.type("slash", *"GAM", "enter")
        await user.sees("matching GAM", without=["beta"])
        assert processes.selected.command == "./job gamma"
        await user.type("slash", "q", "c")  # typed, not obeyed
        await user.sees("None matches")
        await user.type("escape")
        await user.sees("beta")


async def test_details_chart_the_history_that_the_collector_kept(open_fake_host):
    async with open_fake_host(8, 8, seconds=200, interval_s=1) as user:
        await user.sees("thermal slowdown")
        await user.type("enter")
        await user.sees("◆ capture", "81234")
        await user.type("escape", "shift+tab", "enter", "down")
        await user.sees("SM active 8", "peak 8", "gpm", without=["·"])
        await user.type("right_square_bracket", "right_square_bracket", "minus")
        await user.sees("last 10 min", "it is too hot")
        await user.type("E", "slash", *"idle", "enter")
        await user.sees("without using the GPU", without=["too hot"])
        await user.type("escape", "escape")
        await user.sees("GPU 2 H200")


async def test_the_environment_and_a_signal(machine, open_monitor):
    job = machine.job(HF_TOKEN="hf_hidden", NOTE="[/bold]")
    async with open_monitor(job) as user:
        await user.type("e")
        assert "hf_hidden" not in await user.sees("HF_TOKEN=********", "NOTE=[/bold]")
        await user.type("v")
        await user.sees("hf_hidden")
        await user.type("E")
        await user.sees("newest first")
        await user.type("escape")
        await user.sees("HF_TOKEN=********")
        await user.type("v", "escape", "e")
        await user.sees("HF_TOKEN=********")

        await user.type("escape", "K")
        await user.sees("Send a signal")
        await user.type("enter", "n")  # neither sends
        await user.sees(without=["Send a signal"])
        assert job.order("check") == 1
        await user.type("K")
        await user.sees(f"Send a signal to {job.pid}?", "./job")
        await user.type("down", "down", "y")
        await user.sees("Sent SIGKILL")
        assert job.process.wait(20) == -signal.SIGKILL
        await user.sees(ENDED)
        await user.type("K")
        await user.sees("names no process here")


async def test_a_job_that_ends_during_the_question_is_not_replaced_by_its_neighbour(
    machine, open_monitor
):
    first, second = machine.job("first"), machine.job("second")
    async with open_monitor(first, second) as user:
        await user.type("K")
        await user.sees(f"Send a signal to {first.pid}?")
        first.finish()
        await user.sees(ENDED)
        await user.type("y")
        await user.sees("SIGTERM was not sent")
    second.finish()


async def test_only_what_is_listed_is_signalled_or_stepped_through(open_fake_host):
    async with open_fake_host(8, 8, seconds=5) as user:
        await user.sees("vllm")
        await user.type("m", "slash", *"chi", "enter", "K")
        await user.sees(f"Send a signal to {FIRST_PID + 6}?")
        await user.type("escape", "enter", "right_square_bracket", "L")
        await user.sees("Go back to the timeline", f"Process {FIRST_PID + 6}")
        await user.type("escape", "t", "home", "K")
        await user.sees("It uses no GPU itself")


async def test_an_ended_process_keeps_its_chart_and_a_pause_hides_no_fault(open_fake_host):
    async with open_fake_host(1, 2, seconds=100, interval_s=0.1) as user:
        await user.sees("train.py")
        await user.type("end", "enter", "minus")
        await user.sees("peak 99%")
        user.host.size, user.host.step = (1, 1), 30
        await user.sees("no longer listed", "peak 99%")
        await user.type("space")
        await user.sees("PAUSED")
        user.host.xids = [(0, 79)]
        await user.sees("1 new alert")


async def test_readonly_forbids_signals(machine, open_monitor):
    job = machine.job()
    async with open_monitor(job, readonly=True) as user:
        assert "K signal" not in await user.sees("enter details")
        await user.type("K", "y")
        await user.sees("Signals are off")
    job.finish()
