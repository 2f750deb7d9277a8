"""The monitor as a whole: pausing, failures, GPUs and the config."""

from gputop.model.config import ColumnsConfig, Config
from tests.integration.tui.driver import open_app


async def test_pause_holds_the_values(machine):
    machine.serve()
    async with open_app(socket=machine.socket) as user:
        await user.sees("96%")
        await user.type("space")
        await user.sees("PAUSED")
        machine.set("utilization", 17)
        monitor = user.app.monitor
        await user.until(lambda: monitor._latest_snapshot.gpus[0].utilization_pct == 17)
        await user.pilot.pause(0)
        gpu_row = next(line for line in user.screen.split("\n") if "0 Stand-in" in line)
        assert "96%" in gpu_row
        assert "17% " not in user.screen.partition("\n")[2]
        await user.type("space")
        await user.sees("17%", without=["PAUSED"])


async def test_a_lost_gpu_and_a_restarted_collector(machine):
    server = machine.serve()
    async with open_app(socket=machine.socket, size=(80, 24)) as user:
        await user.sees("96%")
        machine.set("error", 15)
        await user.sees("The GPU is lost", "96%", "GPU 0 failed")
        await user.type("shift+tab", "enter")
        await user.sees("dmesg")
        await user.type("escape")
        server.terminate()
        await user.sees("gputop serve", without=["Stand-in"])
        server.wait()
        machine.serve()
        await user.sees("Stand-in", "96%")


async def test_with_no_gpu_the_demo_is_offered_and_marked_on_every_screen(machine):
    machine.set("init", 9)
    machine.serve()
    async with open_app(socket=machine.socket, size=(80, 24)) as user:
        await user.sees("No NVIDIA driver was found", "--demo")
        await user.type("d")
        await user.sees("DEMO", "slowing.py")
        await user.type("c")
        await user.sees("DEMO", "A recording of a real job", "could save")
        await user.type("1")
        assert user.view.report.kernel_count > 1000
        for key in ("enter", "question_mark"):
            await user.type(key)
            await user.sees("Not live: ", "esc close")
            await user.type("escape")
            await user.sees(without=["esc close"])
        await user.type("z")
        await user.sees("DEMO", without=["Processes"])
        assert user.app.saved_paths == []


async def test_sixteen_gpus_scroll_at_80x24(machine):
    machine.set("count", 16)
    machine.serve()
    async with open_app(socket=machine.socket, size=(80, 24)) as user:
        await user.sees("0 Stand-in", "of 16")
        await user.type("shift+tab", "end")
        await user.sees("15 Stand", "Processes")


async def test_mig_instances_have_rows(machine):
    machine.set("mig", 1)
    machine.serve()
    async with open_app(socket=machine.socket, size=(100, 30)) as user:
        await user.sees("MIG 2 3g.40gb", "2.0/39.0G")


async def test_the_config_moves_keys_and_chooses_panes_columns_and_charts(open_fake_host):
    config = Config(
        panes=("gpus", "processes"),
        graphs=("temperature_c",),
        sort="-mem",
        columns=ColumnsConfig(("energy",), ("pid", "mem")),
        keys={"tree": "x", "sort": "t", "help": "f1", "filter": "@"},
    )
    async with open_fake_host(1, 2, seconds=5, config=config) as user:
        hints = "x tree", "t sort", "f1 help", "@ filter"
        hidden = "Host", "Events", "Power", "USER"
        await user.sees("Temperature", "Energy", "MEM▲", *hints, without=hidden)
        await user.type("s", "x")
        assert "Sort by" not in await user.sees("torchrun")
        await user.type("at")
        await user.sees("Filter processes")
        await user.type("escape", "t")
        await user.sees("Sort by")
