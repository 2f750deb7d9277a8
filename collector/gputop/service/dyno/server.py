"""Listens for `dyno`, and decides who is asking."""

import asyncio
import errno
import os
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from gputop import __version__
from gputop.errors.failure import Failure, GputopError, make_failure
from gputop.linux.sockets import is_trusted_uid
from gputop.service.dyno import caller, wire
from gputop.service.dyno.caller import IpNetwork
from gputop.service.dyno.gputrace import GputraceHandler, trace_reply
from gputop.service.server.collector import Collector
from gputop.service.server.users import Quota

DynoReply = dict[str, object]

MAX_PAUSE_S, MAX_USER_PAUSE_S = 86400, 3600
_UNKNOWN_UID = -1
_BACKLOG = 1024
_IO_TIMEOUT_S = 5.0
_NO_IPV6_ERRNOS = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)
_NO_DCGM_WARNING = "gputop is sampling nothing through DCGM, so it holds no counters."


def _error_reply(error: Failure) -> DynoReply:
    return {"status": f"failed: {error.message}"} | trace_reply([], {None: error})


class _DynoServer:
    def __init__(
        self,
        collector: Collector,
        gputrace: GputraceHandler,
        remote: Sequence[IpNetwork],
        log: Callable[[str], None],
    ) -> None:
        self._collector, self._gputrace, self._log = collector, gputrace, log
        self._callers, self._requests = caller.CallerResolver(remote), Quota("requests", 16, 256)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        try:
            names = [writer.get_extra_info(key) for key in ("peername", "sockname")]
            if None in names:
                return
            theirs, ours = map(caller.parse_endpoint, names)
            uid = await self._callers.find_uid(theirs, ours)
            try:
                with self._requests.held(_UNKNOWN_UID if uid is None else uid):
                    reply = await self._exchange(reader, uid, theirs[0])
            except GputopError as error:
                reply = _error_reply(error.failure)
            writer.write(wire.encode(reply))
            await asyncio.wait_for(writer.drain(), _IO_TIMEOUT_S)
        except (OSError, EOFError, asyncio.TimeoutError, asyncio.CancelledError):
            pass  # it costs only its sender
        finally:
            writer.close()

    async def _exchange(
        self, reader: asyncio.StreamReader, uid: int | None, address: caller.IpAddress
    ) -> DynoReply:
        async def body() -> bytes:
            length = wire.parse_length(await reader.readexactly(wire.LENGTH_HEADER.size))
            return await reader.readexactly(length)

        try:
            request = wire.decode(await asyncio.wait_for(body(), _IO_TIMEOUT_S))
        except ValueError as error:
            return _error_reply(make_failure("bad_request", cause=error))
        if isinstance(request, wire.GetVersion):
            return {"version": f"gputop {__version__}"}
        if isinstance(request, wire.GetStatus):
            gpus = (await self._collector.sampler.fresh_snapshot()).gpus
            return {"status": int(not any(gpu.error for gpu in gpus))}
        if uid is None:
            return _error_reply(make_failure("dyno_unknown_caller", address=address))
        if isinstance(request, wire.GputraceRequest):
            return await self._gputrace.answer(request, uid)
        return self._pause(request.duration_s if isinstance(request, wire.PauseDcgm) else 0, uid)

    def _pause(self, seconds: int, uid: int) -> DynoReply:
        longest = MAX_PAUSE_S if is_trusted_uid(uid) else MAX_USER_PAUSE_S
        if os.geteuid() and not is_trusted_uid(uid):
            raise GputopError("bad_request", cause="this collector is another user's")
        if not 0 <= seconds <= longest:
            raise GputopError("bad_request", cause=f"a pause is 0 to {longest} s")
        if not self._collector.pause_dcgm(seconds):
            return {"status": False, "gputop": {"warning": _NO_DCGM_WARNING}}
        self._log(
            f"dyno: uid {uid} {f'paused DCGM for {seconds} s' if seconds else 'resumed DCGM'}"
        )
        return {"status": True}


def _bind(family: socket.AddressFamily, host: str, port: int) -> socket.socket | None:
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        if family == socket.AF_INET6 and error.errno in _NO_IPV6_ERRNOS:
            return None
        cause = os.strerror(error.errno) if error.errno else error
        raise GputopError("port_unusable", port=port, cause=cause) from None


@asynccontextmanager
async def serve_dyno(
    collector: Collector,
    gputrace: GputraceHandler,
    port: int,
    remote: Sequence[IpNetwork],
    log: Callable[[str], None],
) -> AsyncIterator[None]:
    """On both loopbacks, since `dyno` tries only one; on every address if `remote` names any."""
    server = _DynoServer(collector, gputrace, remote, log)
    hosts = ("0.0.0.0", "::") if remote else ("127.0.0.1", "::1")
    async with AsyncExitStack() as stack:
        stack.push_async_callback(gputrace.close)
        for family, host in zip((socket.AF_INET, socket.AF_INET6), hosts, strict=True):
            if listening := _bind(family, host, port):
                port_server = asyncio.start_server(server.serve, sock=listening, backlog=_BACKLOG)
                stack.callback((await port_server).close)
        yield
