"""Listens for `dyno`, and decides who is asking."""

import asyncio
import errno
import logging
import os
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing

from gputop import __version__
from gputop.base.suppress import log_errors
from gputop.errors.failure import Failure, GputopError
from gputop.linux.sockets import is_trusted_uid
from gputop.service.dyno import caller, wire
from gputop.service.dyno.gputrace import DynoReply, GputraceService, trace_reply
from gputop.service.server.collector import Collector
from gputop.service.server.kineto_polls import PollServerSupervisor
from gputop.service.server.users import Quota, UserPolicy

logger = logging.getLogger(__name__)

MAX_PAUSE_S, MAX_USER_PAUSE_S = 86400, 3600
_UNKNOWN_UID = -1
_BACKLOG = 1024
_IO_TIMEOUT_S = 5.0
_NO_IPV6_ERRNOS = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)
_NO_DCGM_WARNING = "gputop is sampling nothing through DCGM, so it holds no counters."


def _error_reply(failure: Failure) -> DynoReply:
    return {"status": f"failed: {failure.message}"} | trace_reply([], {None: failure})


async def _read_request(reader: asyncio.StreamReader) -> wire.DynoRequest:
    try:
        length = wire.parse_length(await reader.readexactly(wire.LENGTH_HEADER.size))
        return wire.decode(await reader.readexactly(length))
    except ValueError as error:
        raise GputopError("bad_request", cause=error) from None


class _DynoServer:
    def __init__(
        self, collector: Collector, gputrace: GputraceService, callers: caller.CallerResolver
    ) -> None:
        self._collector = collector
        self._gputrace = gputrace
        self._callers = callers
        self._quota = Quota("requests", max_per_user=16, max_total=256)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Answer one connection's request. An error costs only its sender."""
        errors = OSError, EOFError, asyncio.TimeoutError, asyncio.CancelledError
        with closing(writer), log_errors(logger, "answer dyno", *errors):
            names = [writer.get_extra_info(key) for key in ("peername", "sockname")]
            if None in names:
                return
            peer, local = map(caller.parse_endpoint, names)
            uid = await self._callers.find_uid(peer, local)
            try:
                with self._quota.hold(_UNKNOWN_UID if uid is None else uid):
                    request = await asyncio.wait_for(_read_request(reader), _IO_TIMEOUT_S)
                    reply = await self._answer(request, uid, peer[0])
            except GputopError as error:
                reply = _error_reply(error.failure)
            writer.write(wire.encode(reply))
            await asyncio.wait_for(writer.drain(), _IO_TIMEOUT_S)

    async def _answer(
        self, request: wire.DynoRequest, uid: int | None, address: caller.IpAddress
    ) -> DynoReply:
        match request:
            case wire.GetVersion():
                return {"version": f"gputop {__version__}"}
            case wire.GetStatus():
                gpus = (await self._collector.sampler.fresh_snapshot()).gpus
                return {"status": int(not any(gpu.error for gpu in gpus))}
        if uid is None:
            raise GputopError("dyno_unknown_caller", address=address)
        if isinstance(request, wire.GputraceRequest):
            return await self._gputrace.answer(request, uid)
        return self._pause(request.duration_s if isinstance(request, wire.PauseDcgm) else 0, uid)

    def _pause(self, seconds: int, uid: int) -> DynoReply:
        max_pause_s = MAX_PAUSE_S if is_trusted_uid(uid) else MAX_USER_PAUSE_S
        if os.geteuid() and not is_trusted_uid(uid):
            raise GputopError("bad_request", cause="this collector is another user's")
        if not 0 <= seconds <= max_pause_s:
            raise GputopError("bad_request", cause=f"a pause is 0 to {max_pause_s} s")
        if not self._collector.pause_dcgm(seconds):
            return {"status": False, "gputop": {"warning": _NO_DCGM_WARNING}}
        action = f"paused DCGM for {seconds} s" if seconds else "resumed DCGM"
        logger.info("dyno: uid %d %s", uid, action)
        return {"status": True}


def _bind(family: socket.AddressFamily, host: str, port: int) -> socket.socket | None:
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        if family == socket.AF_INET6 and error.errno in _NO_IPV6_ERRNOS:
            logger.debug("Cannot listen for dyno at %s: %s", host, error)
            return None
        cause = os.strerror(error.errno) if error.errno else error
        raise GputopError("port_unusable", port=port, cause=cause) from None


@asynccontextmanager
async def listen_for_dyno(
    collector: Collector,
    supervisor: PollServerSupervisor,
    policy: UserPolicy,
    port: int,
    trusted_networks: Sequence[caller.IpNetwork],
) -> AsyncIterator[None]:
    """Listen on both loopbacks, since `dyno` tries only one; with networks, on every address."""
    gputrace = GputraceService(collector, supervisor, policy)
    server = _DynoServer(collector, gputrace, caller.CallerResolver(trusted_networks))
    hosts = ("0.0.0.0", "::") if trusted_networks else ("127.0.0.1", "::1")
    async with AsyncExitStack() as stack:
        for family, host in zip((socket.AF_INET, socket.AF_INET6), hosts, strict=True):
            if listening := _bind(family, host, port):
                port_server = asyncio.start_server(server.serve, sock=listening, backlog=_BACKLOG)
                stack.callback((await port_server).close)
        yield
