"""Puts a collector on a Unix socket: for its own user, or for all if it is shared."""

import asyncio
import os
import socket
import stat
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from gputop.errors.failure import GputopError
from gputop.linux.sockets import SocketBinding
from gputop.service.address import is_trusted_connection, own_socket_path
from gputop.service.server.collector import Collector
from gputop.service.server.users import UserQuotas


def _prepare_socket_dir(folder: Path, shared: bool) -> None:
    new = not os.path.lexists(folder)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    owners, mode = {folder.lstat().st_uid, folder.stat().st_uid}, folder.stat().st_mode
    if owners - {0, os.geteuid()} or (mode & stat.S_IWOTH and not mode & stat.S_ISVTX):
        raise GputopError("untrusted_socket", path=folder)
    # Any other folder's mode is the operator's, who may be limiting the socket to a group.
    if shared and (new or (folder == own_socket_path().parent and stat.S_IMODE(mode) == 0o700)):
        folder.chmod(0o755)


@asynccontextmanager
async def listen(
    collector: Collector, path: Path, guests: UserQuotas | None = None
) -> AsyncIterator[None]:
    """With `guests`, which takes root, every user may connect."""

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if is_trusted_connection(writer):
            collector.accept(reader, writer)
        elif guests:
            collector.accept(reader, writer, guests.at(writer.get_extra_info("socket")))
        else:
            writer.close()

    listening = socket.socket(socket.AF_UNIX)
    try:
        _prepare_socket_dir(path.parent, bool(guests))
        binding = SocketBinding(listening, str(path), world_writable=bool(guests))
        listening.listen(1024)
    except OSError as error:
        listening.close()
        raise GputopError("socket_unusable", path=path, cause=error.strerror or error) from None
    server = await asyncio.start_unix_server(accept, sock=listening, backlog=1024)
    try:
        yield
    finally:
        binding.release()
        server.close()
