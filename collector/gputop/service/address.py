"""Where collectors listen, and whose sockets can be trusted."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from gputop.linux.sockets import is_trusted, peer_of

if TYPE_CHECKING:
    import asyncio

_NAME = "collector.sock"
_ROOT_FOLDER = Path("/run/gputop")


def own_socket() -> Path:
    """The same from a login, from cron and after a logout, so it avoids XDG_RUNTIME_DIR."""
    if folder := os.environ.get("GPUTOP_RUNTIME_DIR"):
        return Path(folder, _NAME)
    if os.geteuid() == 0 and os.access(_ROOT_FOLDER.parent, os.W_OK):
        return _ROOT_FOLDER / _NAME
    return Path(f"/tmp/gputop-{os.geteuid()}", _NAME)


def usual_sockets() -> list[Path]:
    """The user's own collector, then root's."""
    if os.environ.get("GPUTOP_RUNTIME_DIR"):
        return [own_socket()]
    return list(dict.fromkeys((own_socket(), _ROOT_FOLDER / _NAME)))


def trusted(writer: "asyncio.StreamWriter") -> bool:
    """Whether the other end of a connection is this user or root."""
    return is_trusted(peer_of(writer.get_extra_info("socket")).uid)
