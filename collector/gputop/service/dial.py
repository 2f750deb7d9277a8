"""Finds a collector on this host, or starts one, and exchanges greetings with it."""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec.structs import replace

from gputop.model.failure import Failure, GputopError
from gputop.model.sampling import Sampling
from gputop.model.text import safe_text
from gputop.service import protocol
from gputop.service.address import trusted, usual_sockets

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Greeted = tuple[asyncio.StreamReader, asyncio.StreamWriter, tuple[str, ...]]  # and its features
Warn = Callable[[Failure], None]

_HELLO_PATIENCE_S = 3.0
_WORTH_TELLING = ("protocol_mismatch", "too_many")


async def _greet(streams: Streams, where: object) -> Greeted:
    reader, writer = streams
    try:
        if not trusted(writer):
            raise GputopError("untrusted_socket", path=where)
        try:
            hello = await asyncio.wait_for(protocol.read_reply(reader), _HELLO_PATIENCE_S)
        except (asyncio.TimeoutError, EOFError, OSError, ValueError):
            hello = None
        if isinstance(hello, protocol.Refused):
            raise GputopError(hello.error)
        if not isinstance(hello, protocol.Hello):
            raise GputopError("no_collector", path=where, cause="it sent no greeting")
        if hello.protocol != protocol.PROTOCOL:
            raise GputopError("protocol_mismatch", theirs=hello.protocol, ours=protocol.PROTOCOL)
    except BaseException:
        writer.close()
        raise
    return reader, writer, hello.features


async def _dial(path: Path) -> Greeted:
    try:
        streams = await asyncio.open_unix_connection(path)
    except OSError as error:
        raise GputopError("no_collector", path=path, cause=error.strerror or error) from None
    return await _greet(streams, path)


async def _dial_usual(warn: Warn | None) -> tuple[Greeted | None, Path | None]:
    for path in usual_sockets():
        try:
            return await _dial(path), path
        except GputopError as error:
            # Absent, stale or somebody else's: our own collector serves as well.
            if warn and error.failure.code in _WORTH_TELLING:
                message = f"{error.failure.message} {safe_text(str(path))} was passed over."
                warn(replace(error.failure, message=message))
    return None, None


async def _start_own(
    stack: AsyncExitStack, interval_s: float, demo: bool, sampling: Sampling
) -> Greeted:
    # A client of a running collector has no need to load NVML or psutil.
    from gputop.service.collector import sampling_collector

    if demo:
        from gputop.service.demo import demo_collector

        collector = demo_collector(interval_s)
    else:
        collector = sampling_collector(interval_s, sampling)
    stack.push_async_callback(collector.close)
    return await _greet(await collector.connect(), "this process")


async def reach(
    stack: AsyncExitStack,
    socket: Path | None,
    interval_s: float,
    sampling: Sampling,
    *,
    demo: bool = False,
    own: bool = False,
    warn: Warn | None = None,
) -> tuple[Greeted, Path | None]:
    """With the collector's address, or None for one that was started here and is on the stack."""
    streams, address = None, None
    if not (demo or own):
        streams, address = (await _dial(socket), socket) if socket else await _dial_usual(warn)
    return streams or await _start_own(stack, interval_s, demo, sampling), address
