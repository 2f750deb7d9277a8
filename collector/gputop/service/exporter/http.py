"""Answers scrapes. prometheus-client's own server would give each client a thread, for ever."""

import asyncio
import logging
import re
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import parse_qsl

from gputop.base.suppress import log_errors
from gputop.service.exporter.cache import NAMING_SCHEMES, MetricsCache

logger = logging.getLogger(__name__)

MAX_CLIENTS = 128
MAX_REQUEST_BYTES = 16 << 10
REQUEST_TIMEOUT_S = 10.0

_REQUEST_LINE = re.compile(r"(\S+) (?:http://[^/\s]+)?(/[^?\s]*)\??(\S*) HTTP/1\.[01]\r\n")
_ACCEPTS_GZIP = re.compile(r"^accept-encoding:.*\bgzip\b(?!\s*;\s*q=0(\.0*)?\s*(,|$))", re.I | re.M)
_TEXT_HEADER = "Content-Type: text/plain; charset=utf-8"
_METRICS_HEADERS = "Content-Type: text/plain; version=0.0.4; charset=utf-8", "Vary: Accept-Encoding"
_CLIENT_ERRORS = OSError, EOFError, asyncio.TimeoutError, asyncio.CancelledError

_Response = tuple[HTTPStatus, tuple[str, ...], bytes]


def _error_response(status: HTTPStatus, why: str) -> _Response:
    return status, (_TEXT_HEADER, "Allow: GET, HEAD"), f"{why}\n".encode()


def _handle_request(head: str, cache: MetricsCache) -> _Response:
    if not (request := _REQUEST_LINE.match(head)):
        why = f"Send an HTTP/1.1 request of at most {MAX_REQUEST_BYTES >> 10} KiB."
        return _error_response(HTTPStatus.BAD_REQUEST, why)
    method, path, query = request.groups()
    if path != "/metrics":
        return _error_response(HTTPStatus.NOT_FOUND, "gputop serves only /metrics here.")
    if method not in ("GET", "HEAD"):
        return _error_response(HTTPStatus.METHOD_NOT_ALLOWED, "Metrics can only be read. Use GET.")
    if (names := dict(parse_qsl(query)).get("names", "all")) not in NAMING_SCHEMES:
        why = f"names is one of {', '.join(NAMING_SCHEMES)}."
        return _error_response(HTTPStatus.BAD_REQUEST, why)
    gzipped = bool(_ACCEPTS_GZIP.search(head))
    headers = (*_METRICS_HEADERS, "Content-Encoding: gzip") if gzipped else _METRICS_HEADERS
    return HTTPStatus.OK, headers, cache.render(names, gzipped)


class ScrapeHandler:
    """Answers one request on each connection, for a bounded number of clients."""

    def __init__(self, cache: MetricsCache) -> None:
        self._cache = cache
        self._clients: list[asyncio.StreamWriter] = []

    async def _exchange(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        head = ""
        with suppress(asyncio.LimitOverrunError):  # which is answered as a bad request
            head = (await reader.readuntil(b"\r\n\r\n")).decode("latin-1")
        status, headers, body = _handle_request(head, self._cache)
        lines = f"HTTP/1.1 {status.value} {status.phrase}", *headers, "Connection: close"
        reply = "\r\n".join((*lines, f"Content-Length: {len(body)}", "", "")).encode()
        writer.transport.set_write_buffer_limits(0)  # so that drain waits for the last byte
        writer.write(reply if head.startswith("HEAD ") else reply + body)
        await writer.drain()

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # The oldest makes room, so that clients which only sit there cannot keep Prometheus out.
        if len(self._clients) >= MAX_CLIENTS:
            self._clients.pop(0).transport.abort()
        self._clients.append(writer)
        try:
            with log_errors(logger, "answer a scrape", *_CLIENT_ERRORS):
                await asyncio.wait_for(self._exchange(reader, writer), REQUEST_TIMEOUT_S)
        finally:
            writer.transport.abort()  # close() would wait for a client that does not read
            with suppress(ValueError):
                self._clients.remove(writer)
