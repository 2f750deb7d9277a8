from tests.fakes.host import recorded
from tests.integration.tui.driver import open_app
from tests.support.paths import DATA


async def test_a_replay_pauses_seeks_and_changes_speed(tmp_path):
    (tmp_path / "log").write_bytes(recorded(2, 2, 301) + b'{"schema": 1, "ti')
    async with open_app(replay=tmp_path / "log", speed=0.125) as user:
        await user.sees("Skipped 1 line", "RECORDING")
        await user.type("space", "shift+left")  # back to the start, however far it has played
        await user.sees("Paused", " 0:00 ")
        await user.type("shift+right", "shift+right")
        await user.sees("Paused", " 1:00 ")
        await user.type("left")
        await user.sees(" 0:50 ")
        await user.type("K")
        await user.sees("this is a recording")
        await user.type(*["right_curly_bracket"] * 13, "space")
        await user.sees("Ended", "1024×")


async def test_the_power_cap_is_named_only_where_it_fits():
    async with open_app(replay=DATA / "snapshots.jsonl.gz", speed=0.125, size=(120, 24)) as user:
        await user.sees(" power cap")
        await user.pilot.resize_terminal(80, 24)
        await user.sees("history", without=["power …"])
