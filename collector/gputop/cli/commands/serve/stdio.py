"""`gputop serve --stdio`: a collector at the far end of ssh or srun."""

import argparse
import asyncio
import os
import select
import signal
from contextlib import AsyncExitStack, suppress
from functools import partial

from gputop import __version__
from gputop.cli.config import resolve_config, sampling_from_config
from gputop.cli.output import report_failure
from gputop.errors.failure import make_failure
from gputop.linux.blocking import run_in_daemon_thread
from gputop.service import protocol
from gputop.service.client.connection import open_connection

_CHUNK_BYTES = 1 << 18


# The streams may be pipes, sockets or a terminal, and are shared, so they are left blocking.
def _read_stdin() -> bytes:
    select.select([0], [], [])
    return os.read(0, _CHUNK_BYTES)


def _write_all(output: int, content: bytes) -> None:
    rest = memoryview(content)
    while rest:
        select.select([], [output], [])
        rest = rest[os.write(output, rest) :]


async def _relay_stdin(writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while piece := await run_in_daemon_thread(_read_stdin):
            writer.write(piece)
            await writer.drain()


async def _relay_stdout(reader: asyncio.StreamReader, output: int, piece: bytes) -> None:
    with suppress(OSError):
        while piece:
            await run_in_daemon_thread(partial(_write_all, output, piece))
            piece = await reader.read(_CHUNK_BYTES)


async def _relay(options: argparse.Namespace, output: int) -> None:
    config, stop = resolve_config(options), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncExitStack() as stack:
        (reader, writer, features), _ = await open_connection(
            stack,
            options.socket,
            config.interval,
            sampling_from_config(config),
            own=bool(options.dcgm),
        )
        stack.callback(writer.close)
        hello = protocol.Hello(protocol.PROTOCOL_VERSION, __version__, features, os.geteuid())
        opening = protocol.STDIO_MAGIC + protocol.encode_frame(hello)
        ends = _relay_stdin(writer), _relay_stdout(reader, output, opening), stop.wait()
        await asyncio.wait(list(map(asyncio.ensure_future, ends)), return_when="FIRST_COMPLETED")


def run(options: argparse.Namespace) -> int:
    if os.isatty(0):
        cause = "--stdio is for a program to speak to. From another host: gputop --host NAME"
        report_failure(
            make_failure("wrong_usage", cause=cause, command="gputop serve"), options.json
        )
        return 2
    output = os.dup(1)
    os.dup2(2, 1)  # so that nothing which a library prints gets among the messages
    asyncio.run(_relay(options, output))
    return 0
