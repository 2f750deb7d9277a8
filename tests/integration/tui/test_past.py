"""The monitor at a past moment, and live graphs that open with their past."""

import time

from textual import events

from gputop.base.units import format_local_time
from tests.integration.tui.driver import open_app
from tests.support import night


def serve_night(machine):
    start = night.store_night(machine.history, interval_s=120)
    machine.serve()
    return start


async def test_moving_through_the_night_and_back_to_now(machine):
    start = serve_night(machine)

    def clock(second):
        return format_local_time(start + second)

    async with open_app((80, 24), socket=machine.socket, at=start + 3600) as user:
        await user.sees("PAST", "python eval.py", clock(3600), "n next event", without=["Stand-in"])
        await user.type("right")
        await user.sees(clock(3720))
        await user.type("shift+right", "right")  # into the gap, and so over it
        await user.sees(clock(night.GAP[1]))
        await user.type("n")
        await user.sees(clock(night.SLOW_AT), "slowed down")
        await user.type("c")
        await user.sees("this is the past")
        for _ in range(3):  # in a burst
            user.app.post_message(events.Key("n", "n"))
        await user.sees("Probably out of memory", without=["eval.py"])
        await user.type("0")
        await user.sees("Stand-in", without=["PAST", "Xid"])
        await user.type("left")
        await user.sees("PAST", "train.py")
        await user.type("shift+right")
        await user.sees("Stand-in", without=["PAST"])


async def test_a_time_in_a_gap_says_so(machine):
    start = serve_night(machine)
    async with open_app(socket=machine.socket, at=start + night.GAP[0] + 300) as user:
        await user.sees("Nothing was recorded then", format_local_time(start + night.GAP[0]))


async def test_with_no_history_it_says_how_to_keep_one(machine):
    machine.serve("--keep", "0")
    async with open_app(socket=machine.socket, at=time.time() - 60) as user:
        await user.sees("gputop serve --detach")
        await user.type("escape")
        await user.sees("Stand-in", without=["PAST"])


async def test_live_graphs_open_with_the_stored_past(machine):
    serve_night(machine)
    async with open_app(socket=machine.socket) as user:
        await user.sees("Stand-in")
        view = user.app.monitor.history_view
        series = view.track(view.snapshot.gpus[0]).series("utilization_pct", view.now, 3600, 9)
        assert series[:2] == [97, 97] and series[-2] == 58
