"""Finds a collector on this host, or starts one, and exchanges greetings with it."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from gputop.base.text import safe_text
from gputop.errors.failure import Failure, GputopError, failure
from gputop.linux.sockets import peer_of
from gputop.model.sampling import Sampling
from gputop.service import protocol
from gputop.service.address import trusted, usual_sockets
from gputop.service.client.watchdog import wait_awake

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Greeted = tuple[asyncio.StreamReader, asyncio.StreamWriter, tuple[str, ...]]  # and its features
Warn = Callable[[Failure], None]

_HELLO_PATIENCE_S = 3.0
_WORTH_TELLING = ("protocol_mismatch", "too_many", "collector_silent")
_NO_PID = "PID"


def pid_at(writer: asyncio.StreamWriter) -> int | str:
    """The collector's pid, for a message. One in another container has none here."""
    return peer_of(writer.get_extra_info("socket")).pid or _NO_PID


def _not_answering(pid: int | str) -> GputopError:
    error = failure("collector_silent", time="", pid=pid)
    return GputopError(replace(error, message="The running collector does not answer."))


async def _read_greeting(streams: Streams) -> protocol.Reply | None:
    reader, writer = streams
    reading = asyncio.create_task(protocol.read_reply(reader))
    try:
        if not await wait_awake(reading, _HELLO_PATIENCE_S):
            raise _not_answering(pid_at(writer))
    finally:
        reading.cancel()
    with suppress(EOFError, OSError, ValueError):
        return reading.result()
    return None


async def _greet(streams: Streams, where: object) -> Greeted:
    reader, writer = streams
    try:
        if not trusted(writer):
            raise GputopError("untrusted_socket", path=where)
        hello = await _read_greeting(streams)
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
    # Not asyncio's connect, which reports success when the collector's queue of them is full.
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as dialled:
            dialled.connect(str(path))
            connection = dialled.dup()
    except BlockingIOError:
        raise _not_answering(_NO_PID) from None
    except OSError as error:
        raise GputopError("no_collector", path=path, cause=error.strerror or error) from None
    return await _greet(await asyncio.open_unix_connection(sock=connection), path)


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
    from gputop.service.server.collector import sampling_collector

    if demo:
        from gputop.service.server.demo import demo_collector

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
