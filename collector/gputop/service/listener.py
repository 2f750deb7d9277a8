"""Puts a collector on a Unix socket that only its user can open."""

import asyncio
import errno
import os
import socket
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from gputop.model.failure import GputopError
from gputop.service.address import trusted
from gputop.service.collector import Collector


def _prepare_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    owners, mode = {folder.lstat().st_uid, folder.stat().st_uid}, folder.stat().st_mode
    if owners - {0, os.geteuid()} or (mode & stat.S_IWOTH and not mode & stat.S_ISVTX):
        raise GputopError("untrusted_socket", path=folder)


def _remove_if_stale(path: Path) -> None:
    if not os.path.lexists(path):
        return
    if not stat.S_ISSOCK(path.lstat().st_mode):
        raise OSError(errno.EEXIST, "a file is in the way")
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        if probe.connect_ex(str(path)) != errno.ECONNREFUSED:
            raise OSError(errno.EADDRINUSE, "a collector is already running there")
    path.unlink()


def _bind(path: Path) -> socket.socket:
    listening = socket.socket(socket.AF_UNIX)
    try:
        _prepare_folder(path.parent)
        _remove_if_stale(path)
        os.fchmod(listening.fileno(), 0o600)  # bind gives the file this mode from the start
        listening.bind(str(path))
        listening.listen(1024)
    except OSError as error:
        listening.close()
        raise GputopError("socket_unusable", path=path, cause=error.strerror or error) from None
    return listening


@asynccontextmanager
async def listen(collector: Collector, path: Path) -> AsyncIterator[None]:
    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if trusted(writer):
            collector.accept(reader, writer)
        else:
            writer.close()

    server = await asyncio.start_unix_server(accept, sock=_bind(path), backlog=1024)
    bound = path.stat()
    try:
        yield
    finally:
        with suppress(OSError):
            if os.path.samestat(bound, path.stat()):
                path.unlink()
        server.close()
