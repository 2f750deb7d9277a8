import asyncio

import pytest

from gputop.base.timeouts import wait_for


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("fails", [False, True])
async def test_a_cancel_that_comes_with_the_result_is_not_lost(fails, turns):
    result = asyncio.get_running_loop().create_future()
    waiting = asyncio.create_task(wait_for(result, 60))
    await asyncio.sleep(0.01)
    result.set_exception(EOFError()) if fails else result.set_result(1)
    for _ in range(turns):
        await asyncio.sleep(0)
    was_waiting = waiting.cancel()
    await asyncio.gather(waiting, return_exceptions=True)
    assert waiting.cancelled() == was_waiting


async def test_it_gives_the_result_or_times_out():
    assert await wait_for(asyncio.sleep(0, "done"), 60) == "done"
    with pytest.raises(asyncio.TimeoutError):
        await wait_for(asyncio.Event().wait(), 0.01)
