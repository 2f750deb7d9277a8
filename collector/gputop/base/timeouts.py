"""Waits with a timeout, in a way that can always be cancelled."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

T = TypeVar("T")


async def wait_for(awaitable: Awaitable[T], timeout_s: float | None) -> T:
    """Return the result, or raise asyncio.TimeoutError.

    Before Python 3.12, asyncio.wait_for loses a cancel that comes together with the result.
    """
    task = asyncio.ensure_future(asyncio.wait_for(awaitable, timeout_s))
    try:
        return await asyncio.shield(task)
    finally:
        task.cancel()
