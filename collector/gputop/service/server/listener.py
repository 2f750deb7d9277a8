"""Puts a collector on a Unix socket: for its own user, or for all if it is shared."""

import asyncio
import logging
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
from gputop.service.server.users import UserPolicy

logger = logging.getLogger(__name__)

_BACKLOG = 1024


def _prepare_socket_dir(folder: Path, shared: bool) -> None:
    is_new = not os.path.lexists(folder)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    owners = {folder.lstat().st_uid, folder.stat().st_uid}
    mode = folder.stat().st_mode
    if owners - {0, os.geteuid()} or (mode & stat.S_IWOTH and not mode & stat.S_ISVTX):
        raise GputopError("untrusted_socket", path=folder)
    # Any other folder's mode is the operator's, who may be limiting the socket to a group.
    if shared and (is_new or (folder == own_socket_path().parent and stat.S_IMODE(mode) == 0o700)):
        folder.chmod(0o755)


@asynccontextmanager
async def listen(
    collector: Collector, path: Path, policy: UserPolicy | None = None
) -> AsyncIterator[None]:
    """Accept clients at `path`. With a policy, which takes root, every user may connect."""

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if is_trusted_connection(writer):
            collector.accept(reader, writer)
        elif policy:
            collector.accept(reader, writer, policy.identify(writer.get_extra_info("socket")))
        else:
            logger.debug("Refused another user's connection")
            writer.close()

    listening = socket.socket(socket.AF_UNIX)
    try:
        _prepare_socket_dir(path.parent, bool(policy))
        binding = SocketBinding(listening, str(path), world_writable=bool(policy))
        listening.listen(_BACKLOG)
    except OSError as error:
        listening.close()
        raise GputopError("socket_unusable", path=path, cause=error.strerror or error) from None
    server = await asyncio.start_unix_server(accept, sock=listening, backlog=_BACKLOG)
    try:
        yield
    finally:
        binding.release()
        server.close()
