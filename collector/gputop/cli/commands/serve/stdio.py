"""`gputop serve --stdio`: a collector at the far end of ssh or srun."""

import argparse
import asyncio
import os
import select
import signal
from contextlib import AsyncExitStack, suppress
from functools import partial

from gputop import __version__
from gputop.cli.config import configured, sampling_of
from gputop.cli.output import report_failure
from gputop.errors.failure import failure
from gputop.linux.blocking import on_daemon_thread
from gputop.service import protocol
from gputop.service.client.connection import reach

_PIECE = 1 << 18


# The streams may be pipes, sockets or a terminal, and are shared, so they are left blocking.
def _read() -> bytes:
    select.select([0], [], [])
    return os.read(0, _PIECE)


def _write(output: int, content: bytes) -> None:
    rest = memoryview(content)
    while rest:
        select.select([], [output], [])
        rest = rest[os.write(output, rest) :]


async def _pass_in(writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while piece := await on_daemon_thread(_read):
            writer.write(piece)
            await writer.drain()


async def _pass_out(reader: asyncio.StreamReader, output: int, piece: bytes) -> None:
    with suppress(OSError):
        while piece:
            await on_daemon_thread(partial(_write, output, piece))
            piece = await reader.read(_PIECE)


async def _relay(options: argparse.Namespace, output: int) -> None:
    config, stop = configured(options), asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
    async with AsyncExitStack() as stack:
        (reader, writer, features), _ = await reach(
            stack, options.socket, config.interval, sampling_of(config), own=bool(options.dcgm)
        )
        stack.callback(writer.close)
        hello = protocol.Hello(protocol.PROTOCOL, __version__, features, os.geteuid())
        opening = protocol.STDIO_MARK + protocol.frame(hello)
        ends = _pass_in(writer), _pass_out(reader, output, opening), stop.wait()
        await asyncio.wait(list(map(asyncio.ensure_future, ends)), return_when="FIRST_COMPLETED")


def run(options: argparse.Namespace) -> int:
    if os.isatty(0):
        cause = "--stdio is for a program to speak to. From another host: gputop --host NAME"
        report_failure(failure("wrong_usage", cause=cause, command="gputop serve"), options.json)
        return 2
    output = os.dup(1)
    os.dup2(2, 1)  # so that nothing which a library prints gets among the messages
    asyncio.run(_relay(options, output))
    return 0
