"""Finds a collector on this host, or starts one, and exchanges greetings with it."""

import asyncio
import logging
import math
import socket
from collections.abc import Callable
from contextlib import AsyncExitStack
from pathlib import Path

from msgspec.structs import replace

from gputop.base.suppress import log_errors
from gputop.base.text import safe_text
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.linux.sockets import read_peer_credentials
from gputop.model.sampling import SamplingOptions
from gputop.service import protocol
from gputop.service.address import default_socket_paths, is_trusted_connection
from gputop.service.client import watchdog

logger = logging.getLogger(__name__)

Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
WarningCallback = Callable[[Failure], None]

_HELLO_TIMEOUT_S = 3.0
_WARNING_CODES = ("protocol_mismatch", "too_many", "collector_silent")
_PID_PLACEHOLDER = "PID"


def collector_pid(writer: asyncio.StreamWriter) -> int | str:
    """Return the collector's pid, for a message. One in another container has none here."""
    return read_peer_credentials(writer.get_extra_info("socket")).pid or _PID_PLACEHOLDER


def _no_response_error(pid: int | str) -> GputopError:
    failure = make_failure("collector_silent", time="", pid=pid)
    return GputopError(replace(failure, message="The running collector does not answer."))


async def _read_hello(streams: Streams) -> protocol.Reply | None:
    reader, writer = streams
    reading = asyncio.create_task(protocol.read_reply(reader))
    try:
        # Counted in ticks, so that time which we spend suspended is not held against it.
        for _ in range(math.ceil(_HELLO_TIMEOUT_S / watchdog.TICK_S)):
            await asyncio.wait([reading], timeout=watchdog.TICK_S)
            if reading.done():
                break
        else:
            raise _no_response_error(collector_pid(writer))
    finally:
        reading.cancel()
    with log_errors(logger, "read the collector's greeting", EOFError, OSError, ValueError):
        return reading.result()
    return None


async def _handshake(streams: Streams, address: object) -> Streams:
    """Check who the collector is and what it speaks. Raises GputopError, and then closes."""
    _, writer = streams
    try:
        if not is_trusted_connection(writer):
            raise GputopError("untrusted_socket", path=address)
        match await _read_hello(streams):
            case protocol.Hello() as hello:
                protocol.check_hello(hello)
            case protocol.Refused(failure):
                raise GputopError(failure)
            case _:
                raise GputopError("no_collector", path=address, cause="it sent no greeting")
    except BaseException:
        writer.close()
        raise
    return streams


async def _connect_socket(path: Path) -> Streams:
    # Not asyncio's connect, which reports success when the collector's queue of them is full.
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK) as attempt:
            attempt.connect(str(path))
            connection = attempt.dup()
    except BlockingIOError:
        raise _no_response_error(_PID_PLACEHOLDER) from None
    except OSError as error:
        raise GputopError("no_collector", path=path, cause=error.strerror or error) from None
    return await _handshake(await asyncio.open_unix_connection(sock=connection), path)


async def _start_in_process(
    stack: AsyncExitStack, interval_s: float, demo: bool, sampling: SamplingOptions
) -> Streams:
    # A client of a running collector has no need to load NVML.
    from gputop.history.store.location import history_path
    from gputop.service.server.collector import Collector
    from gputop.service.server.past import StoredPast
    from gputop.sources.local import LiveSource

    if demo:
        from gputop.service.server.demo import start_demo_collector

        collector = start_demo_collector(interval_s)
    else:
        source, past = LiveSource(sampling), StoredPast(history_path())
        collector = Collector(interval_s, source, keep_history=sampling.history, past=past)
    stack.push_async_callback(collector.close)
    return await _handshake(await collector.connect(), "this process")


async def open_streams(
    stack: AsyncExitStack,
    socket_path: Path | None,
    interval_s: float,
    sampling: SamplingOptions,
    *,
    demo: bool = False,
    own: bool = False,
    warn: WarningCallback | None = None,
) -> tuple[asyncio.StreamReader, asyncio.StreamWriter, Path | None]:
    """Connect as `connect` does, and return the streams and the collector's address.

    A collector that was started here has no address, and is closed with the stack.
    """
    if not (demo or own):
        if socket_path:
            return *await _connect_socket(socket_path), socket_path
        for path in default_socket_paths():
            try:
                return *await _connect_socket(path), path
            except GputopError as error:
                # Absent, stale or somebody else's: our own collector serves as well.
                logger.debug("Cannot use the collector at %s: %s", path, error)
                if warn and error.failure.code in _WARNING_CODES:
                    message = f"{error.failure.message} {safe_text(str(path))} was passed over."
                    warn(replace(error.failure, message=message))
    return *await _start_in_process(stack, interval_s, demo, sampling), None
