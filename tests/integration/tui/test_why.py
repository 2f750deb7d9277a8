"""Ranks in the process list, the alert on a hung job, and `w`."""

import os
import re
import signal

from msgspec.structs import replace

from gputop.model.config import Config
from gputop.model.gpu import Gpu
from gputop.model.snapshot import Process, Snapshot
from gputop.service.exporter.gputop_names import gputop_series
from gputop.service.exporter.xids import XidCounter
from gputop.sources.health.tracker import HealthTracker
from gputop_tui.keyboard.keymap import Keymap


def after_a_minute_of_spinning():
    """Ranks 0 and 1 are on GPUs 2 and 0, around another job whose memory grows."""
    tracker = HealthTracker(600)
    spins = Gpu(0, utilization_pct=100, memory_busy_pct=0, power_w=90, power_limit_w=400)
    rank = Process(71, 0, "ana", "python train.py", 1 << 30, 100, start_ticks=1, rank=1)
    rank = replace(rank, world_size=2, rank_group="g")
    for now in range(70):
        held = (10_000 + 100 * now) << 20
        leaks = Gpu(1, utilization_pct=90, memory_used_bytes=held, memory_total_bytes=80 << 30)
        leaker = Process(90, 1, "ben", "python leak.py", held, 90, start_ticks=1)
        rows = rank, leaker, replace(rank, pid=70, gpu=2, rank=0)
        gpus = spins, leaks, replace(spins, index=2)
        last = tracker.annotate(Snapshot(time=1e9 + now, host="node1", gpus=gpus, processes=rows))
    return last


async def test_ranks_are_grouped_and_a_hang_and_a_leak_show(open_fake_host):
    snapshot = after_a_minute_of_spinning()
    config = Config(panes=("gpus", "processes"))
    async with open_fake_host(1, 1, seconds=1, config=config, size=(80, 24)) as user:
        user.host.take = lambda: snapshot
        screen = await user.sees("! a job looks hung", "RANK", "[full in about 11 min]")
        rows = re.findall(
            r"^[ ▸]+(\d\d)  \w+ +\d +(\S+) .*?([┌└] )?python.*?(\[.*\])", screen, re.M
        )
        assert rows[:2] == [
            ("70", "0/2", "┌ ", "[looks hung]"),
            ("71", "1/2", "└ ", "[looks hung]"),
        ]
        await user.type("slash", *"rank", "colon", "1", "enter")
        await user.sees("1/2", without=["0/2"])
    series = gputop_series(snapshot, XidCounter())
    alerts = {(s[1]["gpu"], s[1]["kind"]) for s in series if s[0].name == "gputop_gpu_alert"}
    assert alerts == {(0, "hung"), (1, "memory_growing"), (2, "hung")}


async def test_w_gives_the_verdict_and_asks_again(machine, open_monitor):
    job = machine.job()
    async with open_monitor(job) as user:
        await user.type("w")
        await user.sees(f"Why: process {job.pid}", "HEALTHY", f"gputop capture {job.pid}")
        job.process.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, job.pid, os.WSTOPPED)
        await user.type("w")
        await user.sees("HUNG", "stopped by a signal", f"kill -CONT {job.pid}")
        await user.type("escape")
        await user.sees("Processes", without=["Why:"])


def test_a_config_that_gives_w_to_another_action_still_holds():
    assert Keymap({"up": "w"}).default_key("w") == "k"
