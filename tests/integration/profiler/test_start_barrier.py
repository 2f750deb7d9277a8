"""A capture that gets ready, and then waits for the time that other hosts share."""

import asyncio
import time

import pytest

from gputop.model.capture import CaptureStage, CaptureTarget
from gputop.service.client import connect
from tests.fakes.machine import wait_for
from tests.support.containers import USER, as_user
from tests.support.other_users import client_of

BRIEF = 50_000_000


async def test_a_job_that_waits_is_let_go_when_the_client_leaves(machine):
    machine.serve()
    job, stages = machine.running(), asyncio.Queue()
    async with connect(machine.socket) as client:
        capture = asyncio.create_task(
            client.capture(
                [CaptureTarget(job.pid)],
                BRIEF,
                lambda _, stage: stages.put_nowait(stage),
                go=asyncio.Event().wait,
            )
        )
        while await stages.get() != CaptureStage.READY:
            pass
        assert job.order("subscribed")
    assert (await capture)[job.pid].code == "collector_lost"
    wait_for(lambda: not job.order("subscribed"))
    job.finish()


@pytest.mark.parametrize("uid", [0, USER])
async def test_the_window_opens_at_the_time_given(open_machine, uid):
    open_machine.serve()
    job = open_machine.job(prefix=as_user(uid) if uid else ())
    job.order("train")
    ready, times = asyncio.Event(), []

    async def go():
        await ready.wait()
        times.append(time.time_ns() + 300_000_000)
        return times[0]

    async with client_of(open_machine, uid) as client:
        outcomes = await client.capture(
            [CaptureTarget(job.pid)],
            BRIEF,
            lambda _, stage: stage == CaptureStage.READY and ready.set(),
            go=go,
        )
    # Not before it, and not by the timeout of 30 s.
    assert -2e6 < outcomes[job.pid].info.start_ns - times[0] < 20e9
    job.finish()
