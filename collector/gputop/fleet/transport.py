"""One run of ssh or srun, and the client that speaks through its standard streams."""

import asyncio
import os
import signal
import socket
import subprocess
import time
from contextlib import suppress

from gputop.errors.failure import Failure, GputopError
from gputop.fleet.remote_client import RemoteClient, validate_reply
from gputop.fleet.routes import Route
from gputop.service import protocol

CONNECT_TIMEOUT_S = 20.0
_MAX_STDERR_BYTES = 4096
_MAX_BANNER_BYTES = 64 << 10
_EXIT_TIMEOUT_S = 2.0


class _TimestampedReader(asyncio.StreamReader):
    heard_at = 0.0  # a large message on a slow line is a sign of life before it is whole

    def feed_data(self, data: bytes) -> None:  # type: ignore[override]
        self.heard_at = time.monotonic()
        super().feed_data(data)


class Transport:
    def __init__(self, route: Route, remote: str | None, interval_s: float) -> None:
        self._route, self._complaints = route, b""
        self._reader = _TimestampedReader(_MAX_BANNER_BYTES)
        self._writer: asyncio.StreamWriter | None = None
        self._client: RemoteClient | None = None
        command = route.command(remote, interval_s)
        try:
            self._socket, theirs = socket.socketpair()
            with theirs:
                # With no terminal, nothing can ask for a password across the screen.
                self._process = subprocess.Popen(
                    command,
                    stdin=theirs.fileno(),
                    stdout=theirs.fileno(),
                    stderr=subprocess.PIPE,
                    env=route.environment(),
                    start_new_session=True,
                )
        except OSError as error:
            cause = error.strerror or error
            raise GputopError("program_missing", program=command[0], cause=cause) from None
        assert self._process.stderr
        self._stderr, self._loop = self._process.stderr, asyncio.get_running_loop()
        os.set_blocking(self._stderr.fileno(), False)
        self._loop.add_reader(self._stderr, self._listen)

    async def __aenter__(self) -> "Transport":
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def silent_s(self) -> float:
        return time.monotonic() - self._reader.heard_at

    def _listen(self) -> None:
        with suppress(BlockingIOError):
            if not (words := os.read(self._stderr.fileno(), 1 << 16)):
                self._loop.remove_reader(self._stderr)
            self._complaints = (self._complaints + words)[-_MAX_STDERR_BYTES:]

    async def _status(self, patience_s: float) -> int | None:
        deadline = time.monotonic() + patience_s
        while self._process.poll() is None and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        return self._process.returncode

    async def _explained(self, patience_s: float) -> Failure:
        status = await self._status(patience_s)
        self._listen()
        return self._route.explain_failure(status, self._complaints.decode(errors="replace"))

    async def _greeting(self) -> protocol.Reply:
        await self._reader.readuntil(protocol.STDIO_MAGIC)  # past what login scripts print
        return validate_reply(await protocol.read_reply(self._reader))

    async def open(self) -> RemoteClient:
        """Raises GputopError."""
        host, streams = self._route.host, asyncio.StreamReaderProtocol(self._reader)
        transport, _ = await self._loop.create_unix_connection(lambda: streams, sock=self._socket)
        self._writer = asyncio.StreamWriter(transport, streams, self._reader, self._loop)
        try:
            hello = await asyncio.wait_for(self._greeting(), CONNECT_TIMEOUT_S)
        except asyncio.TimeoutError:
            raise GputopError(await self._explained(0)) from None
        except (EOFError, OSError):
            raise GputopError(await self._explained(_EXIT_TIMEOUT_S)) from None
        except (asyncio.LimitOverrunError, ValueError):
            hello = None
        if not isinstance(hello, protocol.Hello):
            raise GputopError("host_garbled", host=host, cause="it gave no greeting")
        if hello.protocol != protocol.PROTOCOL_VERSION:
            cause = f"it speaks protocol {hello.protocol}, not {protocol.PROTOCOL_VERSION}"
            raise GputopError("host_outdated", host=host, cause=cause)
        self._client = RemoteClient(self._reader, self._writer, hello, host, self._route.job)
        return self._client

    def give_up(self, cause: str) -> None:
        if self._client:
            self._client.fail(self._client.lost_failure(cause))

    def _signal(self, number: int) -> None:
        if self._process.poll() is None:  # the group holds a jump host's ssh too
            with suppress(OSError):
                os.killpg(self._process.pid, number)

    async def close(self) -> None:
        """A step is left time to end at the end of its input, or its signal would be the job's
        derived exit code."""
        if self._client:
            self._client.close()
        if self._writer:
            self._writer.transport.abort()
        else:
            self._socket.close()
        try:
            await self._status(_EXIT_TIMEOUT_S if self._route.job else 0)
            self._signal(signal.SIGTERM)
            await self._status(_EXIT_TIMEOUT_S)
        finally:
            self._signal(signal.SIGKILL)
            self._loop.remove_reader(self._stderr)
            self._stderr.close()
