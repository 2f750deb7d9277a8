"""`gputop serve --stdio`: relays a collector's socket at the far end of ssh or srun."""

import asyncio
import logging
import os
import select
from contextlib import AsyncExitStack
from functools import partial

from gputop.base.suppress import log_errors
from gputop.cli.commands.serve import Options
from gputop.cli.options.config import resolve_config, sampling_options
from gputop.cli.output.console import report_failure
from gputop.cli.signals import handle_exit_signals
from gputop.errors.failure import make_failure
from gputop.linux.blocking import run_in_daemon_thread
from gputop.service import protocol
from gputop.service.client.connection import open_streams

logger = logging.getLogger(__name__)

_CHUNK_BYTES = 1 << 18


# The streams may be pipes, sockets or a terminal, and are shared, so they are left blocking.
def _read_stdin() -> bytes:
    select.select([0], [], [])
    return os.read(0, _CHUNK_BYTES)


def _write_all(fd: int, content: bytes) -> None:
    rest = memoryview(content)
    while rest:
        select.select([], [fd], [])
        rest = rest[os.write(fd, rest) :]


async def _relay_stdin(writer: asyncio.StreamWriter) -> None:
    with log_errors(logger, "relay stdin", OSError):
        while chunk := await run_in_daemon_thread(_read_stdin):
            writer.write(chunk)
            await writer.drain()


async def _relay_stdout(reader: asyncio.StreamReader, fd: int, chunk: bytes) -> None:
    """Write `chunk`, and then all that the collector sends."""
    with log_errors(logger, "relay stdout", OSError):
        while chunk:
            await run_in_daemon_thread(partial(_write_all, fd, chunk))
            chunk = await reader.read(_CHUNK_BYTES)


async def _relay(options: Options, stdout_fd: int) -> None:
    config = resolve_config(options)
    stop = asyncio.Event()
    handle_exit_signals(lambda _: stop.set())
    async with AsyncExitStack() as stack:
        reader, writer, _ = await open_streams(
            stack, options.socket, config.interval, sampling_options(config), own=bool(options.dcgm)
        )
        stack.callback(writer.close)
        hello = protocol.make_hello(uid=os.geteuid())
        greeting = protocol.STDIO_MAGIC + protocol.encode_frame(hello)
        ends = _relay_stdin(writer), _relay_stdout(reader, stdout_fd, greeting), stop.wait()
        await asyncio.wait(list(map(asyncio.ensure_future, ends)), return_when="FIRST_COMPLETED")


def serve(options: Options) -> int:
    if os.isatty(0):
        cause = "--stdio is for a program to speak to. From another host: gputop --host NAME"
        failure = make_failure("wrong_usage", cause=cause, command="gputop serve")
        report_failure(failure, options.json)
        return 2
    stdout_fd = os.dup(1)
    os.dup2(2, 1)  # so that nothing which a library prints gets among the messages
    asyncio.run(_relay(options, stdout_fd))
    return 0
