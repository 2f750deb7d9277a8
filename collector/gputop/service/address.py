"""Where collectors listen, and whose sockets can be trusted."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from gputop.linux.sockets import is_trusted_uid, read_peer_credentials

if TYPE_CHECKING:
    import asyncio

_SOCKET_NAME = "collector.sock"
_ROOT_RUNTIME_DIR = Path("/run/gputop")


def own_socket_path() -> Path:
    """Return where this user's collector listens.

    It avoids XDG_RUNTIME_DIR, so as to be the same from a login, from cron and after a logout.
    """
    if folder := os.environ.get("GPUTOP_RUNTIME_DIR"):
        return Path(folder, _SOCKET_NAME)
    if os.geteuid() == 0 and os.access(_ROOT_RUNTIME_DIR.parent, os.W_OK):
        return _ROOT_RUNTIME_DIR / _SOCKET_NAME
    return Path(f"/tmp/gputop-{os.geteuid()}", _SOCKET_NAME)


def default_socket_paths() -> list[Path]:
    """Return where to look for a collector: the user's own, then root's."""
    if os.environ.get("GPUTOP_RUNTIME_DIR"):
        return [own_socket_path()]
    return list(dict.fromkeys((own_socket_path(), _ROOT_RUNTIME_DIR / _SOCKET_NAME)))


def is_trusted_connection(writer: "asyncio.StreamWriter") -> bool:
    """Return whether the other end of a connection is this user or root."""
    return is_trusted_uid(read_peer_credentials(writer.get_extra_info("socket")).uid)
