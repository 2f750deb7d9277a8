"""Finds a collector on this host, or starts one, and exchanges greetings with it."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from pathlib import Path

from msgspec.structs import replace

from gputop.base.text import safe_text
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.linux.sockets import read_peer_credentials
from gputop.model.sampling import SamplingOptions
from gputop.service import protocol
from gputop.service.address import default_socket_paths, is_trusted_connection
from gputop.service.client.watchdog import wait_excluding_suspend

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
OpenConnection = tuple[
    asyncio.StreamReader, asyncio.StreamWriter, tuple[str, ...]
]  # and its features
WarningCallback = Callable[[Failure], None]

_HELLO_TIMEOUT_S = 3.0
_WARNING_CODES = ("protocol_mismatch", "too_many", "collector_silent")
_PID_PLACEHOLDER = "PID"


def collector_pid(writer: asyncio.StreamWriter) -> int | str:
    """The collector's pid, for a message. One in another container has none here."""
    return read_peer_credentials(writer.get_extra_info("socket")).pid or _PID_PLACEHOLDER


def _no_response_error(pid: int | str) -> GputopError:
    error = make_failure("collector_silent", time="", pid=pid)
    return GputopError(replace(error, message="The running collector does not answer."))


async def _read_hello(streams: Streams) -> protocol.Reply | None:
    reader, writer = streams
    reading = asyncio.create_task(protocol.read_reply(reader))
    try:
        if not await wait_excluding_suspend(reading, _HELLO_TIMEOUT_S):
            raise _no_response_error(collector_pid(writer))
    finally:
        reading.cancel()
    with suppress(EOFError, OSError, ValueError):
        return reading.result()
    return None


async def _handshake(streams: Streams, where: object) -> OpenConnection:
    reader, writer = streams
    try:
        if not is_trusted_connection(writer):
            raise GputopError("untrusted_socket", path=where)
        hello = await _read_hello(streams)
        if isinstance(hello, protocol.Refused):
            raise GputopError(hello.error)
        if not isinstance(hello, protocol.Hello):
            raise GputopError("no_collector", path=where, cause="it sent no greeting")
        if hello.protocol != protocol.PROTOCOL_VERSION:
            raise GputopError(
                "protocol_mismatch", theirs=hello.protocol, ours=protocol.PROTOCOL_VERSION
            )
    except BaseException:
        writer.close()
        raise
    return reader, writer, hello.features


async def _connect_socket(path: Path) -> OpenConnection:
    # Not asyncio's connect, which reports success when the collector's queue of them is full.
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as dialled:
            dialled.connect(str(path))
            connection = dialled.dup()
    except BlockingIOError:
        raise _no_response_error(_PID_PLACEHOLDER) from None
    except OSError as error:
        raise GputopError("no_collector", path=path, cause=error.strerror or error) from None
    return await _handshake(await asyncio.open_unix_connection(sock=connection), path)


async def _connect_default(
    warn: WarningCallback | None,
) -> tuple[OpenConnection | None, Path | None]:
    for path in default_socket_paths():
        try:
            return await _connect_socket(path), path
        except GputopError as error:
            # Absent, stale or somebody else's: our own collector serves as well.
            if warn and error.failure.code in _WARNING_CODES:
                message = f"{error.failure.message} {safe_text(str(path))} was passed over."
                warn(replace(error.failure, message=message))
    return None, None


async def _start_in_process(
    stack: AsyncExitStack, interval_s: float, demo: bool, sampling: SamplingOptions
) -> OpenConnection:
    # A client of a running collector has no need to load NVML or psutil.
    from gputop.service.server.collector import start_collector

    if demo:
        from gputop.service.server.demo import start_demo_collector

        collector = start_demo_collector(interval_s)
    else:
        collector = start_collector(interval_s, sampling)
    stack.push_async_callback(collector.close)
    return await _handshake(await collector.connect(), "this process")


async def open_connection(
    stack: AsyncExitStack,
    socket: Path | None,
    interval_s: float,
    sampling: SamplingOptions,
    *,
    demo: bool = False,
    own: bool = False,
    warn: WarningCallback | None = None,
) -> tuple[OpenConnection, Path | None]:
    """With the collector's address, or None for one that was started here and is on the stack."""
    streams, address = None, None
    if not (demo or own):
        streams, address = (
            (await _connect_socket(socket), socket) if socket else await _connect_default(warn)
        )
    return streams or await _start_in_process(stack, interval_s, demo, sampling), address
