"""The capture key on a job that polls for Kineto's requests."""

from gputop.model.capture import Recipe
from tests.fakes.machine import wait_for
from tests.support.kineto_jobs import events_in, heard, on_a_gpu, stand_in


async def test_c_traces_it_through_pytorch_and_shows_each_stage(machine, watching):
    job = heard(stand_in(machine))
    job.order("profile")
    async with watching(job, recipe=Recipe(shapes=True), size=(80, 24)) as user:
        await user.sees("[Kineto]")
        await user.type("c")
        question = await user.sees("through PyTorch?")
        assert all(words in question for words in ("A job that exits", "by 80%"))
        assert "Before PyTorch 2.14" not in question
        await user.type("y")
        await user.sees("own profiler to end")
        job.order("unprofile")
        await user.sees("Warming up")
        screen = await user.sees("stream 7")
        assert screen.index("tid 1 ops") < screen.index("stream 7")
        wait_for(lambda: user.app.saved)
        (operator,) = events_in(user.app.saved[0], "cpu_op")
        assert operator["args"]["config"]["PROFILE_REPORT_INPUT_SHAPES"] == "true"


async def test_c_takes_the_agent_to_an_old_pytorch(machine, watching):
    job = on_a_gpu(machine, "2.11.0")
    async with watching(job, size=(80, 24)) as user:
        await user.sees("[Kineto]")
        await user.type("c")
        await user.sees("Attach to process")
        await user.type("y")
        await user.sees("stream 7")
    assert job.order("configs") == 0
