"""Puts the metrics on a port."""

import asyncio
import errno
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from urllib.parse import urlsplit

from msgspec.structs import replace

from gputop.base.suppress import log_errors
from gputop.errors.failure import GputopError, make_failure
from gputop.service.exporter.cache import MetricsCache
from gputop.service.exporter.http import MAX_REQUEST_BYTES, ScrapeHandler
from gputop.sources.dcgm.option import OFF, is_url

logger = logging.getLogger(__name__)

_NO_ADDRESS_ERRNOS = (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL)
_IN_USE_FIX = "Stop what has that port, which may be dcgm-exporter, or give --prometheus another."
_NOT_LOCAL_FIX = "Give --prometheus an address of this host, or only :{port} for all of them."
_PRIVILEGED_PORT_FIX = "Give --prometheus a port above 1023."
_SELF_SCRAPE_FIX = "Give --prometheus another port, or --dcgm another source, such as auto."


def _port_error(port: int, cause: object, fix: str) -> GputopError:
    error = make_failure("port_unusable", port=port, cause=cause)
    return GputopError(replace(error, fix=fix.format(port=port)))


def _bind(host: str, port: int, stack: AsyncExitStack) -> list[socket.socket]:
    """Bind each address of a name, but for those that the host lacks, as ::1 with IPv6 off."""
    try:
        found = socket.getaddrinfo(host or None, port, 0, socket.SOCK_STREAM, 0, socket.AI_PASSIVE)
    except (OSError, ValueError):
        raise _port_error(port, f"{host} has no address", _NOT_LOCAL_FIX) from None
    bound = []
    for family, *_, address in dict.fromkeys(found):
        try:
            bound.append(stack.enter_context(socket.create_server(address, family=family)))
        except OSError as error:
            if error.errno not in _NO_ADDRESS_ERRNOS:
                fix = _PRIVILEGED_PORT_FIX if error.errno == errno.EACCES else _IN_USE_FIX
                raise _port_error(port, os.strerror(error.errno or 0), fix) from None
    if not bound:
        raise _port_error(port, f"{host} is not this host", _NOT_LOCAL_FIX)
    return bound


def _is_own_url(url: str, listening: socket.socket) -> bool:
    parts = urlsplit(url)
    host, port, *_ = listening.getsockname()
    if parts.port != port:
        return False
    with log_errors(logger, "resolve the dcgm-exporter's host", OSError, ValueError):
        for *_, address in socket.getaddrinfo(parts.hostname, 0, listening.family):
            # Only an address of this host can be bound.
            with suppress(OSError), socket.socket(listening.family) as probe:
                probe.bind(address)
                if host in (address[0], "0.0.0.0", "::"):
                    return True
    return False


@asynccontextmanager
async def serve_metrics(
    cache: MetricsCache, host: str, port: int, dcgm: str = OFF
) -> AsyncIterator[int]:
    """Listen, on every address if `host` is empty, and give the port. `dcgm` is `--dcgm`."""
    async with AsyncExitStack() as stack:
        handler = ScrapeHandler(cache)
        bound = _bind(host, port, stack)
        # It would take its own PCIe figures for DCGM's, and repeat them for ever.
        if is_url(dcgm) and any(_is_own_url(dcgm, listening) for listening in bound):
            raise _port_error(port, "gputop is set to read a dcgm-exporter there", _SELF_SCRAPE_FIX)
        cache.subscribe()
        stack.callback(cache.unsubscribe)
        for listening in bound:
            server = asyncio.start_server(handler.serve, sock=listening, limit=MAX_REQUEST_BYTES)
            stack.callback((await server).close)
        yield bound[0].getsockname()[1]
