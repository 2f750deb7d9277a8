"""The key C and the counters tab."""

from gputop_tui.keymap import Keymap
from tests.integration.cli.test_counters import TRAIN


async def test_the_key_states_the_hold_each_time_and_opens_the_tab(machine, watching):
    job = machine.running()
    async with watching(job) as user:
        await user.sees("./job")
        await user.press("C")
        assert "at most 2 s" in await user.sees("then read counters?")
        await user.press("f")
        screen = await user.sees("job held for")
        assert "compute" in screen
        assert user.view.report.counter_summary.metrics == ["flops"]
        await user.press("z")
        await user.sees("FP32 64 TFLOP/s")
        await user.press("C")
        await user.sees("then read counters?")
        await user.press("n")
    job.finish()


async def test_a_saved_capture_opens_on_its_counters_in_ascii_too(open_app):
    async with open_app(size=(80, 24), files=(TRAIN,), ascii_only=True) as user:
        await user.sees("launches measured")
        await user.type("5", "z", *["down"] * 14)
        screen = await user.sees("DRAM 3.35 TB/s")
        assert "??" not in screen


def test_a_config_that_already_uses_the_key_keeps_it():
    keymap = Keymap({"capture": "C"})
    assert (keymap.default_key("C"), keymap.default_key("c")) == ("c", "")
