"""Runs ssh or srun, and connects a client to its standard streams."""

import asyncio
import logging
import os
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, suppress

from gputop.base.suppress import log_errors
from gputop.base.timeouts import wait_for
from gputop.errors.failure import Failure, GputopError
from gputop.fleet.remote_client import RemoteClient, validate_reply
from gputop.fleet.routes import HostRoute
from gputop.service import protocol

logger = logging.getLogger(__name__)

CONNECT_TIMEOUT_S = 20.0
_MAX_STDERR_BYTES = 4096
_MAX_BANNER_BYTES = 64 << 10
_EXIT_TIMEOUT_S = 2.0


class _TimestampedReader(asyncio.StreamReader):
    received_at = 0.0  # a large message on a slow line is a sign of life before it is whole

    def feed_data(self, data: bytes) -> None:  # type: ignore[override]
        self.received_at = time.monotonic()
        super().feed_data(data)


class Transport:
    """One ssh or srun process, which is started at once. Raises GputopError if it cannot be."""

    def __init__(self, route: HostRoute, remote_program: str | None, interval_s: float) -> None:
        self._route = route
        self._stderr_tail = b""
        self._reader = _TimestampedReader(_MAX_BANNER_BYTES)
        self._writer: asyncio.StreamWriter | None = None
        self._client: RemoteClient | None = None
        command = route.command(remote_program, interval_s)
        try:
            self._socket, child_end = socket.socketpair()
            with child_end, ExitStack() as on_failure:
                on_failure.enter_context(self._socket)
                # With no terminal, nothing can ask for a password across the screen.
                self._process = subprocess.Popen(
                    command,
                    stdin=child_end.fileno(),
                    stdout=child_end.fileno(),
                    stderr=subprocess.PIPE,
                    env=route.environment(),
                    start_new_session=True,
                )
                on_failure.pop_all()
        except OSError as error:
            cause = error.strerror or error
            raise GputopError("program_missing", program=command[0], cause=cause) from None
        assert self._process.stderr
        self._stderr = self._process.stderr
        self._loop = asyncio.get_running_loop()
        os.set_blocking(self._stderr.fileno(), False)
        self._loop.add_reader(self._stderr, self._read_stderr)

    async def __aenter__(self) -> "Transport":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def silent_s(self) -> float:
        return time.monotonic() - self._reader.received_at

    def _read_stderr(self) -> None:
        with suppress(BlockingIOError):
            if not (data := os.read(self._stderr.fileno(), 1 << 16)):
                self._loop.remove_reader(self._stderr)
            self._stderr_tail = (self._stderr_tail + data)[-_MAX_STDERR_BYTES:]

    async def _wait_for_exit(self, timeout_s: float) -> int | None:
        deadline = time.monotonic() + timeout_s
        while self._process.poll() is None and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        return self._process.returncode

    async def _explain_exit(self, timeout_s: float) -> Failure:
        status = await self._wait_for_exit(timeout_s)
        self._read_stderr()
        return self._route.explain_failure(status, self._stderr_tail.decode(errors="replace"))

    async def _read_greeting(self) -> protocol.Reply:
        await self._reader.readuntil(protocol.STDIO_MAGIC)  # past what login scripts print
        return validate_reply(await protocol.read_reply(self._reader))

    async def open(self) -> RemoteClient:
        """Wait for the collector's greeting, and return its client. Raises GputopError."""
        host = self._route.host
        streams = asyncio.StreamReaderProtocol(self._reader)
        transport, _ = await self._loop.create_unix_connection(lambda: streams, sock=self._socket)
        self._writer = asyncio.StreamWriter(transport, streams, self._reader, self._loop)
        try:
            hello = await wait_for(self._read_greeting(), CONNECT_TIMEOUT_S)
        except asyncio.TimeoutError:
            raise GputopError(await self._explain_exit(0)) from None
        except (EOFError, OSError):
            raise GputopError(await self._explain_exit(_EXIT_TIMEOUT_S)) from None
        except (asyncio.LimitOverrunError, ValueError) as error:
            logger.debug("Cannot read the greeting of %s: %s", host, error)
            hello = None
        if not isinstance(hello, protocol.Hello):
            raise GputopError("host_garbled", host=host, cause="it gave no greeting")
        protocol.check_hello(hello, host)
        self._client = RemoteClient(self._reader, self._writer, hello, self._route)
        return self._client

    def _signal(self, number: int) -> None:
        if self._process.poll() is None:  # the group holds a jump host's ssh too
            with log_errors(logger, "signal ssh or srun", OSError):
                os.killpg(self._process.pid, number)

    async def close(self) -> None:
        """Close the command's input, and signal it if it does not exit."""
        if self._client:
            self._client.close()
        if self._writer:
            self._writer.transport.abort()
        else:
            self._socket.close()
        try:
            await self._wait_for_exit(_EXIT_TIMEOUT_S if self._route.waits_for_exit else 0)
            self._signal(signal.SIGTERM)
            await self._wait_for_exit(_EXIT_TIMEOUT_S)
        finally:
            self._signal(signal.SIGKILL)
            self._loop.remove_reader(self._stderr)
            self._stderr.close()
